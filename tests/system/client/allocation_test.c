/* Our code allocates nothing per request, in the broker or in the client. Both run with a counter preloaded.
 */
#include <inttypes.h>
#include <stdlib.h>

#include "tests/fixtures/support/device.h"
#include "tests/fixtures/support/scheduling.h"

enum { WARM = 1, DONE = 2, FILLING = 3 }; /* gates */

static int64_t allocations_of(pid_t process)
{
    char path[32];
    int64_t count;
    snprintf(path, sizeof path, "allocations-%d", process);
    memcpy(&count, file_read(path), sizeof count);
    return count;
}

/* Each way to make a request, good and bad. */
static void make_requests(imux_client *client, imux_memory memory)
{
    imux_tensor x = copy_into(client, memory, TENSOR("x", IMUX_FLOAT32, ((float[]){1, 2, 3, 4}), 1, 4));
    for (int64_t i = 0; i < 8; i++)
        submit(client, SCRIPTED(.value = i, .filler_size = 100 * i));
    submit(client, &REQUEST("absent"));
    submit(client, &REQUEST(NULL));
    submit(client, SCRIPTED(.fault = FAULT_REFUSE_LATE));
    imux_result_release(infer(client, &REQUEST("affine", INPUTS(x), .output_memory = memory)));
    imux_result_release(infer(client, &REQUEST("nonzero", INPUTS(FLOATS("x", 0, 1)))));
    imux_result_release(infer(client, &REQUEST("gpu", INPUTS(FLOATS("x", 0, 1)), .output_memory = memory)));
    imux_release(x.buffer);
    for (int i = 0; i < 8 + 3; i++)
        imux_result_release(next_result(client));
}

/* A source's dependents become ready together, and so share a run. The failing one has it taken apart. */
static void schedule_requests(imux_client *client, int64_t refuse)
{
    imux_id slow = start(client, &REQUEST("rows", ROW(1, .delay_us = 300)));
    submit(client, &REQUEST("rows", ROW_AFTER(slow, 0), .latest_only = 1));
    submit(client, &REQUEST("rows", ROW_AFTER(slow, 0), .latest_only = 1, .deadline_us = 1000000));
    submit(client, &REQUEST("rows", ROW_AFTER(slow, .refuse = refuse), .outputs_stay = true));
    imux_id late = start(client, &REQUEST("rows", ROW_AFTER(slow, 0), .deadline_us = 1));
    cancel(client, start(client, &REQUEST("rows", ROW_AFTER(late, 0))));
    for (int i = 0; i < 6; i++)
        imux_result_release(next_result(client));
}

/* The library keeps a record for as many requests and buffers as were ever in use at once. */
static void fill_pools(imux_client *client)
{
    imux_result *results[16];
    imux_id id = start(
        client, &REQUEST("scripted", INPUTS(DIRECTIVES(.gate = FILLING, .filler_size = 1), FLOATS("x", 1))));
    for (size_t i = 1; i < COUNT_OF(results); i++)
        submit(client, &REQUEST("scripted", INPUTS(DIRECTIVES(.filler_size = 1)), LINKS({"x", id, "y"})));
    gate_open(FILLING);
    for (size_t i = 0; i < COUNT_OF(results); i++)
        results[i] = next_result(client);
    for (size_t i = 0; i < COUNT_OF(results); i++)
        expect_value(results[i], 0);
}

/* This program again, as the client. */
static void be_client(const char *role)
{
    imux_client *client = client_connect();
    fill_pools(client);
    make_requests(client, IMUX_DEVICE);
    schedule_requests(client, true);
    gate_pass(WARM, NULL);
    for (int round = 0; round < 100; round++) {
        make_requests(client, (imux_memory)(round % 2));
        schedule_requests(client, round % 2);
    }
    /* A report is built with jansson in the broker, and copied to the heap in the client. */
    char *json = NULL;
    require(strcmp(role, "requests_only") == 0 ||
            imux_admin(NULL, "status", WAIT_LIMIT_MS, &json, NULL) == IMUX_OK);
    imux_free(json);
    gate_pass(DONE, NULL);
    imux_close(client);
    exit(0);
}

struct counts {
    int64_t broker, client;
};

static struct counts count_allocations(const char *role)
{
    use_gpu();
    /* Through the link, because this variable cannot hold a path with a space. */
    setenv("LD_PRELOAD", "bin/../tests/allocation_counter.so", 1);
    broker_serve(
        "models: [{path: plugins/scripted.so}, {path: models/affine.onnx}, {path: models/nonzero.onnx},\n"
        "         {path: plugins/gpu.so, device_staging: 1MiB}, " ROWS_MODEL(
            "max_batch: 8, instances: 1") "]\n"
                                          "classes: [" TWO_ARENAS "]");
    setenv("INFERMUX_TEST_ROLE", role, 1);
    pid_t client = process_spawn("client.log", LIST("/proc/self/exe"));
    gate_await(WARM);
    struct counts before = {allocations_of(broker_pid), allocations_of(client)};
    gate_open(WARM);
    gate_await(DONE);
    struct counts added = {allocations_of(broker_pid) - before.broker,
                           allocations_of(client) - before.client};
    gate_open(DONE);
    process_join(client);
    assert_lane_taken(1);
    ck_assert_int_gt(model_number("rows", "succeeded") + model_number("rows", "failed"),
                     model_number("rows", "batches"));
    return added;
}

START_TEST(requests_allocate_nothing)
{
    struct counts added = count_allocations("requests_only");
    ck_assert_int_eq(added.broker, 0);
    ck_assert_int_eq(added.client, 0);
}
END_TEST

/* The real driver's allocations cannot be told from ours. */
START_TEST(requests_succeed_while_the_driver_is_counted)
{
    struct counts added = count_allocations("requests_only");
    printf("measured allocations with the real driver: %" PRId64 " in the broker, %" PRId64
           " in the client\n",
           added.broker, added.client);
    fflush(stdout);
}
END_TEST

START_TEST(the_counter_sees_what_does_allocate)
{
    struct counts added = count_allocations("with_reports");
    ck_assert_int_gt(added.broker, 0);
    ck_assert_int_gt(added.client, 0);
}
END_TEST

Suite *test_suite(void)
{
    const char *role = getenv("INFERMUX_TEST_ROLE");
    if (role)
        be_client(role);
    TCase *tests;
    Suite *suite = system_suite_in_every_lane("allocation", &tests);
    add_test_unless(tests, requests_allocate_nothing,
                    on_real_driver() ? needs_double() : needs_no_sanitizer());
    if (on_real_driver())
        add_test_unless(tests, requests_succeed_while_the_driver_is_counted, needs_no_sanitizer());
    add_test_unless(tests, the_counter_sees_what_does_allocate, needs_no_sanitizer());
    return suite;
}
