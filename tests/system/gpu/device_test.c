/* Tensors in device memory, and models that run there. */
#include <stdlib.h>

#include "shared/gpu/cuda_driver.h"
#include "tests/fixtures/support/device.h"

/* More than a model's staging area, and less than an arena's part. */
enum { LARGE = 400000 };

static float ramp[LARGE + 64];

/* ramp_from(1) is what the model `gpu` makes of ramp_from(0). */
static imux_tensor ramp_from(const char *name, int first, int64_t count)
{
    for (size_t i = 0; ramp[COUNT_OF(ramp) - 1] == 0; i++)
        ramp[i] = (float)i;
    return TENSOR(name, IMUX_FLOAT32, ramp + first, count);
}

START_TEST(host_and_device_work_in_all_four_combinations)
{
    imux_memory from = _i & 1 ? IMUX_DEVICE : IMUX_HOST, to = _i & 2 ? IMUX_DEVICE : IMUX_HOST;
    imux_client *client = serve_gpu(TWO_ARENAS);
    ck_assert(report_says("models.gpu.device", "cuda") && report_says("models.scripted.device", "cpu"));
    const int64_t counts[] = {1000, 1, 0};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        imux_tensor x = copy_into(client, from, ramp_from("x", 0, counts[i]));
        submit(client, &REQUEST("gpu", INPUTS(x), .output_memory = to));
        submit(client, &REQUEST("scripted", INPUTS(DIRECTIVES(0), x), .output_memory = to));
        imux_release(x.buffer);
        expect_output_in(client, next_result(client), to, ramp_from("y", 1, counts[i]));
        expect_output_in(client, next_result(client), to, ramp_from("y", 0, counts[i]));
    }
    imux_close(client);
}
END_TEST

START_TEST(onnx_runtime_takes_and_gives_device_tensors_with_no_config)
{
    use_gpu();
    imux_client *client = serve("models/nonzero.onnx");
    ck_assert_int_eq(report_number("resources.classes.0.device_arenas.declared"), 16);
    imux_tensor x = copy_into(client, IMUX_DEVICE, FLOATS("x", 0, 5, 0, 7));
    expect_output_in(client, infer(client, &REQUEST("nonzero", INPUTS(x), .output_memory = IMUX_DEVICE)),
                     IMUX_DEVICE, TENSOR("positions", IMUX_INT64, ((int64_t[]){1, 3}), 1, 2));
    imux_release(x.buffer);
    imux_close(client);
}
END_TEST

START_TEST(a_gpu_model_reads_a_device_input_in_place)
{
    imux_client *client = serve_gpu(TWO_ARENAS);
    imux_tensor x = copy_into(client, IMUX_DEVICE, FLOATS("x", 1, 2)), later = FLOATS("x", 5, 6);
    submit(client, &REQUEST("gpu", INPUTS(x, tensor_of("gate", IMUX_INT64, &(int64_t){1}, 0, NULL))));
    gate_await(1);
    imux_error error;
    assert_ok(imux_copy(client, &x, &later, &error));
    gate_open(1);
    expect_output(next_result(client), FLOATS("y", 6, 7));
    imux_release(x.buffer);
    imux_close(client);
}
END_TEST

START_TEST(only_tensors_in_the_other_memory_need_staging)
{
    imux_client *client = serve_gpu(TWO_ARENAS);
    imux_tensor on_host = ramp_from("x", 0, LARGE), on_device = copy_into(client, IMUX_DEVICE, on_host);
    assert_infer_fails(client, &REQUEST("gpu", INPUTS(on_host), .output_memory = IMUX_DEVICE),
                       IMUX_OUT_OF_MEMORY, LIST("'x'", "device_staging"));
    assert_infer_fails(client, &REQUEST("gpu", INPUTS(on_device)), IMUX_OUT_OF_MEMORY,
                       LIST("'y'", "device_staging"));
    assert_infer_fails(client, &REQUEST("scripted", INPUTS(DIRECTIVES(0), on_device)), IMUX_OUT_OF_MEMORY,
                       LIST("'x'", "host_staging"));
    expect_output_in(client, infer(client, &REQUEST("gpu", INPUTS(on_device), .output_memory = IMUX_DEVICE)),
                     IMUX_DEVICE, ramp_from("y", 1, LARGE));
    imux_release(on_device.buffer);
    imux_close(client);
}
END_TEST

START_TEST(a_device_output_feeds_the_next_request)
{
    imux_client *client = serve_gpu(TWO_ARENAS);
    imux_result *result =
        infer(client, &REQUEST("gpu", INPUTS(ramp_from("x", 0, 300)), .output_memory = IMUX_DEVICE));
    for (int step = 1; step < 20; step++) {
        imux_tensor x = result->outputs[0];
        x.name = "x";
        submit(client, &REQUEST("gpu", INPUTS(x), .output_memory = IMUX_DEVICE));
        imux_result_release(result);
        result = next_result(client);
        ck_assert_uint_eq(result->output_count, 1);
    }
    expect_output_in(client, result, IMUX_DEVICE, ramp_from("y", 20, 300));
    imux_close(client);
}
END_TEST

START_TEST(outputs_are_complete_when_delivered)
{
    setenv("CUDA_DOUBLE_MAX_DELAY_US", "3000", 1);
    imux_client *client = serve_gpu(TWO_ARENAS);
    for (int i = 0; i < 60 + 4; i++) {
        if (i < 60) {
            imux_tensor x = copy_into(client, i % 3 ? IMUX_DEVICE : IMUX_HOST, ramp_from("x", i, 200));
            submit(client, &REQUEST("gpu", INPUTS(x), .output_memory = (imux_memory)(i % 2)));
            imux_release(x.buffer);
        }
        if (i >= 4)
            expect_output_in(client, next_result(client), (imux_memory)(i % 2), ramp_from("y", i - 3, 200));
    }
    imux_close(client);
}
END_TEST

START_TEST(no_result_comes_while_its_kernel_is_queued)
{
    imux_client *client = serve_gpu(TWO_ARENAS);
    imux_tensor x = copy_into(client, IMUX_DEVICE, FLOATS("x", 1));
    file_write("gpu/hold", "");
    submit(client, &REQUEST("gpu", INPUTS(x), .output_memory = IMUX_DEVICE));
    eventually(report_number("models.gpu.running") == 1);
    assert_scripted_answers(client);
    ck_assert_int_eq(imux_wait(client, 50, &(imux_result *){0}, NULL), IMUX_TIMEOUT);
    unlink("gpu/hold");
    expect_output_in(client, next_result(client), IMUX_DEVICE, FLOATS("y", 2));
    imux_release(x.buffer);
    imux_close(client);
}
END_TEST

/* As PyTorch would: the primary context, current in this thread. */
static void enter_own_context(void)
{
    imux_error error;
    CUcontext context;
    assert_ok(cuda_load(&error));
    require(cuda.primary_retain(&context, 0) == CUDA_SUCCESS && cuda.context_set(context) == CUDA_SUCCESS);
}

static imux_status allocate_on_device(void *user, const imux_allocation_request *request,
                                      imux_allocation *allocation, imux_error *error)
{
    (void)user;
    CUdeviceptr pointer = 0;
    TRY(cuda_check(cuda.mem_alloc(&pointer, request->size), "allocating", error));
    allocation->data = (void *)pointer;
    allocation->memory = IMUX_DEVICE;
    return IMUX_OK;
}

static imux_status release_on_device(void *user, const imux_allocation *allocation, imux_error *error)
{
    (void)user;
    return cuda_check(cuda.mem_free((CUdeviceptr)allocation->data), "freeing", error);
}

START_TEST(a_clients_own_device_memory_is_copied_before_the_call_returns)
{
    imux_client *client = serve_gpu(TWO_ARENAS);
    enter_own_context();
    imux_error error;
    imux_allocation own;
    assert_ok(allocate_on_device(NULL, &(imux_allocation_request){.size = 8}, &own, &error));
    imux_tensor x = TENSOR("x", IMUX_FLOAT32, own.data, 2);
    x.memory = IMUX_DEVICE;
    /* The copies go on the legacy stream, whose work the library has to wait for. */
    for (int i = 0; i < 30; i++) {
        assert_ok(cuda_copy(x.data, IMUX_DEVICE, ramp_from("x", i, 2).data, IMUX_HOST, x.size, NULL, &error));
        submit(client, &REQUEST("gpu", INPUTS(x)));
    }
    assert_ok(release_on_device(NULL, &own, &error));
    for (int i = 0; i < 30; i++)
        expect_output(next_result(client), ramp_from("y", i + 1, 2));
    imux_close(client);
    require(cuda.primary_release(0) == CUDA_SUCCESS);
}
END_TEST

START_TEST(a_clients_own_allocator_may_choose_the_device)
{
    imux_client *client = serve_gpu(TWO_ARENAS);
    enter_own_context();
    imux_allocator allocator = {.allocate = allocate_on_device, .release = release_on_device};
    imux_result *result = infer(client, &REQUEST("gpu", INPUTS(FLOATS("x", 1, 2)),
                                                 .output_memory = (imux_memory)_i, .allocator = &allocator));
    ck_assert_ptr_null(result->outputs[0].buffer);
    expect_output_in(client, result, IMUX_DEVICE, FLOATS("y", 2, 3));
    imux_close(client);
    require(cuda.primary_release(0) == CUDA_SUCCESS);
}
END_TEST

static imux_status advise_device(void *user, const imux_allocation_request *request, imux_memory *memory,
                                 imux_error *error)
{
    (void)user, (void)request, (void)error;
    *memory = IMUX_DEVICE;
    return IMUX_OK;
}

/* An output of this size cannot reach the host, for want of staging. */
START_TEST(an_allocators_advice_keeps_outputs_on_the_device)
{
    imux_client *client = serve_gpu(TWO_ARENAS);
    enter_own_context();
    imux_allocator allocator = {.allocate = allocate_on_device, .release = release_on_device};
    imux_tensor x = copy_into(client, IMUX_DEVICE, ramp_from("x", 0, LARGE));
    const imux_request *request = &REQUEST("gpu", INPUTS(x), .allocator = &allocator);
    assert_infer_fails(client, request, IMUX_OUT_OF_MEMORY, LIST("device_staging"));
    allocator.query = advise_device;
    expect_output_in(client, infer(client, request), IMUX_DEVICE, ramp_from("y", 1, LARGE));
    imux_release(x.buffer);
    imux_close(client);
    require(cuda.primary_release(0) == CUDA_SUCCESS);
}
END_TEST

START_TEST(the_library_leaves_the_current_context_alone)
{
    imux_client *client = serve_gpu(TWO_ARENAS);
    assert_gpu_answers(client, IMUX_DEVICE);
    imux_error error;
    assert_ok(cuda_load(&error));
    ck_assert_int_eq(cuda.mem_get_info(&(size_t){0}, &(size_t){0}), CUDA_ERROR_INVALID_CONTEXT);
    imux_close(client);
}
END_TEST

START_TEST(a_client_with_host_tensors_never_loads_cuda)
{
    imux_client *client = serve_gpu(TWO_ARENAS);
    imux_error error;
    imux_signature *signature;
    assert_ok(imux_describe(client, "gpu", WAIT_LIMIT_MS, &signature, &error));
    ck_assert_int_eq(signature->memory, IMUX_DEVICE);
    imux_free(signature);
    assert_gpu_answers(client, IMUX_HOST);
    ck_assert_int_eq(process_mappings(getpid(), "libcuda.so"), 0);
    ck_assert_int_eq(report_number("resources.classes.0.device_arenas.leased"), 0);
    assert_gpu_answers(client, IMUX_DEVICE);
    ck_assert_int_gt(process_mappings(getpid(), "libcuda.so"), 0);
    imux_close(client);
}
END_TEST

START_TEST(requests_open_and_allocate_nothing_on_the_device)
{
    imux_client *client = serve_gpu(TWO_ARENAS);
    assert_gpu_answers(client, IMUX_DEVICE);
    size_t before = strlen(file_read("gpu/allocations"));
    ck_assert_uint_gt(before, 0);
    for (int i = 0; i < 20; i++)
        assert_gpu_answers(client, (imux_memory)(i % 2));
    ck_assert_str_eq(file_read("gpu/allocations") + before, "");
    imux_close(client);
}
END_TEST

START_TEST(warm_up_runs_on_the_gpu)
{
    use_gpu();
    broker_serve("{device: cuda, models: [{path: plugins/gpu.so, instances: 2, device_staging: 1MiB, "
                 "warm_up: {x: [64]}}], classes: [" TWO_ARENAS "]}");
    imux_client *client = client_connect();
    assert_gpu_answers(client, IMUX_DEVICE);
    imux_close(client);
}
END_TEST

START_TEST(newer_drivers_work)
{
    setenv("CUDA_DOUBLE_DRIVER", "13000", 1);
    imux_client *client = serve_gpu(TWO_ARENAS);
    setenv("CUDA_DOUBLE_DRIVER", "12080", 1); /* for this process, which has yet to load it */
    assert_gpu_answers(client, IMUX_DEVICE);
    imux_close(client);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite_in_every_lane("device", &tests);
    tcase_add_loop_test(tests, host_and_device_work_in_all_four_combinations, 0, 4);
    tcase_add_test(tests, onnx_runtime_takes_and_gives_device_tensors_with_no_config);
    tcase_add_test(tests, a_gpu_model_reads_a_device_input_in_place);
    tcase_add_test(tests, only_tensors_in_the_other_memory_need_staging);
    tcase_add_test(tests, a_device_output_feeds_the_next_request);
    tcase_add_test(tests, outputs_are_complete_when_delivered);
    add_test_unless(tests, no_result_comes_while_its_kernel_is_queued, needs_double());
    tcase_add_test(tests, a_clients_own_device_memory_is_copied_before_the_call_returns);
    tcase_add_loop_test(tests, a_clients_own_allocator_may_choose_the_device, 0, 2);
    tcase_add_test(tests, an_allocators_advice_keeps_outputs_on_the_device);
    tcase_add_test(tests, the_library_leaves_the_current_context_alone);
    tcase_add_test(tests, a_client_with_host_tensors_never_loads_cuda);
    add_test_unless(tests, requests_open_and_allocate_nothing_on_the_device, needs_double());
    tcase_add_test(tests, warm_up_runs_on_the_gpu);
    add_test_unless(tests, newer_drivers_work, needs_double());
    return suite;
}
