/* The back-end interface: the calls that a plugin gets, and what happens when it breaks the rules. */
#include <stdlib.h>

#include "shared/util/tensor.h"
#include "shared/util/text.h"
#include "tests/fixtures/support/device.h"

START_TEST(models_are_loaded_warmed_up_and_torn_down_in_order)
{
    broker_serve(
        "models:\n"
        "  - {name: a, path: plugins/scripted.so, instances: 2, options: {journal: journal}, warm_up: "
        "{directives: [6], x: [9]}}\n"
        "  - {name: b, path: plugins/scripted.so, instances: 1, options: {journal: journal}}\n");
    ck_assert_str_eq(file_read("journal"),
                     "a load 0\na create 0\na create 1\na run 9\na run 9\nb load 0\nb create 0\n");
    unlink("journal");
    broker_stop();
    ck_assert_str_eq(file_read("journal"), "b destroy 0\nb unload 0\na destroy 1\na destroy 0\na unload 0\n");
}
END_TEST

START_TEST(a_failed_start_undoes_what_was_done)
{
    static const struct {
        const char *step, *message, *journal;
    } cases[] = {
        {"load", "the scripted plugin will not load", ""},
        {"create", "no memory for a second instance", "b load 0\nb create 0\nb destroy 0\nb unload 0\n"},
        {"warm_up", "the scripted plugin will not warm up",
         "b load 0\nb create 0\nb create 1\nb destroy 1\nb destroy 0\nb unload 0\n"},
    };
    char config[512] = "", journal[256] = "";
    text_append(
        config, sizeof config,
        "models:\n"
        "  - {name: a, path: plugins/scripted.so, instances: 1, options: {journal: journal}}\n"
        "  - {name: b, path: plugins/scripted.so, instances: 2, options: {journal: journal, fail: %s}, "
        "warm_up: {directives: [6]}}\n",
        cases[_i].step);
    assert_config_fails(config, LIST("model 'b'", cases[_i].message));
    text_append(journal, sizeof journal, "a load 0\na create 0\n%sa destroy 0\na unload 0\n",
                cases[_i].journal);
    ck_assert_str_eq(file_read("journal"), journal);
}
END_TEST

START_TEST(a_defective_plugin_is_refused)
{
    static const char *const defects[][2] = {
        {"no_table", "imux_backend_entry"},
        {"struct_size", "struct_size"},
        {"no_run", "run"},
        {"nameless_output", "name"},
        {"huge_rank", "rank 17"},
        {"needs_gpu", "no GPU"},
        {"shared_interrupt", "create_instance"},
    };
    for (size_t i = 0; i < COUNT_OF(defects); i++) {
        setenv("ECHO_DEFECT", defects[i][0], 1);
        assert_start_fails(LIST("plugins/echo.so"), LIST("model 'echo'", defects[i][1]));
    }
    unsetenv("ECHO_DEFECT");
    assert_config_fails("models: [{path: plugins/echo.so, options: {dtype: 99}}]", LIST("'x'", "type 99"));
    assert_config_fails("models: [{plugin: lib/libinfermux.so.0}]",
                        LIST("libinfermux.so.0", "imux_backend_entry"));
}
END_TEST

START_TEST(a_misbehaving_run_fails_one_request)
{
    static const struct {
        enum fault fault;
        imux_status status;
        const char *words;
    } cases[] = {
        {FAULT_REFUSE_LATE, IMUX_EXECUTION_FAILED, "refused 7."},
        {FAULT_SILENT, IMUX_EXECUTION_FAILED, "scripted"},
        {FAULT_GARBLED, IMUX_EXECUTION_FAILED, "garbled\\x0a\\x1b[31m\\xff"},
        {FAULT_MISSING_OUTPUT, IMUX_EXECUTION_FAILED, "'filler'"},
        {FAULT_ALLOCATE_TWICE, IMUX_ALREADY_EXISTS, "'value'"},
        {FAULT_UNKNOWN_OUTPUT, IMUX_EXECUTION_FAILED, "output 3"},
        {FAULT_NEGATIVE_SHAPE, IMUX_INVALID_ARGUMENT, "'filler'"},
    };
    imux_client *client = serve_scripted("");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_infer_fails(client, SCRIPTED(.value = 7, .filler_size = 1000, .fault = cases[i].fault),
                           cases[i].status, LIST(cases[i].words));
        ck_assert_int_eq(report_number("clients.0.host_output_bytes"), 0);
        assert_scripted_answers(client);
    }
    imux_close(client);
}
END_TEST

START_TEST(every_type_crosses_the_broker_unchanged)
{
    char config[4096] = "models:\n";
    for (int dtype = IMUX_FLOAT32; dtype <= IMUX_INT2; dtype++)
        text_append(config, sizeof config, "  - {name: %s, path: plugins/echo.so, options: {dtype: %d}}\n",
                    imux_dtype_name((imux_dtype)dtype), dtype);
    broker_serve(config);
    ck_assert_int_eq(report_number("models"), 26);
    imux_client *client = client_connect();
    uint64_t seed = 2;
    for (imux_dtype dtype = IMUX_FLOAT32; dtype <= IMUX_INT2; dtype++) {
        uint8_t bytes[3 * 5 * 16];
        for (size_t i = 0; i < sizeof bytes; i++)
            bytes[i] = (uint8_t)test_random(&seed, dtype == IMUX_BOOL ? 2 : 256);
        /* An odd count leaves the last byte of a narrow type partly used. */
        if (dtype != IMUX_STRING)
            expect_output(infer(client, &REQUEST(dtype_name(dtype), INPUTS(TENSOR("x", dtype, bytes, 3, 5)))),
                          TENSOR("y", dtype, bytes, 3, 5));
    }
    expect_output(infer(client, &REQUEST("bool", INPUTS(TENSOR("x", IMUX_BOOL, "\0\1\2\377", 4)))),
                  TENSOR("y", IMUX_BOOL, "\0\1\1\1", 4));
    imux_close(client);
}
END_TEST

static imux_tensor strings(const char *name, const char *bytes, size_t size, int64_t count)
{
    imux_tensor tensor = TENSOR(name, IMUX_STRING, bytes, count);
    tensor.size = size;
    return tensor;
}

START_TEST(strings_must_fill_their_bytes_exactly)
{
    static const char bytes[] = "\2\0\0\0a\0"
                                "\0\0\0\0"
                                "\1\0\0\0z";
    broker_serve("models: [{path: plugins/echo.so, options: {dtype: 8}}]");
    imux_client *client = client_connect();
    expect_output(infer(client, &REQUEST("echo", INPUTS(strings("x", bytes, 15, 3)))),
                  strings("y", bytes, 15, 3));
    assert_infer_fails(client, &REQUEST("echo", INPUTS(strings("x", bytes, 14, 3))), IMUX_INVALID_ARGUMENT,
                       LIST("'x'", "hold 2 strings", "exactly 3"));
    assert_infer_fails(client, &REQUEST("echo", INPUTS(strings("x", bytes, 15, 2))), IMUX_INVALID_ARGUMENT,
                       LIST("'x'", "5 bytes more"));
    assert_infer_fails(client, &REQUEST("echo", INPUTS(strings("x", bytes, 15, 1000))), IMUX_INVALID_ARGUMENT,
                       LIST("'x'", "at least 4000"));
    imux_close(client);
}
END_TEST

START_TEST(a_private_copy_that_does_not_fit_its_staging_fails_alone)
{
    broker_serve("models: [{path: plugins/echo.so, host_staging: 64KiB, options: {dtype: 7}}]");
    imux_client *client = client_connect();
    static int64_t values[10000];
    assert_infer_fails(client, &REQUEST("echo", INPUTS(TENSOR("x", IMUX_INT64, values, 10000))),
                       IMUX_OUT_OF_MEMORY, LIST("'x'", "80000", "host_staging"));
    assert_infer_fails(client, &REQUEST("echo", INPUTS(TENSOR("x", IMUX_INT64, values, 5000))),
                       IMUX_OUT_OF_MEMORY, LIST("'y'", "40000", "host_staging"));
    expect_output(infer(client, &REQUEST("echo", INPUTS(TENSOR("x", IMUX_INT64, values, 4000)))),
                  TENSOR("y", IMUX_INT64, values, 4000));
    imux_close(client);
}
END_TEST

START_TEST(an_interrupt_reaches_only_the_run_that_it_was_meant_for)
{
    broker_serve("{workers: 4, models: [{path: plugins/scripted.so, instances: 2}]}");
    imux_client *leaving = client_connect(), *staying = client_connect();
    submit(leaving, SCRIPTED(.gate = 1));
    gate_await(1);
    submit(staying, SCRIPTED(.value = 2, .gate = 2));
    submit(staying, SCRIPTED(.value = 3, .gate = 3));
    gate_await(2);
    imux_close(leaving);
    gate_await(3);
    ck_assert(gate_was_interrupted(1));
    for (int64_t gate = 2; gate <= 3; gate++) {
        gate_open(gate);
        expect_value(next_result(staying), gate);
    }
    imux_close(staying);
}
END_TEST

/* The demo's network: 64 pixels in, 10 scores out. */
static void assert_dense_agrees_with_onnx(const char *device, imux_memory memory)
{
    broker_serve("models:\n"
                 "  - {name: dense, path: share/infermux/demo/digits.dense, plugin: lib/infermux/dense.so, "
                 "device_staging: 1MiB}\n"
                 "  - {name: onnx, path: share/infermux/demo/digits.onnx}\n"
                 "classes: [" TWO_ARENAS "]");
    ck_assert(report_says("models.dense.device", device));
    imux_client *client = client_connect();
    float pixels[3][64], scores[3][10];
    uint64_t seed = 3;
    for (size_t i = 0; i < sizeof pixels / sizeof(float); i++)
        pixels[i / 64][i % 64] = (float)test_random(&seed, 17);
    imux_tensor x = copy_into(client, memory, TENSOR("x", IMUX_FLOAT32, pixels, 3, 64)),
                y = TENSOR("y", IMUX_FLOAT32, scores, 3, 10);
    imux_result *dense = infer(client, &REQUEST("dense", INPUTS(x), .output_memory = memory));
    imux_result *onnx = infer(client, &REQUEST("onnx", INPUTS(x)));
    imux_error error;
    assert_ok(imux_copy(client, &y, &dense->outputs[0], &error));
    for (size_t i = 0; i < sizeof scores / sizeof(float); i++)
        ck_assert_float_eq_tol(scores[i / 10][i % 10], ((float *)onnx->outputs[0].data)[i], 1e-3F);
    imux_result_release(dense);
    imux_result_release(onnx);
    imux_release(x.buffer);
    imux_close(client);
}

START_TEST(the_example_plugin_agrees_with_onnx_runtime_on_the_cpu)
{
    assert_dense_agrees_with_onnx("cpu", IMUX_HOST);
}
END_TEST

START_TEST(the_example_plugin_agrees_with_onnx_runtime_on_the_gpu)
{
    use_gpu();
    assert_dense_agrees_with_onnx("cuda", IMUX_DEVICE);
}
END_TEST

START_TEST(a_table_from_another_releases_header_loads)
{
    setenv("ECHO_DEFECT", _i ? "newer_table" : "older_table", 1);
    imux_client *client = serve("plugins/echo.so");
    expect_output(infer(client, &REQUEST("echo", INPUTS(FLOATS("x", 1, 2)))), FLOATS("y", 1, 2));
    imux_close(client);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite("plugin", &tests);
    tcase_add_test(tests, models_are_loaded_warmed_up_and_torn_down_in_order);
    tcase_add_loop_test(tests, a_failed_start_undoes_what_was_done, 0, 3);
    tcase_add_test(tests, a_defective_plugin_is_refused);
    tcase_add_test(tests, a_misbehaving_run_fails_one_request);
    tcase_add_test(tests, every_type_crosses_the_broker_unchanged);
    tcase_add_test(tests, strings_must_fill_their_bytes_exactly);
    tcase_add_test(tests, a_private_copy_that_does_not_fit_its_staging_fails_alone);
    tcase_add_test(tests, an_interrupt_reaches_only_the_run_that_it_was_meant_for);
    tcase_add_test(tests, the_example_plugin_agrees_with_onnx_runtime_on_the_cpu);
    tcase_add_test(tests, the_example_plugin_agrees_with_onnx_runtime_on_the_gpu);
    tcase_add_loop_test(tests, a_table_from_another_releases_header_loads, 0, 2);
    return suite;
}
