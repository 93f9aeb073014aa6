/* A bad request fails alone, in its place in the order, with a message that says what was expected. */
#include "tests/fixtures/support/system.h"

/* Puts `bad` between a request that is still running and one that is not. */
static void assert_fails_in_place(const imux_request *bad, imux_status status, const char *const *words)
{
    static int64_t gate;
    gate++;
    imux_client *client = client_connect();
    submit(client, SCRIPTED(.value = 1, .gate = gate));
    gate_await(gate);
    imux_request marked = *bad;
    marked.user = &marked;
    submit(client, &marked);
    submit(client, SCRIPTED(.value = 3));
    assert_infer_fails(client, bad, status, words);
    assert_no_result(client);
    gate_open(gate);

    expect_value(next_result(client), 1);
    imux_result *failure = next_result(client);
    ck_assert_ptr_eq(failure->user, &marked);
    expect_failure(failure, status, words);
    expect_value(next_result(client), 3);
    assert_no_result(client);
    imux_close(client);
}

static void start(void)
{
    broker_serve(
        "workers: 4\n"
        "models: [{path: plugins/scripted.so}, {path: models/affine.onnx}, {path: models/arithmetic.onnx}]\n"
        "classes: [{name: small, host_arena: {input: 64KiB, output: 64KiB}}]");
}

static float zeros[32 * KIB];

static imux_tensor good_x(void)
{
    return TENSOR("x", IMUX_FLOAT32, zeros, 1, 4);
}

static void assert_x_is_invalid(imux_tensor x, const char *const *words)
{
    assert_fails_in_place(&REQUEST("affine", INPUTS(x)), IMUX_INVALID_ARGUMENT, words);
}

START_TEST(an_unknown_model)
{
    start();
    assert_fails_in_place(&REQUEST("afine", INPUTS(good_x())), IMUX_NOT_FOUND,
                          LIST("'afine'", "affine", "scripted"));
    assert_fails_in_place(&REQUEST("", INPUTS(good_x())), IMUX_NOT_FOUND, LIST("model"));
    assert_fails_in_place(&REQUEST(NULL, INPUTS(good_x())), IMUX_INVALID_ARGUMENT, LIST("model"));
}
END_TEST

START_TEST(an_unknown_tensor)
{
    start();
    assert_fails_in_place(&REQUEST("arithmetic", INPUTS(FLOATS("a", 1), FLOATS("c", 1))), IMUX_NOT_FOUND,
                          LIST("input", "'c'", "'a', 'b'"));
    assert_fails_in_place(
        &REQUEST("arithmetic", INPUTS(FLOATS("a", 1), FLOATS("b", 1)), OUTPUTS("sum", "total")),
        IMUX_NOT_FOUND, LIST("output", "'total'", "'sum', 'difference', 'product'"));
}
END_TEST

START_TEST(a_missing_or_repeated_tensor)
{
    start();
    assert_fails_in_place(&REQUEST("arithmetic", INPUTS(FLOATS("a", 1))), IMUX_INVALID_ARGUMENT,
                          LIST("'b'", "missing"));
    assert_fails_in_place(&REQUEST("arithmetic", INPUTS(FLOATS("a", 1), FLOATS("a", 1))),
                          IMUX_INVALID_ARGUMENT, LIST("'a'", "twice"));
    assert_fails_in_place(&REQUEST("affine", INPUTS(good_x()), OUTPUTS("y", "y")), IMUX_INVALID_ARGUMENT,
                          LIST("'y'", "twice"));
}
END_TEST

START_TEST(a_wrong_type)
{
    start();
    assert_x_is_invalid(TENSOR("x", IMUX_INT32, zeros, 1, 4), LIST("'x'", "int32", "expected float32"));
    imux_tensor unknown = good_x();
    unknown.dtype = (imux_dtype)257;
    assert_x_is_invalid(unknown, LIST("'x'", "dtype 257"));
}
END_TEST

START_TEST(a_wrong_rank)
{
    start();
    assert_x_is_invalid(TENSOR("x", IMUX_FLOAT32, zeros, 4), LIST("'x'", "rank 1", "expected rank 2"));
    imux_tensor deep = good_x();
    deep.rank = IMUX_MAX_RANK + 1;
    assert_x_is_invalid(deep, LIST("'x'", "rank 17", "16"));
}
END_TEST

START_TEST(a_wrong_shape)
{
    start();
    assert_x_is_invalid(TENSOR("x", IMUX_FLOAT32, zeros, 1, 5), LIST("'x'", "[1, 5]", "expected [batch, 4]"));
    imux_tensor x = good_x();
    x.shape[0] = -1;
    assert_x_is_invalid(x, LIST("'x'", "[-1, 4]", "negative"));
    x.shape[0] = INT64_MAX / 2;
    assert_x_is_invalid(x, LIST("'x'", "too large"));
}
END_TEST

START_TEST(a_wrong_size)
{
    start();
    imux_tensor x = good_x();
    x.size = 12;
    assert_x_is_invalid(x, LIST("'x'", "12", "16"));
    x.size = 20;
    assert_x_is_invalid(x, LIST("'x'", "20", "16"));
}
END_TEST

START_TEST(a_field_left_null_or_out_of_range)
{
    start();
    assert_x_is_invalid(TENSOR("x", IMUX_FLOAT32, NULL, 1, 4), LIST("'x'", "data"));
    assert_x_is_invalid(TENSOR(NULL, IMUX_FLOAT32, zeros, 1, 4), LIST("name"));
    imux_tensor x = good_x();
    x.memory = (imux_memory)7;
    assert_x_is_invalid(x, LIST("'x'", "memory"));
    assert_fails_in_place(&REQUEST("affine", INPUTS(good_x()), .output_memory = (imux_memory)7),
                          IMUX_INVALID_ARGUMENT, LIST("memory"));
    assert_fails_in_place(&REQUEST("affine", INPUTS(good_x()), .allocator = &(imux_allocator){0}),
                          IMUX_INVALID_ARGUMENT, LIST("allocat"));
}
END_TEST

START_TEST(names_and_counts_beyond_the_limits)
{
    start();
    static char long_name[100000];
    memset(long_name, 'n', sizeof long_name - 1);
    assert_fails_in_place(&REQUEST(long_name, INPUTS(good_x())), IMUX_INVALID_ARGUMENT, LIST("255"));
    assert_x_is_invalid(TENSOR(long_name, IMUX_FLOAT32, zeros, 1, 4), LIST("255"));
    static imux_tensor many[IMUX_MAX_INPUTS + 1];
    for (size_t i = 0; i < COUNT_OF(many); i++)
        many[i] = TENSOR("x", IMUX_FLOAT32, NULL, 0, 4);
    assert_fails_in_place(&REQUEST("affine", .inputs = many, .input_count = COUNT_OF(many)),
                          IMUX_INVALID_ARGUMENT, LIST("4097", "4096"));
}
END_TEST

START_TEST(a_name_that_is_not_text_is_escaped)
{
    start();
    assert_fails_in_place(&REQUEST("a\n\033[2J\xff", INPUTS(good_x())), IMUX_NOT_FOUND,
                          LIST("a\\x0a\\x1b[2J\\xff"));
}
END_TEST

START_TEST(an_input_larger_than_the_arena)
{
    start();
    assert_fails_in_place(&REQUEST("affine", INPUTS(TENSOR("x", IMUX_FLOAT32, zeros, 8 * KIB, 4))),
                          IMUX_OUT_OF_MEMORY, LIST("'x'", "131072", "65536"));
}
END_TEST

START_TEST(an_output_larger_than_the_arena)
{
    start();
    assert_fails_in_place(SCRIPTED(.filler_size = 100000), IMUX_OUT_OF_MEMORY,
                          LIST("'filler'", "100000", "65536"));
}
END_TEST

START_TEST(inputs_that_the_model_refuses)
{
    start();
    assert_fails_in_place(SCRIPTED(.value = 2, .fault = FAULT_REFUSE), IMUX_EXECUTION_FAILED,
                          LIST("scripted", "refused 2."));
    assert_fails_in_place(&REQUEST("arithmetic", INPUTS(FLOATS("a", 1, 2), FLOATS("b", 1, 2, 3))),
                          IMUX_EXECUTION_FAILED, LIST("arithmetic", "2 by 3"));
}
END_TEST

START_TEST(a_tensor_that_reaches_beyond_its_buffer)
{
    start();
    imux_client *client = client_connect();
    imux_tensor x = alloc_like(client, good_x(), IMUX_HOST);
    x.shape[0] = 1000;
    x.size *= 1000;
    assert_infer_fails(client, &REQUEST("affine", INPUTS(x)), IMUX_INVALID_ARGUMENT, LIST("'x'", "buffer"));
    imux_release(x.buffer);
    assert_scripted_answers(client);
    imux_close(client);
}
END_TEST

START_TEST(the_error_may_be_null)
{
    start();
    imux_client *client;
    imux_result *result;
    ck_assert_int_eq(imux_connect(NULL, 0, &client, NULL), IMUX_OK);
    ck_assert_int_eq(imux_infer(client, &REQUEST("nothing"), WAIT_LIMIT_MS, &result, NULL), IMUX_NOT_FOUND);
    ck_assert_int_eq(imux_infer(client, &REQUEST(NULL), WAIT_LIMIT_MS, &result, NULL), IMUX_INVALID_ARGUMENT);
    ck_assert_int_eq(imux_alloc(client, &(imux_tensor){0}, NULL), IMUX_INVALID_ARGUMENT);
    ck_assert_int_eq(imux_describe(client, "nothing", WAIT_LIMIT_MS, &(imux_signature *){0}, NULL),
                     IMUX_NOT_FOUND);
    ck_assert_int_eq(imux_wait(client, 0, &result, NULL), IMUX_TIMEOUT);
    ck_assert_int_eq(imux_admin("absent", "status", 0, &(char *){0}, NULL), IMUX_UNAVAILABLE);
    imux_close(client);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite_in_every_lane("bad_request", &tests);
    tcase_add_test(tests, an_unknown_model);
    tcase_add_test(tests, an_unknown_tensor);
    tcase_add_test(tests, a_missing_or_repeated_tensor);
    tcase_add_test(tests, a_wrong_type);
    tcase_add_test(tests, a_wrong_rank);
    tcase_add_test(tests, a_wrong_shape);
    tcase_add_test(tests, a_wrong_size);
    tcase_add_test(tests, a_field_left_null_or_out_of_range);
    tcase_add_test(tests, names_and_counts_beyond_the_limits);
    tcase_add_test(tests, a_name_that_is_not_text_is_escaped);
    tcase_add_test(tests, an_input_larger_than_the_arena);
    tcase_add_test(tests, an_output_larger_than_the_arena);
    tcase_add_test(tests, inputs_that_the_model_refuses);
    tcase_add_test(tests, a_tensor_that_reaches_beyond_its_buffer);
    tcase_add_test(tests, the_error_may_be_null);
    return suite;
}
