/* Inputs in memory that the client already has. */
#include <sys/mman.h>

#include "shared/gpu/cuda_driver.h"
#include "shared/protocol/wire.h"
#include "shared/util/text.h"
#include "tests/fixtures/support/device.h"
#include "tests/fixtures/support/scheduling.h"

enum { RUNNING = 1 }; /* a gate */

#define FILE_NAME "lent-by-test"
#define POOL_SIZE (256 * KIB)
#define SHRUNK IMUX_INVALID_ARGUMENT, LIST("input 'x'", "shrunk")

/* Element i starts as i. */
struct pool {
    int file;
    float *data;
    imux_buffer *buffer;
};

static int posix_object(void)
{
    char name[64] = "";
    text_append(name, sizeof name, "/" FILE_NAME "-%d", getpid());
    int file = shm_open(name, O_RDWR | O_CREAT | O_EXCL, 0600);
    require(file >= 0 && shm_unlink(name) == 0);
    return file;
}

static struct pool pool_in(int file)
{
    require(ftruncate(file, POOL_SIZE) == 0);
    struct pool pool = {file, mmap(NULL, POOL_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0), NULL};
    require(pool.data != MAP_FAILED);
    for (size_t i = 0; i < POOL_SIZE / sizeof(float); i++)
        pool.data[i] = (float)i;
    return pool;
}

static struct pool new_pool(void)
{
    return pool_in(memfd_create(FILE_NAME, MFD_CLOEXEC));
}

static struct pool lend(imux_client *client, struct pool pool)
{
    imux_error error;
    assert_ok(imux_lend_file(client, pool.file, pool.data, POOL_SIZE, &pool.buffer, &error));
    return pool;
}

static void reclaim(imux_buffer *buffer)
{
    imux_error error;
    assert_ok(imux_reclaim(buffer, &error));
}

static void free_pool(struct pool pool)
{
    if (pool.buffer)
        reclaim(pool.buffer);
    require(munmap(pool.data, POOL_SIZE) == 0 && close(pool.file) == 0);
}

/* Two elements. */
static imux_tensor slice(struct pool pool, size_t first)
{
    imux_tensor x = TENSOR("x", IMUX_FLOAT32, pool.data + first, 2);
    x.buffer = pool.buffer;
    return x;
}

#define ECHO(x, ...) (&REQUEST("scripted", INPUTS(DIRECTIVES(__VA_ARGS__), x)))

static int broker_loan_count(void)
{
    return process_mappings(broker_pid, FILE_NAME) + process_descriptors(broker_pid, FILE_NAME);
}

START_TEST(a_lent_file_is_read_in_place)
{
    imux_client *client = serve_scripted("");
    struct pool pool = lend(client, _i ? pool_in(posix_object()) : new_pool());
    ck_assert_int_eq(report_number("clients.0.lent_bytes"), POOL_SIZE);
    submit(client, ECHO(slice(pool, 5000), .gate = RUNNING));
    gate_await(RUNNING);
    pool.data[5001] = -1;
    gate_open(RUNNING);
    expect_output(next_result(client), FLOATS("y", 5000, -1));
    expect_output(infer(client, ECHO(slice(pool, 1), 0)), FLOATS("y", 1, 2)); /* not aligned */
    assert_infer_fails(client, ECHO(slice(pool, POOL_SIZE / sizeof(float) - 1), 0), IMUX_INVALID_ARGUMENT,
                       LIST("do not lie in its buffer"));
    free_pool(pool);
    ck_assert_int_eq(report_number("clients.0.lent_bytes"), 0);
    ck_assert_int_eq(broker_loan_count(), 0);
    imux_close(client);
}
END_TEST

/* protocol_scheduling_test has a client that names the loan's id. */
START_TEST(another_client_gets_only_a_copy)
{
    imux_client *lender = serve_scripted(""), *other = client_connect();
    struct pool pool = lend(lender, new_pool()), others = lend(other, new_pool());
    pool.data[0] = 77;
    submit(other, ECHO(slice(pool, 0), .gate = RUNNING));
    pool.data[0] = -1;
    gate_open(RUNNING);
    expect_output(next_result(other), FLOATS("y", 77, 1));
    free_pool(pool);
    free_pool(others);
    imux_close(other);
    imux_close(lender);
}
END_TEST

enum moment { BEFORE, BETWEEN, DURING, MOMENTS };

START_TEST(truncation_harms_only_the_requests_that_read_that_file)
{
    imux_client *client = serve_scripted(""), *other = client_connect();
    struct pool pool = lend(client, pool_in(posix_object())), intact = lend(client, new_pool());
    if (_i == BETWEEN)
        expect_output(infer(client, ECHO(slice(pool, 20000), 0)), FLOATS("y", 20000, 20001));
    require(_i == DURING || ftruncate(pool.file, 0) == 0);
    submit(client, ECHO(slice(pool, 20000), .gate = RUNNING));
    gate_await(RUNNING);
    require(ftruncate(pool.file, 0) == 0);
    gate_open(RUNNING);
    expect_failure(next_result(client), SHRUNK);
    expect_output(infer(client, ECHO(slice(intact, 4), 0)), FLOATS("y", 4, 5));
    assert_scripted_answers(other);

    struct pool regrown = pool_in(dup(pool.file));
    assert_infer_fails(client, ECHO(slice(pool, 0), 0), SHRUNK);
    free_pool(pool);
    regrown = lend(client, regrown);
    expect_output(infer(client, ECHO(slice(regrown, 8), 0)), FLOATS("y", 8, 9));
    free_pool(regrown);
    free_pool(intact);
    imux_close(other);
    imux_close(client);
}
END_TEST

START_TEST(truncation_fails_one_member_of_a_batch)
{
    const char *model = _i ? "gpu" : "passthrough";
    use_gpu();
    imux_client *client = serve_models(
        1, BATCHED_GPU ", {path: models/passthrough.onnx, max_batch: 8, " ONE_THREAD "}, " JOURNALED(""),
        TWO_ARENAS);
    imux_client *other = client_connect();
    struct pool pool = lend(client, new_pool());
    hold("rows");
    enqueue(client, &REQUEST(model, INPUTS(slice(pool, 0))));
    enqueue(other, &REQUEST(model, INPUTS(FLOATS("x", 3))));
    require(ftruncate(pool.file, 0) == 0);
    resume();
    expect_failure(next_result(client), SHRUNK);
    expect_output(next_result(other), FLOATS("y", _i ? 4 : -3));
    ck_assert_int_eq(model_number(model, "batches"), 1);
    free_pool(pool);
    imux_close(other);
    imux_close(client);
}
END_TEST

static void lend_and_stay(void *unused)
{
    (void)unused;
    imux_client *client = client_connect();
    struct pool pool = lend(client, new_pool());
    submit(client, ECHO(slice(pool, 0), .gate = RUNNING, .uninterruptible = 1));
    pause();
}

START_TEST(a_dead_lenders_memory_lasts_as_long_as_its_request)
{
    imux_client *survivor = serve_scripted("");
    pid_t lender = process_fork(lend_and_stay, NULL);
    gate_await(RUNNING);
    process_kill(lender);
    assert_scripted_answers(survivor);
    eventually(broker_loan_count() == 1);
    gate_open(RUNNING);
    eventually(broker_loan_count() == 0 && report_number("status.clients") == 1);
    assert_scripted_answers(survivor);
    imux_close(survivor);
}
END_TEST

START_TEST(memory_in_use_is_not_reclaimed_but_may_be_released)
{
    imux_client *client = serve_scripted("");
    struct pool pool = lend(client, new_pool());
    imux_error error;
    submit(client, ECHO(slice(pool, 0), .gate = RUNNING));
    assert_fails(imux_reclaim(pool.buffer, &error), IMUX_WOULD_BLOCK, "request");
    imux_release(pool.buffer);
    pool.buffer = NULL;
    free_pool(pool);
    gate_open(RUNNING);
    expect_output(next_result(client), FLOATS("y", 0, 1));
    eventually(broker_loan_count() == 0);
    imux_tensor ordinary = alloc_like(client, FLOATS("x", 0), IMUX_HOST);
    assert_fails(imux_reclaim(ordinary.buffer, &error), IMUX_INVALID_ARGUMENT, "not lent");
    imux_release(ordinary.buffer);
    imux_close(client);
}
END_TEST

START_TEST(loans_are_limited_in_bytes_and_in_number_and_leave_nothing_behind)
{
    imux_client *client = serve_scripted("{lent_bytes: 300KiB}");
    int descriptors = process_descriptors(broker_pid, "");
    struct pool pool = lend(client, new_pool());
    imux_buffer *buffers[WIRE_MAX_LOANS];
    imux_error error;
    assert_fails(imux_lend_file(client, pool.file, pool.data, POOL_SIZE, buffers, &error), IMUX_OUT_OF_MEMORY,
                 "lent_bytes of class 'default'");
    for (size_t i = 1; i < WIRE_MAX_LOANS; i++)
        assert_ok(imux_lend_file(client, pool.file, pool.data, 8, &buffers[i], &error));
    assert_fails(imux_lend_file(client, pool.file, pool.data, 8, buffers, &error), IMUX_OUT_OF_MEMORY,
                 "256 pieces");
    for (size_t i = 1; i < WIRE_MAX_LOANS; i++)
        imux_release(buffers[i]);
    free_pool(pool);
    ck_assert_int_eq(report_number("clients.0.lent_bytes"), 0);
    eventually(broker_loan_count() == 0 && process_descriptors(broker_pid, "") <= descriptors);
    imux_close(client);
}
END_TEST

START_TEST(only_shared_memory_of_the_stated_size_is_accepted)
{
    imux_client *client = serve_scripted("");
    struct pool pool = new_pool();
    imux_buffer *buffer;
    imux_error error;
    for (const char *const *path = LIST("/dev/zero", "/dev/shm", "/proc/self/exe"); *path; path++) {
        int file = open(*path, O_RDONLY | O_CLOEXEC);
        /* A regular file counts as shared memory if the build folder is on a tmpfs. */
        bool is_memory = fcntl(file, F_GET_SEALS) >= 0;
        if (!is_memory)
            assert_fails(imux_lend_file(client, file, pool.data, 8, &buffer, &error), IMUX_INVALID_ARGUMENT,
                         "neither");
        close(file);
    }
    assert_fails(imux_lend_file(client, pool.file, pool.data, POOL_SIZE + 1, &buffer, &error),
                 IMUX_INVALID_ARGUMENT, "262145 bytes of a file of 262144");
    assert_fails(imux_lend_file(client, pool.file, pool.data, 0, &buffer, &error), IMUX_INVALID_ARGUMENT,
                 "0 bytes");
    assert_fails(imux_lend_file(client, -1, pool.data, 8, &buffer, &error), IMUX_INVALID_ARGUMENT,
                 "descriptor");
    assert_fails(imux_lend_file(client, 999, pool.data, 8, &buffer, &error), IMUX_INVALID_ARGUMENT,
                 "descriptor");
    assert_fails(imux_lend_file(client, pool.file, NULL, 8, &buffer, &error), IMUX_INVALID_ARGUMENT, "NULL");
    ck_assert_ptr_null(buffer);
    assert_scripted_answers(client);
    free_pool(pool);
    imux_close(client);
}
END_TEST

struct inheritance {
    imux_client *client;
    struct pool pool;
    bool reconnects;
};

static void use_in_child(void *argument)
{
    struct inheritance *parent = argument;
    if (parent->reconnects)
        expect_output(infer(parent->client, ECHO(slice(parent->pool, 4), 0)), FLOATS("y", 4, 5));
    reclaim(parent->pool.buffer);
    struct pool own = lend(parent->client, parent->pool);
    expect_output(infer(parent->client, ECHO(slice(own, 8), 0)), FLOATS("y", 8, 9));
}

START_TEST(a_forked_child_leaves_its_parents_loan_alone)
{
    imux_client *client = serve_scripted("");
    struct pool pool = lend(client, new_pool());
    submit(client, ECHO(slice(pool, 0), .gate = RUNNING));
    process_join(process_fork(use_in_child, &(struct inheritance){client, pool, _i}));
    gate_open(RUNNING);
    expect_output(next_result(client), FLOATS("y", 0, 1));
    expect_output(infer(client, ECHO(slice(pool, 4), 0)), FLOATS("y", 4, 5));
    eventually(broker_loan_count() == 1);
    free_pool(pool);
    imux_close(client);
}
END_TEST

START_TEST(a_loan_can_be_reclaimed_after_the_connection_has_ended)
{
    imux_client *client = serve_scripted("");
    struct pool pool = lend(client, new_pool());
    if (_i) {
        broker_stop();
        free_pool(pool);
    }
    imux_close(client);
    if (!_i) {
        eventually(broker_loan_count() == 0);
        free_pool(pool);
    }
}
END_TEST

/* A CUDA allocation of the test's own, which starts with 1, 2, 3... */
static float *device_pool(void)
{
    imux_error error;
    CUdevice device;
    CUcontext context;
    CUdeviceptr base;
    float values[16];
    for (size_t i = 0; i < COUNT_OF(values); i++)
        values[i] = (float)i + 1;
    assert_ok(cuda_load(&error));
    require(cuda.device_get(&device, 0) == 0 && cuda.primary_retain(&context, device) == 0);
    require(cuda.context_set(context) == 0 && cuda.mem_alloc(&base, 2 * MIB) == 0);
    require(cuda.copy_to_device(base, values, sizeof values, NULL) == 0 &&
            cuda.stream_synchronize(NULL) == 0);
    return (float *)base;
}

/* The double aborts if the broker still has it open. */
static void free_device_pool(float *base)
{
    CUdevice device;
    require(cuda.mem_free((CUdeviceptr)base) == 0);
    require(cuda.device_get(&device, 0) == 0 && cuda.primary_release(device) == 0);
}

static imux_tensor lend_two_floats(imux_client *client, float *data)
{
    imux_error error;
    imux_tensor x = TENSOR("x", IMUX_FLOAT32, data, 2);
    x.memory = IMUX_DEVICE;
    assert_ok(imux_lend_device(client, data, x.size, &x.buffer, &error));
    return x;
}

START_TEST(parts_of_a_cuda_allocation_are_lent_and_reclaimed_one_by_one)
{
    imux_client *client = serve_gpu("{device_arena: {count: 0}}");
    float *base = device_pool();
    imux_tensor first = lend_two_floats(client, base + 4), second = lend_two_floats(client, base + 9);
    expect_output(infer(client, &REQUEST("gpu", INPUTS(first))), FLOATS("y", 6, 7));
    expect_output(infer(client, &REQUEST("gpu", INPUTS(second))), FLOATS("y", 11, 12));
    submit(client, ECHO(second, .gate = RUNNING));
    gate_await(RUNNING);
    reclaim(first.buffer);
    gate_open(RUNNING);
    expect_output(next_result(client), FLOATS("y", 10, 11));
    expect_output(infer(client, &REQUEST("gpu", INPUTS(second))), FLOATS("y", 11, 12));
    reclaim(second.buffer);
    free_device_pool(base);
    imux_close(client);
}
END_TEST

START_TEST(reclaiming_device_memory_waits_for_the_broker_even_after_closing)
{
    imux_client *client = serve_gpu(TWO_ARENAS);
    float *base = device_pool();
    imux_tensor x = lend_two_floats(client, base);
    imux_error error;
    submit(client, ECHO(x, .gate = RUNNING, .uninterruptible = 1));
    gate_await(RUNNING);
    imux_close(client);
    assert_fails(imux_reclaim(x.buffer, &error), IMUX_WOULD_BLOCK, "request");
    gate_open(RUNNING);
    eventually(imux_reclaim(x.buffer, NULL) == IMUX_OK);
    free_device_pool(base);
    eventually(report_number("status.clients") == 0);
}
END_TEST

START_TEST(only_a_part_of_one_cuda_allocation_is_accepted)
{
    imux_client *client = serve_gpu("{device_arena: {count: 0}, lent_bytes: 1MiB}");
    float *base = device_pool();
    imux_buffer *buffer;
    imux_error error;
    assert_fails(imux_lend_device(client, "on host", 8, &buffer, &error), IMUX_CUDA_ERROR,
                 "finding the allocation");
    assert_fails(imux_lend_device(client, base + 1, 2 * MIB, &buffer, &error), IMUX_INVALID_ARGUMENT,
                 "beyond");
    assert_fails(imux_lend_device(client, base, 8, &buffer, &error), IMUX_OUT_OF_MEMORY, "2097152 bytes");
    free_device_pool(base);
    imux_close(client);
}
END_TEST

START_TEST(a_broker_without_a_gpu_refuses_device_memory)
{
    imux_client *client = serve_scripted("");
    use_gpu();
    float *base = device_pool();
    imux_error error;
    assert_fails(imux_lend_device(client, base, 8, &(imux_buffer *){0}, &error), IMUX_UNSUPPORTED, "no GPU");
    free_device_pool(base);
    imux_close(client);
}
END_TEST

static void lend_device_and_stay(void *unused)
{
    (void)unused;
    imux_client *client = client_connect();
    imux_tensor gate = tensor_of("gate", IMUX_INT64, &(int64_t){RUNNING}, 0, NULL);
    submit(client, &REQUEST("gpu", INPUTS(lend_two_floats(client, device_pool()), gate)));
    pause();
}

START_TEST(a_kernel_may_read_the_allocation_of_a_lender_that_has_died)
{
    imux_client *survivor = serve_gpu(TWO_ARENAS);
    pid_t lender = process_fork(lend_device_and_stay, NULL);
    gate_await(RUNNING);
    process_kill(lender);
    gate_open(RUNNING);
    eventually(report_number("status.clients") == 1);
    assert_gpu_answers(survivor, IMUX_HOST);
    imux_close(survivor);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite_in_every_lane("lending", &tests);
    tcase_add_loop_test(tests, a_lent_file_is_read_in_place, 0, 2);
    tcase_add_test(tests, another_client_gets_only_a_copy);
    tcase_add_loop_test(tests, truncation_harms_only_the_requests_that_read_that_file, 0, MOMENTS);
    tcase_add_loop_test(tests, truncation_fails_one_member_of_a_batch, 0, 2);
    tcase_add_test(tests, a_dead_lenders_memory_lasts_as_long_as_its_request);
    tcase_add_test(tests, memory_in_use_is_not_reclaimed_but_may_be_released);
    tcase_add_test(tests, loans_are_limited_in_bytes_and_in_number_and_leave_nothing_behind);
    tcase_add_test(tests, only_shared_memory_of_the_stated_size_is_accepted);
    tcase_add_loop_test(tests, a_forked_child_leaves_its_parents_loan_alone, 0, 2);
    tcase_add_loop_test(tests, a_loan_can_be_reclaimed_after_the_connection_has_ended, 0, 2);
    tcase_add_test(tests, parts_of_a_cuda_allocation_are_lent_and_reclaimed_one_by_one);
    tcase_add_test(tests, reclaiming_device_memory_waits_for_the_broker_even_after_closing);
    tcase_add_test(tests, only_a_part_of_one_cuda_allocation_is_accepted);
    tcase_add_test(tests, a_broker_without_a_gpu_refuses_device_memory);
    tcase_add_test(tests, a_kernel_may_read_the_allocation_of_a_lender_that_has_died);
    return suite;
}
