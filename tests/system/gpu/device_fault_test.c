/* GPUs that are absent, different, or broken. */
#include <stdlib.h>

#include "tests/fixtures/support/device.h"

/* Host tensors must go on working, and a wish for device outputs is only a wish. */
static void assert_device_refused(imux_client *client, imux_status status, const char *const *words)
{
    imux_error error;
    imux_tensor x = FLOATS("x", 1);
    x.memory = IMUX_DEVICE;
    assert_fails(imux_alloc(client, &x, &error), status, "");
    assert_mentions(error.message, words);
    expect_value(
        infer(client, &REQUEST("scripted", INPUTS(DIRECTIVES(.value = 3)), .output_memory = IMUX_DEVICE)), 3);
    imux_close(client);
    eventually(report_number("resources.classes.0.device_arenas.leased") == 0);
}

static bool broker_has_gpu(void)
{
    json_t *device = report("status.device");
    bool has_gpu = !json_is_null(device);
    json_decref(device);
    return has_gpu;
}

START_TEST(with_no_gpu_auto_serves_on_the_cpu_and_cuda_refuses)
{
    assert_start_fails(LIST("--device", "cuda", "plugins/scripted.so"), LIST("cuda", "no GPU"));
    assert_start_fails(LIST("plugins/gpu.so"), LIST("'gpu'", "needs a GPU"));
    imux_client *client = serve("plugins/scripted.so");
    ck_assert(!broker_has_gpu());
    assert_device_refused(client, IMUX_UNSUPPORTED, LIST("no GPU"));
}
END_TEST

START_TEST(device_cpu_leaves_the_gpu_alone)
{
    use_gpu();
    broker_start(LIST("--device", "cpu", "plugins/scripted.so"));
    ck_assert(!broker_has_gpu());
    ck_assert_int_eq(process_mappings(broker_pid, "libcuda.so"), 0);
    assert_device_refused(client_connect(), IMUX_UNSUPPORTED, LIST("cpu"));
}
END_TEST

START_TEST(device_cuda_never_falls_back_silently)
{
    use_gpu();
    assert_start_fails(LIST("--device", "cuda", "models/affine.onnx"),
                       LIST("'affine'", "CPU", "device: cpu"));
    assert_start_fails(LIST("--device", "cuda:99", "plugins/gpu.so"), LIST("cuda:99"));
    broker_serve("{device: cuda, models: [{path: models/affine.onnx, device: cpu}], classes: [" TWO_ARENAS
                 "]}");
    ck_assert(broker_has_gpu() && report_says("models.0.device", "cpu"));
}
END_TEST

START_TEST(a_class_may_declare_no_arenas)
{
    assert_device_refused(serve_gpu("{name: frugal, device_arena: {count: 0}}"), IMUX_UNSUPPORTED,
                          LIST("frugal"));
}
END_TEST

START_TEST(arenas_that_do_not_fit_stop_the_start)
{
    use_gpu();
    assert_config_fails(
        gpu_config(TWO_ARENAS ", {name: greedy, device_arena: {count: 1, input: 512GiB, output: 512GiB}}"),
        LIST("'greedy'", "OUT_OF_MEMORY"));
}
END_TEST

START_TEST(a_client_that_sees_no_gpu_is_told_so)
{
    imux_client *client = serve_gpu(TWO_ARENAS);
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    setenv("CUDA_DOUBLE_PROFILE", "no-device", 1);
    assert_device_refused(client, IMUX_UNSUPPORTED, LIST("no GPU"));
}
END_TEST

START_TEST(a_client_on_another_gpu_learns_both_names)
{
    imux_client *client = serve_gpu(TWO_ARENAS);
    setenv("CUDA_DOUBLE_PROFILE", "other-device", 1);
    imux_error error;
    imux_tensor x = FLOATS("x", 1);
    x.memory = IMUX_DEVICE;
    assert_fails(imux_alloc(client, &x, &error), IMUX_UNSUPPORTED, "GPU-");
    ck_assert_ptr_nonnull(strstr(strstr(error.message, "GPU-") + 1, "GPU-"));
    json_t *uuid = report("status.device.uuid");
    assert_device_refused(client, IMUX_UNSUPPORTED, LIST(json_string_value(uuid)));
    json_decref(uuid);
}
END_TEST

START_TEST(devices_are_matched_by_uuid_not_by_number)
{
    use_gpu();
    setenv("CUDA_DOUBLE_PROFILE", "two-devices", 1);
    broker_serve(
        "{device: 'cuda:1', models: [{path: plugins/gpu.so, device_staging: 1MiB}], classes: [" TWO_ARENAS
        "]}");
    ck_assert_int_eq(report_number("status.device.ordinal"), 1);
    setenv("CUDA_DOUBLE_PROFILE", "two-devices-reversed", 1);
    imux_client *client = client_connect();
    assert_gpu_answers(client, IMUX_DEVICE);
    imux_close(client);
}
END_TEST

START_TEST(a_failed_import_gives_the_arena_back)
{
    setenv("CUDA_DOUBLE_PROFILE", "import-fails", 1);
    assert_device_refused(serve_gpu(TWO_ARENAS), IMUX_CUDA_ERROR, LIST("arena", "CUDA_ERROR"));
}
END_TEST

START_TEST(a_failed_export_leaves_host_tensors_working)
{
    setenv("CUDA_DOUBLE_PROFILE", "jetson", 1);
    setenv("CUDA_DOUBLE_FAIL", "cuMemExportToShareableHandle:1:801", 1);
    imux_client *client = serve_gpu(TWO_ARENAS);
    assert_gpu_answers(client, IMUX_HOST);
    assert_device_refused(client, IMUX_UNSUPPORTED, LIST("CUDA IPC", "VMM", "NOT_SUPPORTED"));
}
END_TEST

/* The double would report whatever the broker failed to give back. */
START_TEST(running_out_of_gpu_memory_at_any_point_rolls_the_start_back)
{
    use_gpu();
    /* The model's own memory, two staging areas, the trial export and two arenas. */
    for (int call = 1; call <= 6; call++) {
        char failure[32];
        snprintf(failure, sizeof failure, "cuMemAlloc:%d:2", call);
        setenv("CUDA_DOUBLE_FAIL", failure, 1);
        assert_config_fails(gpu_config(TWO_ARENAS), LIST("OUT_OF_MEMORY"));
    }
}
END_TEST

START_TEST(an_error_that_is_not_sticky_fails_one_request)
{
    /* The first two launches warm the instances up. */
    setenv("CUDA_DOUBLE_FAIL", "cuLaunchKernel:4:2", 1);
    imux_client *client = serve_gpu(TWO_ARENAS);
    assert_gpu_answers(client, IMUX_DEVICE);
    assert_infer_fails(client, &REQUEST("gpu", INPUTS(FLOATS("x", 1))), IMUX_CUDA_ERROR,
                       LIST("launching the kernel"));
    assert_gpu_answers(client, IMUX_DEVICE);
    imux_close(client);
}
END_TEST

START_TEST(a_sticky_error_ends_every_wait_and_service_returns)
{
    imux_client *offender = serve_gpu(TWO_ARENAS), *bystander = client_connect();
    submit(bystander, SCRIPTED(.gate = 1, .uninterruptible = true));
    gate_await(1);
    imux_error error;
    imux_status status = imux_infer(offender, &REQUEST("gpu", INPUTS(FLOATS("x", -1))), WAIT_LIMIT_MS,
                                    &(imux_result *){0}, &error);
    ck_assert_msg(status == IMUX_CUDA_ERROR || status == IMUX_BROKER_LOST, "got %s", status_name(status));
    assert_mentions(error.message, LIST("CUDA"));
    expect_failure(next_result(bystander), IMUX_BROKER_LOST, LIST("broker"));
    broker_await_restarts(1);
    expect_output(infer(offender, &REQUEST("gpu", INPUTS(FLOATS("x", 0)))), FLOATS("y", 1));
    assert_scripted_answers(bystander);
    assert_mentions(broker_log(), LIST("CUDA", "lost the use of its GPU", "restarting"));
    imux_close(offender);
    imux_close(bystander);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite_in_every_lane("device_fault", &tests);
    tcase_add_test(tests, with_no_gpu_auto_serves_on_the_cpu_and_cuda_refuses);
    tcase_add_test(tests, device_cpu_leaves_the_gpu_alone);
    tcase_add_test(tests, device_cuda_never_falls_back_silently);
    tcase_add_test(tests, a_class_may_declare_no_arenas);
    tcase_add_test(tests, arenas_that_do_not_fit_stop_the_start);
    tcase_add_test(tests, a_client_that_sees_no_gpu_is_told_so);
    add_test_unless(tests, a_client_on_another_gpu_learns_both_names, needs_double());
    add_test_unless(tests, devices_are_matched_by_uuid_not_by_number, needs_double());
    add_test_unless(tests, a_failed_import_gives_the_arena_back, needs_double());
    add_test_unless(tests, a_failed_export_leaves_host_tensors_working, needs_double());
    add_test_unless(tests, running_out_of_gpu_memory_at_any_point_rolls_the_start_back, needs_double());
    add_test_unless(tests, an_error_that_is_not_sticky_fails_one_request, needs_double());
    tcase_add_test(tests, a_sticky_error_ends_every_wait_and_service_returns);
    return suite;
}
