/* How tensors travel to and from the GPU: pinning, bounce buffers, streams, and the two ways to export. */
#include <stdio.h>
#include <stdlib.h>

#include "shared/gpu/cuda_driver.h"
#include "tests/fixtures/support/device.h"

/* Floats: past two steps of pinning and two bounce buffers, and not a round number. */
enum { HUGE = 1300001 };

static float ramp[HUGE + 8];

static imux_tensor ramp_from(const char *name, int first, int64_t count)
{
    for (size_t i = 0; ramp[COUNT_OF(ramp) - 1] == 0; i++)
        ramp[i] = (float)i;
    return TENSOR(name, IMUX_FLOAT32, ramp + first, count);
}

static imux_client *serve_with(const char *settings, const char *class_settings)
{
    char config[512];
    snprintf(config, sizeof config,
             "{workers: 3, models: [{path: plugins/gpu.so, instances: 3, device_staging: 16MiB}], %s"
             " classes: [{%s device_arena: {count: 2, input: 2MiB, output: 2MiB}}]}",
             settings, class_settings);
    use_gpu();
    broker_serve(config);
    return client_connect();
}

static int count_lines(const char *path, pid_t process, const char *event)
{
    char line[64];
    int count = 0;
    snprintf(line, sizeof line, "%d %s", process, event);
    for (const char *next = file_exists(path) ? file_read(path) : ""; (next = strstr(next, line)); next++)
        count++;
    return count;
}

static int broker_events(const char *event)
{
    return count_lines("gpu/events", broker_pid, event);
}

static void assert_adds_one(imux_client *client, int first, int64_t count)
{
    expect_output(infer(client, &REQUEST("gpu", INPUTS(ramp_from("x", first, count)))),
                  ramp_from("y", first + 1, count));
}

START_TEST(large_host_tensors_are_right_before_and_after_their_arena_is_pinned)
{
    imux_client *client = serve_with("", "");
    assert_adds_one(client, 0, 1000);
    ck_assert_int_eq(report_number("clients.0.pinned_bytes"), 0);
    assert_adds_one(client, 1, HUGE);
    eventually(report_number("clients.0.pinned_bytes") == 2 * 8 * MIB);
    assert_adds_one(client, 2, HUGE);
    imux_close(client);
}
END_TEST

START_TEST(pinning_keeps_to_the_class_and_to_the_budget_and_gives_it_back)
{
    imux_client *first = serve_with("pinned_bytes: 10MiB,", "host_arena: {pinned: 3MiB},"),
                *second = client_connect();
    assert_adds_one(first, 0, HUGE);
    eventually(report_number("clients.0.pinned_bytes") == 2 * 3 * MIB);
    assert_adds_one(first, 1, HUGE);
    assert_adds_one(second, 2, HUGE);
    eventually(strstr(broker_log(), "pinned_bytes are used up"));
    ck_assert_int_eq(report_number("clients.1.pinned_bytes"), 3 * MIB);
    assert_adds_one(second, 3, HUGE);
    imux_close(first);
    imux_close(second);
    eventually(report_number("status.clients") == 0);
    imux_client *third = client_connect();
    assert_adds_one(third, 4, HUGE);
    eventually(report_number("clients.0.pinned_bytes") == 2 * 3 * MIB);
    imux_close(third);
}
END_TEST

START_TEST(a_driver_that_refuses_to_pin_costs_only_speed)
{
    setenv("CUDA_DOUBLE_FAIL", "cuMemHostRegister:2:2", 1);
    imux_client *client = serve_with("", "");
    assert_adds_one(client, 0, HUGE);
    eventually(strstr(broker_log(), "pinning host memory"));
    assert_adds_one(client, 1, HUGE);
    imux_close(client);
}
END_TEST

START_TEST(a_request_allocates_opens_pins_and_synchronizes_nothing)
{
    static const char *const events[] = {"device-synchronization", "registration", "handle-open",
                                         "pageable-copy"};
    imux_client *client = serve_with("", "");
    assert_gpu_answers(client, IMUX_DEVICE);
    assert_adds_one(client, 0, 100000);
    eventually(report_number("clients.0.pinned_bytes") == 2 * 2 * MIB);
    int before[COUNT_OF(events)];
    for (size_t i = 0; i < COUNT_OF(events); i++)
        before[i] = broker_events(events[i]);
    size_t allocations = strlen(file_read("gpu/allocations"));
    for (int i = 0; i < 10; i++) {
        assert_gpu_answers(client, IMUX_DEVICE);
        assert_adds_one(client, 0, i % 2 ? 100000 : 10);
    }
    for (size_t i = 0; i < COUNT_OF(events); i++)
        ck_assert_int_eq(broker_events(events[i]), before[i]);
    ck_assert_uint_eq(strlen(file_read("gpu/allocations")), allocations);
    ck_assert_int_gt(before[1], 0);
    ck_assert_int_eq(count_lines("gpu/events", getpid(), "handle-open"), 1);
    imux_close(client);
}
END_TEST

START_TEST(successive_requests_overlap_on_the_instances_streams)
{
    imux_client *client = serve_with("", "");
    file_write("gpu/hold", "");
    for (int i = 0; i < 3; i++)
        submit(client, &REQUEST("gpu", INPUTS(ramp_from("x", i, 500))));
    eventually(broker_events("running-streams 3") == 1);
    unlink("gpu/hold");
    for (int i = 0; i < 3; i++)
        expect_output(next_result(client), ramp_from("y", i + 1, 500));
    imux_close(client);
}
END_TEST

/* The library has opened the device, so the primary context exists. */
static CUstream open_own_stream(void)
{
    imux_error error;
    CUcontext context;
    CUstream stream;
    assert_ok(cuda_load(&error));
    require(cuda.primary_retain(&context, 0) == CUDA_SUCCESS && cuda.context_set(context) == CUDA_SUCCESS);
    require(cuda.stream_create(&stream, CU_STREAM_NON_BLOCKING) == CUDA_SUCCESS);
    return stream;
}

static void close_own_stream(CUstream stream)
{
    require(cuda.stream_synchronize(stream) == CUDA_SUCCESS && cuda.stream_destroy(stream) == CUDA_SUCCESS);
    require(cuda.primary_release(0) == CUDA_SUCCESS);
}

START_TEST(an_input_is_read_only_after_the_stream_that_produces_it)
{
    setenv("CUDA_DOUBLE_MAX_DELAY_US", "0", 1);
    imux_client *client = serve_with("", "");
    setenv("CUDA_DOUBLE_MAX_DELAY_US", "5000", 1);
    imux_tensor patterns = copy_into(client, IMUX_DEVICE, ramp_from("x", 0, 400));
    imux_tensor x = alloc_like(client, ramp_from("x", 0, 300), IMUX_DEVICE);
    CUstream stream = open_own_stream();
    for (int i = 0; i < 30; i++) {
        require(cuda.copy_on_device((CUdeviceptr)x.data, (CUdeviceptr)patterns.data + i * sizeof(float),
                                    x.size, stream) == CUDA_SUCCESS);
        expect_output(infer(client, &REQUEST("gpu", INPUTS(x), .stream = stream)),
                      ramp_from("y", i + 1, 300));
    }
    close_own_stream(stream);
    imux_release(x.buffer);
    imux_release(patterns.buffer);
    imux_close(client);
}
END_TEST

START_TEST(an_output_may_be_released_while_a_stream_still_reads_it)
{
    setenv("CUDA_DOUBLE_MAX_DELAY_US", "0", 1);
    imux_client *client = serve_with("", "");
    setenv("CUDA_DOUBLE_MAX_DELAY_US", "20000", 1);
    enum { ROUNDS = 8, COUNT = 64 };
    imux_error error;
    imux_tensor kept = alloc_like(client, ramp_from("y", 0, ROUNDS * COUNT), IMUX_DEVICE);
    CUstream stream = open_own_stream();
    for (int i = 0; i < ROUNDS; i++) {
        imux_result *result = infer(
            client, &REQUEST("gpu", INPUTS(ramp_from("x", i * COUNT, COUNT)), .output_memory = IMUX_DEVICE));
        const imux_tensor *y = &result->outputs[0];
        require(cuda.copy_on_device((CUdeviceptr)kept.data + i * y->size, (CUdeviceptr)y->data, y->size,
                                    stream) == CUDA_SUCCESS);
        assert_ok(imux_hold_for_stream(y->buffer, stream, &error));
        imux_result_release(result);
    }
    require(cuda.stream_synchronize(stream) == CUDA_SUCCESS);
    float seen[ROUNDS * COUNT];
    imux_tensor on_host = TENSOR("y", IMUX_FLOAT32, seen, ROUNDS * COUNT);
    assert_ok(imux_copy(client, &on_host, &kept, &error));
    ck_assert(memcmp((const char *)seen, (const char *)(ramp + 1), sizeof seen) == 0);
    assert_adds_one(client, 0, 1);
    ck_assert_int_eq(report_number("clients.0.device_output_bytes"), 0);
    assert_ok(imux_hold_for_stream(kept.buffer, stream, &error));
    imux_release(kept.buffer);
    imux_close(client);
    close_own_stream(stream);
    eventually(report_number("resources.classes.0.device_arenas.leased") == 0);
}
END_TEST

START_TEST(an_allocation_waits_for_what_only_a_stream_holds)
{
    imux_client *client = serve_with("", "");
    setenv("CUDA_DOUBLE_MAX_DELAY_US", "20000", 1);
    imux_error error;
    assert_gpu_answers(client, IMUX_DEVICE);
    CUstream stream = open_own_stream();
    for (int i = 0; i < 10; i++) {
        imux_tensor most = alloc_like(client, ramp_from("x", 0, 400000), IMUX_DEVICE);
        require(cuda.set_bytes((CUdeviceptr)most.data, 1, 64, stream) == CUDA_SUCCESS);
        assert_ok(imux_hold_for_stream(most.buffer, stream, &error));
        imux_release(most.buffer);
    }
    imux_close(client);
    close_own_stream(stream);
}
END_TEST

static void assert_arena_is_reused_clean(imux_client *client)
{
    imux_error error;
    for (int round = 0; round < 2; round++) {
        imux_tensor x = alloc_like(client, FLOATS("x", 9, 9), IMUX_DEVICE), seen = FLOATS("x", 9, 9);
        assert_ok(imux_copy(client, &seen, &x, &error));
        ck_assert(((float *)seen.data)[0] == 0 && ((float *)seen.data)[1] == 0);
        imux_release(x.buffer);
        assert_gpu_answers(client, IMUX_DEVICE);
        imux_close(client);
        eventually(report_number("resources.classes.0.device_arenas.leased") == 0);
        client = round ? NULL : client_connect();
    }
}

START_TEST(the_config_may_ask_for_vmm)
{
    imux_client *client = serve_with("device_export: vmm,", "");
    ck_assert(report_says("status.device.export", "vmm"));
    assert_arena_is_reused_clean(client);
}
END_TEST

START_TEST(a_jetson_gets_vmm_and_fits_with_no_config)
{
    setenv("CUDA_DOUBLE_PROFILE", "jetson", 1);
    use_gpu();
    imux_client *client = serve("plugins/gpu.so");
    ck_assert(report_says("status.device.export", "vmm"));
    assert_arena_is_reused_clean(client);
    broker_stop();
    assert_config_fails("{device_export: ipc, models: [{path: plugins/gpu.so}]}",
                        LIST("CUDA IPC", "NOT_SUPPORTED"));
}
END_TEST

START_TEST(an_arena_that_a_client_cannot_open_changes_to_vmm)
{
    setenv("CUDA_DOUBLE_PROFILE", "wsl2", 1);
    imux_client *client = serve_with("", "");
    ck_assert(report_says("status.device.export", "cuda-ipc"));
    imux_result *staying = infer(client, &REQUEST("gpu", INPUTS(FLOATS("x", 1)), .outputs_stay = true));
    imux_error error;
    imux_tensor x = FLOATS("x", 1);
    x.memory = IMUX_DEVICE;
    assert_fails(imux_alloc(client, &x, &error), IMUX_INVALID_STATE, "release them first");
    imux_result_release(staying);
    assert_ok(imux_alloc(client, &x, &error));
    imux_release(x.buffer);
    assert_adds_one(client, 0, HUGE);
    assert_arena_is_reused_clean(client);
    ck_assert(report_says("status.device.export", "cuda-ipc and vmm"));
}
END_TEST

START_TEST(a_model_that_does_not_fit_says_what_it_asked_for_and_what_was_free)
{
    use_gpu();
    assert_config_fails("models: [{path: plugins/gpu.so, device_staging: 1TiB}]",
                        LIST("'gpu'", "1048576 MiB were asked for", "MiB are free"));
}
END_TEST

START_TEST(a_gpu_model_runs_before_it_is_operational)
{
    setenv("CUDA_DOUBLE_FAIL", "cuLaunchKernel:1:700", 1);
    use_gpu();
    assert_start_fails(LIST("plugins/gpu.so"), LIST("'gpu'", "warm_up"));
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite_in_every_lane("data_path", &tests);
    tcase_add_test(tests, large_host_tensors_are_right_before_and_after_their_arena_is_pinned);
    tcase_add_test(tests, pinning_keeps_to_the_class_and_to_the_budget_and_gives_it_back);
    add_test_unless(tests, a_driver_that_refuses_to_pin_costs_only_speed, needs_double());
    add_test_unless(tests, a_request_allocates_opens_pins_and_synchronizes_nothing, needs_double());
    add_test_unless(tests, successive_requests_overlap_on_the_instances_streams, needs_double());
    tcase_add_test(tests, an_input_is_read_only_after_the_stream_that_produces_it);
    tcase_add_test(tests, an_output_may_be_released_while_a_stream_still_reads_it);
    tcase_add_test(tests, an_allocation_waits_for_what_only_a_stream_holds);
    tcase_add_test(tests, the_config_may_ask_for_vmm);
    add_test_unless(tests, a_jetson_gets_vmm_and_fits_with_no_config, needs_double());
    add_test_unless(tests, an_arena_that_a_client_cannot_open_changes_to_vmm, needs_double());
    tcase_add_test(tests, a_model_that_does_not_fit_says_what_it_asked_for_and_what_was_free);
    add_test_unless(tests, a_gpu_model_runs_before_it_is_operational, needs_double());
    return suite;
}
