/* Tensors of every kind, through the real ONNX Runtime. */
#include <stdlib.h>

#include <stdio.h>

#include "shared/util/tensor.h"
#include "tests/fixtures/support/system.h"

START_TEST(a_model_is_served_with_no_config_under_its_stem)
{
    imux_client *client = serve("models/affine.onnx");
    float x[] = {0, 1, 2, 3, -1, -2, 0.5F, 100}, y[] = {1, 3, 5, 7, -1, -3, 2, 201};
    for (int64_t rows = 2; rows >= 0; rows--)
        expect_output(infer(client, &REQUEST("affine", INPUTS(TENSOR("x", IMUX_FLOAT32, x, rows, 4)))),
                      TENSOR("y", IMUX_FLOAT32, y, rows, 4));
    expect_output(infer(client, &REQUEST("affine", INPUTS(TENSOR("x", IMUX_FLOAT32, NULL, 0, 4)))),
                  TENSOR("y", IMUX_FLOAT32, NULL, 0, 4));
    imux_close(client);
}
END_TEST

START_TEST(models_are_listed_and_described)
{
    broker_start(LIST("first=models/affine.onnx", "models/any_rank.onnx"));
    imux_client *client = client_connect();
    imux_error error;
    const char **names;
    assert_ok(imux_models(client, WAIT_LIMIT_MS, &names, &error));
    ck_assert_str_eq(names[0], "any_rank");
    ck_assert_str_eq(names[1], "first");
    ck_assert_ptr_null(names[2]);
    imux_free(names);

    imux_signature *affine, *any_rank;
    assert_ok(imux_describe(client, "first", WAIT_LIMIT_MS, &affine, &error));
    assert_ok(imux_describe(client, "any_rank", WAIT_LIMIT_MS, &any_rank, &error));
    assert_fails(imux_describe(client, "third", WAIT_LIMIT_MS, &(imux_signature *){0}, &error),
                 IMUX_NOT_FOUND, "third");
    imux_close(client);
    ck_assert(affine->input_count == 1 && affine->output_count == 1 && affine->memory == IMUX_HOST);
    ck_assert_str_eq(affine->inputs[0].name, "x");
    ck_assert_str_eq(affine->outputs[0].name, "y");
    ck_assert(affine->inputs[0].dtype == IMUX_FLOAT32 && !affine->inputs[0].optional);
    struct shape_text shape = tensor_spec_shape_text(&affine->inputs[0]);
    ck_assert_str_eq(shape.text, "[batch, 4]");
    ck_assert_int_eq(any_rank->inputs[0].rank, IMUX_ANY);
    imux_free(affine);
    imux_free(any_rank);
}
END_TEST

/* ONNX Runtime 1.24 has no CPU kernel for the other four. They cross the broker in plugin_test.c. */
static const imux_dtype runnable_types[] = {
    IMUX_FLOAT32,     IMUX_UINT8,           IMUX_INT8,     IMUX_UINT16,        IMUX_INT16,
    IMUX_INT32,       IMUX_INT64,           IMUX_BOOL,     IMUX_FLOAT16,       IMUX_FLOAT64,
    IMUX_UINT32,      IMUX_UINT64,          IMUX_BFLOAT16, IMUX_FLOAT8_E4M3FN, IMUX_FLOAT8_E4M3FNUZ,
    IMUX_FLOAT8_E5M2, IMUX_FLOAT8_E5M2FNUZ, IMUX_UINT4,    IMUX_INT4,          IMUX_UINT2,
    IMUX_INT2};

START_TEST(every_type_that_the_runtime_has_comes_back_unchanged)
{
    char paths[COUNT_OF(runnable_types)][64];
    const char *arguments[COUNT_OF(runnable_types) + 1] = {NULL};
    for (size_t i = 0; i < COUNT_OF(runnable_types); i++) {
        snprintf(paths[i], sizeof paths[i], "%s=models/type_%d.onnx", dtype_name(runnable_types[i]),
                 runnable_types[i]);
        arguments[i] = paths[i];
    }
    broker_start(arguments);
    imux_client *client = client_connect();
    uint64_t seed = 1;
    for (size_t i = 0; i < COUNT_OF(runnable_types); i++) {
        imux_dtype dtype = runnable_types[i];
        uint8_t bytes[12 * sizeof(double)];
        for (size_t j = 0; j < sizeof bytes; j++)
            bytes[j] = (uint8_t)test_random(&seed, dtype == IMUX_BOOL ? 2 : 256);
        expect_output(infer(client, &REQUEST(dtype_name(dtype), INPUTS(TENSOR("x", dtype, bytes, 12)))),
                      TENSOR("y", dtype, bytes, 12));
    }
    imux_close(client);
}
END_TEST

START_TEST(a_scalar_has_rank_zero_or_the_shape_that_it_is_given)
{
    imux_client *client = serve("models/scalar.onnx");
    expect_output(
        infer(client, &REQUEST("scalar", INPUTS(tensor_of("x", IMUX_FLOAT32, &(float){3}, 0, NULL)))),
        tensor_of("y", IMUX_FLOAT32, &(float){-3}, 0, NULL));
    expect_output(infer(client, &REQUEST("scalar", INPUTS(FLOATS("x", 3)))), FLOATS("y", -3));
    imux_close(client);
}
END_TEST

START_TEST(a_model_that_names_no_rank_takes_any)
{
    imux_client *client = serve("models/any_rank.onnx");
    const int64_t shape[IMUX_MAX_RANK] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2};
    for (uint32_t rank = 0; rank <= IMUX_MAX_RANK; rank++) {
        imux_tensor x = tensor_of("x", IMUX_FLOAT32, (float[]){1, 2}, rank, shape);
        expect_output(infer(client, &REQUEST("any_rank", INPUTS(x))),
                      tensor_of("y", IMUX_FLOAT32, (float[]){-1, -2}, rank, shape));
    }
    imux_close(client);
}
END_TEST

START_TEST(a_model_needs_no_inputs)
{
    imux_client *client = serve("models/no_inputs.onnx");
    expect_output(infer(client, &(imux_request){.model = "no_inputs"}), FLOATS("y", 3, 4));
    imux_close(client);
}
END_TEST

START_TEST(an_output_shape_may_depend_on_the_data)
{
    imux_client *client = serve("models/nonzero.onnx");
    expect_output(infer(client, &REQUEST("nonzero", INPUTS(FLOATS("x", 0, 5, 0, 7)))),
                  TENSOR("positions", IMUX_INT64, ((int64_t[]){1, 3}), 1, 2));
    expect_output(infer(client, &REQUEST("nonzero", INPUTS(FLOATS("x", 0, 0, 0, 0)))),
                  TENSOR("positions", IMUX_INT64, NULL, 1, 0));
    expect_output(infer(client, &REQUEST("nonzero", INPUTS(FLOATS("x", 1, 1, 0, 1)))),
                  TENSOR("positions", IMUX_INT64, ((int64_t[]){0, 1, 3}), 1, 3));
    imux_close(client);
}
END_TEST

START_TEST(outputs_of_any_size_need_no_hint_and_one_over_quota_fails_alone)
{
    broker_serve(
        "{models: [{path: models/sevens.onnx}], classes: [{name: all, host_arena: {output: 64MiB}}]}");
    imux_client *client = client_connect();
    const int64_t sizes[] = {0, 1, 70000000, 50000000, 2};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        submit(client, &REQUEST("sevens", INPUTS(TENSOR("size", IMUX_INT64, &sizes[i], 1))));
    static uint8_t sevens[50000000];
    memset(sevens, 7, sizeof sevens);
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        if (sizes[i] > (int64_t)sizeof sevens)
            expect_failure(next_result(client), IMUX_OUT_OF_MEMORY, LIST("'bytes'", "70000000"));
        else
            expect_output(next_result(client), TENSOR("bytes", IMUX_UINT8, sevens, sizes[i]));
    imux_close(client);
}
END_TEST

START_TEST(any_subset_of_outputs_comes_in_the_order_asked)
{
    imux_client *client = serve("models/arithmetic.onnx");
    const imux_tensor sum = FLOATS("sum", 7, 13), difference = FLOATS("difference", 3, 7),
                      product = FLOATS("product", 10, 30);
    const struct {
        size_t count, asked;
        const imux_tensor *outputs[3];
    } cases[] = {{3, 0, {&sum, &difference, &product}},
                 {1, 1, {&difference}},
                 {2, 2, {&product, &sum}},
                 {3, 3, {&product, &difference, &sum}}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *names[3];
        for (size_t j = 0; j < cases[i].count; j++)
            names[j] = cases[i].outputs[j]->name;
        imux_result *result =
            infer(client, &REQUEST("arithmetic", INPUTS(FLOATS("b", 2, 3), FLOATS("a", 5, 10)),
                                   .outputs = cases[i].asked ? names : NULL, .output_count = cases[i].asked));
        ck_assert_uint_eq(result->output_count, cases[i].count);
        for (size_t j = 0; j < cases[i].count; j++) {
            ck_assert_str_eq(result->outputs[j].name, names[j]);
            assert_output(result, *cases[i].outputs[j]);
        }
        ck_assert_ptr_null(imux_output(result, "quotient"));
        imux_result_release(result);
    }
    imux_close(client);
}
END_TEST

START_TEST(a_declared_output_shape_may_be_wrong)
{
    imux_client *client = serve("models/wrong_shape.onnx");
    for (int time = 0; time < 3; time++) {
        imux_result *result = infer(client, &REQUEST("wrong_shape", INPUTS(FLOATS("x", 1, 2))));
        assert_output(result, FLOATS("honest", -1, -2));
        expect_output(result, FLOATS("twice", 1, 2, 1, 2));
    }
    assert_mentions(broker_log(), LIST("output 'twice' does not have the shape that it declares"));
    imux_close(client);
}
END_TEST

START_TEST(an_output_may_be_an_input_of_the_graph)
{
    imux_client *client = serve("models/passthrough.onnx");
    imux_result *result = infer(client, &REQUEST("passthrough", INPUTS(FLOATS("x", 1, 2))));
    expect_output(infer(client, &REQUEST("passthrough", INPUTS(FLOATS("x", 8, 9)), OUTPUTS("x"))),
                  FLOATS("x", 8, 9));
    assert_output(result, FLOATS("x", 1, 2));
    expect_output(result, FLOATS("y", -1, -2));
    imux_close(client);
}
END_TEST

START_TEST(an_output_feeds_the_next_request)
{
    imux_client *client = serve("models/affine.onnx");
    imux_result *result =
        infer(client, &REQUEST("affine", INPUTS(TENSOR("x", IMUX_FLOAT32, ((float[]){0, 1, 2, -1}), 1, 4))));
    for (int step = 1; step < 10; step++) {
        imux_tensor x = result->outputs[0];
        x.name = "x";
        submit(client, &REQUEST("affine", INPUTS(x)));
        imux_result_release(result);
        result = next_result(client);
        ck_assert_uint_eq(result->output_count, 1);
    }
    expect_output(result, TENSOR("y", IMUX_FLOAT32, ((float[]){1023, 2047, 3071, -1}), 1, 4));
    imux_close(client);
}
END_TEST

START_TEST(a_failure_inside_the_runtime_ends_one_request)
{
    imux_client *client = serve("models/lookup.onnx");
    for (int64_t index = 3; index >= 2; index--)
        submit(client, &REQUEST("lookup", INPUTS(TENSOR("index", IMUX_INT64, &index, 1))));
    expect_failure(next_result(client), IMUX_EXECUTION_FAILED, LIST("lookup", "out of data bounds"));
    expect_output(next_result(client), FLOATS("y", 30));
    imux_close(client);
}
END_TEST

static imux_tensor count_of(const char *name, const int64_t *count)
{
    return tensor_of(name, IMUX_INT64, count, 0, NULL);
}

START_TEST(a_run_that_nobody_waits_for_is_stopped)
{
    broker_serve("models: [{path: models/counter.onnx, instances: 1}]");
    imux_client *leaving = client_connect(), *staying = client_connect();
    submit(leaving, &REQUEST("counter", INPUTS(count_of("limit", &(int64_t){INT64_MAX}))));
    eventually(report_number("models.0.running") == 1);
    imux_close(leaving);
    expect_output(infer(staying, &REQUEST("counter", INPUTS(count_of("limit", &(int64_t){5})))),
                  count_of("count", &(int64_t){5}));
    imux_close(staying);
}
END_TEST

START_TEST(outputs_stay_in_place_after_a_passing_failure)
{
    setenv("ORT_SHIM_FAIL", "first_run", 1);
    broker_start(LIST("--onnxruntime", "plugins/ort_shim.so", "models/affine.onnx"));
    imux_client *client = client_connect();
    for (int time = 0; time < 2; time++)
        expect_output(infer(client, &REQUEST("affine", INPUTS(TENSOR("x", IMUX_FLOAT32,
                                                                     ((float[]){0, 1, 2, 3}), 1, 4)))),
                      TENSOR("y", IMUX_FLOAT32, ((float[]){1, 3, 5, 7}), 1, 4));
    assert_mentions(broker_log(), LIST("output allocated\nort shim: a run with its output in place\n"));
    imux_close(client);
}
END_TEST

/* The product is a denormal. Whichever model is loaded first, and whichever thread runs it. */
START_TEST(only_the_model_that_asks_for_it_flushes_denormals)
{
#define FLUSHING                                                                                             \
    "{name: flushing, path: models/arithmetic.onnx, options: {threads: 1, "                                  \
    "session/session.set_denormal_as_zero: True}}"
#define EXACT "{name: exact, path: models/arithmetic.onnx, options: {threads: 1}}"
    broker_serve(_i ? "models: [" FLUSHING ", " EXACT "]" : "models: [" EXACT ", " FLUSHING "]");
    imux_client *client = client_connect();
    imux_tensor a = TENSOR("a", IMUX_FLOAT32, (float[]){0x1p-70F}, 1),
                b = TENSOR("b", IMUX_FLOAT32, (float[]){0x1p-70F}, 1);
    for (int i = 0; i < 20; i++) {
        imux_result *result = infer(client, &REQUEST(i % 2 ? "exact" : "flushing", INPUTS(a, b)));
        ck_assert(*(float *)imux_output(result, "product")->data == (i % 2 ? 0x1p-140F : 0));
        imux_result_release(result);
    }
    imux_close(client);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite("onnx", &tests);
    tcase_add_test(tests, a_model_is_served_with_no_config_under_its_stem);
    tcase_add_test(tests, models_are_listed_and_described);
    tcase_add_test(tests, every_type_that_the_runtime_has_comes_back_unchanged);
    tcase_add_test(tests, a_scalar_has_rank_zero_or_the_shape_that_it_is_given);
    tcase_add_test(tests, a_model_that_names_no_rank_takes_any);
    tcase_add_test(tests, a_model_needs_no_inputs);
    tcase_add_test(tests, an_output_shape_may_depend_on_the_data);
    tcase_add_test(tests, outputs_of_any_size_need_no_hint_and_one_over_quota_fails_alone);
    tcase_add_test(tests, any_subset_of_outputs_comes_in_the_order_asked);
    tcase_add_test(tests, a_declared_output_shape_may_be_wrong);
    tcase_add_test(tests, an_output_may_be_an_input_of_the_graph);
    tcase_add_test(tests, an_output_feeds_the_next_request);
    tcase_add_test(tests, a_failure_inside_the_runtime_ends_one_request);
    tcase_add_test(tests, a_run_that_nobody_waits_for_is_stopped);
    tcase_add_test(tests, outputs_stay_in_place_after_a_passing_failure);
    tcase_add_loop_test(tests, only_the_model_that_asks_for_it_flushes_denormals, 0, 2);
    return suite;
}
