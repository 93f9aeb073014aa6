/* Our side of ONNX Runtime's GPU providers, against the stand-in in tests/fixtures/fake_ort. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/fixtures/support/device.h"

static const char *config_of(const char *device, const char *models)
{
    static char config[1024];
    snprintf(config, sizeof config,
             "{device: %s, workers: 4, onnxruntime: plugins/ort_shim.so, models: [%s], classes: [" TWO_ARENAS
             "]}",
             device, models);
    return config;
}

#define MODEL(name, ...) "{path: models/" name ".onnx, device_staging: 4MiB, " __VA_ARGS__ "},"

static imux_client *serve_models(const char *models)
{
    use_gpu();
    broker_serve(config_of("auto", models));
    return client_connect();
}

static int count_in_log(const char *text)
{
    int count = 0;
    for (const char *rest = broker_log(); (rest = strstr(rest, text)); rest++)
        count++;
    return count;
}

static void assert_affine_answers(imux_client *client, imux_memory from, imux_memory to, float first)
{
    imux_tensor x = copy_into(client, from, TENSOR("x", IMUX_FLOAT32, ((float[]){first, 1, 2, 3}), 1, 4));
    expect_output_in(client, infer(client, &REQUEST("affine", INPUTS(x), .output_memory = to)), to,
                     TENSOR("y", IMUX_FLOAT32, ((float[]){2 * first + 1, 3, 5, 7}), 1, 4));
    imux_release(x.buffer);
}

START_TEST(tensors_in_any_memory_cross_a_late_stream)
{
    setenv("CUDA_DOUBLE_MAX_DELAY_US", "2000", 1);
    imux_client *client = serve_models(MODEL("affine"));
    for (int i = 0; i < 40; i++)
        assert_affine_answers(client, i & 1 ? IMUX_DEVICE : IMUX_HOST, i & 2 ? IMUX_DEVICE : IMUX_HOST,
                              (float)i);
    imux_close(client);
}
END_TEST

START_TEST(the_reports_say_where_each_model_runs)
{
    imux_close(serve_models(MODEL("affine", "options: {gpu_memory_limit: 3MiB}")
                                MODEL("nonzero", "instances: 3") MODEL("type_8")));
    ck_assert(report_says("models.affine.device", "cuda") && report_says("models.affine.provider", "cuda"));
    ck_assert(report_number("models.affine.nodes") == 2 && report_number("models.affine.cpu_nodes") == 0);
    ck_assert_int_eq(report_number("models.affine.device_memory_limit"), 3 * MIB);
    ck_assert_int_eq(report_number("models.nonzero.cpu_nodes"), 1);
    ck_assert(report_number("models.affine.instances") == 2 &&
              report_number("models.nonzero.instances") == 3);
    ck_assert(report_says("models.type_8.provider", "cpu") && report_number("models.type_8.instances") == 4);
    assert_mentions(broker_log(), LIST("model 'type_8' is not on the GPU: 'x' holds strings"));
    ck_assert_int_eq(count_in_log(" on a stream"), 5);
    const char *table;
    ck_assert_int_eq(process_run(LIST("bin/infermuxctl", "models"), &table), 0);
    assert_mentions(table, LIST("cuda, 1 of 1 nodes on the CPU", "3 MiB", "holds strings"));
}
END_TEST

START_TEST(outputs_of_unknown_or_false_shapes_are_copied_on_the_device)
{
    imux_client *client = serve_models(MODEL("nonzero") MODEL("wrong_shape") MODEL("passthrough"));
    for (int i = 0; i < 8; i++) {
        imux_memory to = i & 1 ? IMUX_DEVICE : IMUX_HOST;
        expect_output_in(
            client, infer(client, &REQUEST("nonzero", INPUTS(FLOATS("x", 0, 5, 0, 7)), .output_memory = to)),
            to, TENSOR("positions", IMUX_INT64, ((int64_t[]){1, 3}), 1, 2));
        expect_output(infer(client, &REQUEST("nonzero", INPUTS(FLOATS("x", 0)))),
                      TENSOR("positions", IMUX_INT64, &(int64_t){0}, 1, 0));
        expect_output(infer(client, &REQUEST("wrong_shape", INPUTS(FLOATS("x", i, 2)))),
                      FLOATS("twice", i, 2, i, 2));
        expect_output(infer(client, &REQUEST("passthrough", INPUTS(FLOATS("x", i, 2)))), FLOATS("x", i, 2));
    }
    imux_close(client);
}
END_TEST

START_TEST(a_model_on_the_gpu_passes_the_batching_probe)
{
    imux_client *client = serve_models(MODEL("affine", "max_batch: 4"));
    ck_assert_int_eq(report_number("models.affine.max_batch"), 4);
    assert_affine_answers(client, IMUX_HOST, IMUX_HOST, 0);
    imux_close(client);
}
END_TEST

START_TEST(options_reach_the_provider_the_session_and_the_run)
{
    imux_close(serve_models(
        MODEL("affine", "options: {gpu_memory_limit: 2MiB, cuda/use_tf32: 0, cuda/cudnn_conv_algo_search: "
                        "DEFAULT, session/session.disable_prepacking: 1, run/some.key: text}")));
    assert_mentions(broker_log(),
                    LIST("shim: cuda use_tf32=0 cudnn_conv_algo_search=DEFAULT",
                         "device_id=0 gpu_mem_limit=2097152 on a stream",
                         "shim: session session.disable_prepacking=1", "shim: run some.key=text",
                         "shim: run disable_synchronize_execution_providers=1"));
}
END_TEST

START_TEST(the_provider_gets_the_brokers_gpu)
{
    use_gpu();
    setenv("CUDA_DOUBLE_PROFILE", "two-devices", 1);
    broker_serve(config_of("'cuda:1'", MODEL("affine")));
    ck_assert_int_eq(count_in_log("cuda device_id=1 gpu_mem_limit=268435456 "), 3);
}
END_TEST

/* Starts a broker that uses TensorRT, and returns the folder for its engines, which the caller frees. */
static char *engine_folder(void)
{
    broker_serve(
        config_of("cuda", "{path: own.onnx, options: {provider: tensorrt, tensorrt/trt_fp16_enable: 1}}"));
    ck_assert(report_says("models.own.provider", "tensorrt"));
    broker_stop();
    assert_mentions(broker_log(),
                    LIST("tensorrt trt_fp16_enable=1 device_id=0",
                         "trt_engine_cache_enable=1 trt_timing_cache_enable=1 on a stream\nort shim: cuda "));
    const char *path = strchr(strstr(broker_log(), "trt_engine_cache_path="), '=') + 1;
    char *folder = strndup(path, strcspn(path, " "));
    ck_assert(strstr(folder, "/cache/infermux/tensorrt/") && file_exists(folder));
    return folder;
}

START_TEST(tensorrt_keeps_its_engines_until_the_file_changes)
{
    char here[PATH_MAX], cache[2 * PATH_MAX];
    const char *output;
    use_gpu();
    snprintf(cache, sizeof cache, "%s/cache", getcwd(here, sizeof here));
    setenv("XDG_CACHE_HOME", cache, 1);
    require(process_run(LIST("/bin/cp", "models/affine.onnx", "own.onnx"), &output) == 0);
    char *first = engine_folder(), *again = engine_folder();
    require(process_run(LIST("/bin/cp", "models/any_rank.onnx", "own.onnx"), &output) == 0);
    char *changed = engine_folder();
    ck_assert(strcmp(first, again) == 0 && strcmp(first, changed) != 0);
    free(first), free(again), free(changed);
}
END_TEST

static const struct {
    const char *model, *words;
} bad_options[] = {
    {MODEL("affine", "options: {cuda/nonsense: 1}"), "Unknown provider option"},
    {MODEL("affine", "options: {cuda/enable_cuda_graph: 1}"), "earlier request"},
    {MODEL("affine", "options: {cuda/device_id: 1}"), "chooses the GPU"},
    {MODEL("affine", "options: {tensorrt/trt_fp16_enable: 1}"), "provider: tensorrt"},
    {MODEL("affine", "options: {provider: rocm}"), "tensorrt"},
    {MODEL("affine", "options: {gpu_memory_limit: lots}"), "'lots'"},
};

START_TEST(a_bad_option_is_no_reason_to_use_the_cpu)
{
    use_gpu();
    assert_config_fails(config_of("auto", bad_options[_i].model), LIST("'affine'", bad_options[_i].words));
}
END_TEST

static const struct {
    const char *failure, *words;
} broken_providers[] = {{"library", "Failed to load library"}, {"session", "CUDNN_STATUS_NOT_INITIALIZED"}};

START_TEST(only_device_auto_does_without_a_provider_and_it_says_why_once)
{
    const char *words = broken_providers[_i].words;
    setenv("ORT_SHIM_FAIL", broken_providers[_i].failure, 1);
    imux_client *client = serve_models(MODEL("affine") MODEL("nonzero"));
    ck_assert(report_says("models.affine.device", "cpu") && report_says("models.nonzero.device", "cpu"));
    ck_assert_int_eq(count_in_log(words), 1);
    assert_affine_answers(client, IMUX_DEVICE, IMUX_HOST, 0);
    imux_close(client);
    broker_stop();
    assert_config_fails(config_of("cuda", MODEL("affine")), LIST("'affine'", "device: cpu", words));
    assert_config_fails(config_of("auto", MODEL("affine", "options: {provider: cuda}")),
                        LIST("'affine'", words));
}
END_TEST

START_TEST(a_request_beyond_the_memory_limit_fails_alone)
{
    imux_client *client = serve_models(MODEL("sevens", "options: {gpu_memory_limit: 1MiB}"));
    assert_infer_fails(client, &REQUEST("sevens", INPUTS(TENSOR("size", IMUX_INT64, &(int64_t){MIB + 1}, 1))),
                       IMUX_OUT_OF_MEMORY, LIST("gpu_memory_limit of 1048576", "bytes free", "1048577"));
    expect_output(infer(client, &REQUEST("sevens", INPUTS(TENSOR("size", IMUX_INT64, &(int64_t){2}, 1)))),
                  TENSOR("bytes", IMUX_UINT8, "\7\7", 2));
    imux_close(client);
}
END_TEST

/* With integer inputs there is no warm-up, and the broker copies nothing down before the runtime does. */
START_TEST(only_a_sticky_error_in_the_runtime_ends_the_broker)
{
    bool sticky = _i;
    setenv("CUDA_DOUBLE_FAIL", sticky ? "cuMemcpyDtoHAsync:1:700" : "cuMemcpyDtoHAsync:1:1", 1);
    imux_client *client = serve_models(MODEL("sevens"));
    imux_request request = REQUEST("sevens", INPUTS(TENSOR("size", IMUX_INT64, &(int64_t){1}, 1)));
    imux_result *result;
    imux_error error;
    ck_assert_int_ne(imux_infer(client, &request, WAIT_LIMIT_MS, &result, &error), IMUX_OK);
    assert_mentions(error.message, LIST(sticky ? "CUDA_ERROR_ILLEGAL_ADDRESS" : "CUDA failure 1"));
    if (sticky)
        broker_await_restarts(1);
    else
        expect_output(infer(client, &request), TENSOR("bytes", IMUX_UINT8, "\7", 1));
    imux_close(client);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite_in_every_lane("onnx_gpu", &tests);
    tcase_add_test(tests, tensors_in_any_memory_cross_a_late_stream);
    tcase_add_test(tests, outputs_of_unknown_or_false_shapes_are_copied_on_the_device);
    tcase_add_test(tests, a_model_on_the_gpu_passes_the_batching_probe);
    tcase_add_test(tests, a_request_beyond_the_memory_limit_fails_alone);
    tcase_add_test(tests, the_reports_say_where_each_model_runs);
    /* Loading is the same in every lane. */
    if (lane_setting() != SETTING_DEFAULT)
        return suite;
    tcase_add_test(tests, options_reach_the_provider_the_session_and_the_run);
    add_test_unless(tests, the_provider_gets_the_brokers_gpu, needs_double());
    tcase_add_test(tests, tensorrt_keeps_its_engines_until_the_file_changes);
    tcase_add_loop_test(tests, a_bad_option_is_no_reason_to_use_the_cpu, 0, COUNT_OF(bad_options));
    tcase_add_loop_test(tests, only_device_auto_does_without_a_provider_and_it_says_why_once, 0,
                        COUNT_OF(broken_providers));
    if (needs_double())
        test_skip("only_a_sticky_error_in_the_runtime_ends_the_broker", needs_double());
    else
        tcase_add_loop_test(tests, only_a_sticky_error_in_the_runtime_ends_the_broker, 0, 2);
    return suite;
}
