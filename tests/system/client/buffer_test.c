/* Who owns host memory, and for how long. */
#include "tests/fixtures/support/system.h"

#define SMALL_ARENAS "{name: small, host_arena: {input: 64KiB, output: 64KiB}}"

/* More than half of such an arena's part. */
enum { BIG = 10000 };

static float values[BIG];

static imux_tensor filled(imux_client *client, int64_t count, float value)
{
    imux_tensor x = alloc_like(client, TENSOR("x", IMUX_FLOAT32, NULL, count), IMUX_HOST);
    for (int64_t i = 0; i < count; i++)
        ((float *)x.data)[i] = value;
    return x;
}

START_TEST(floats_allocated_in_place_are_never_copied)
{
    imux_client *client = serve_scripted("");
    imux_tensor x = filled(client, 2, 1);
    ck_assert(x.buffer && x.size == 8 && (uintptr_t)x.data % 16 == 0);
    submit(client, &REQUEST("scripted", INPUTS(DIRECTIVES(.gate = 1), x)));
    gate_await(1);
    ((float *)x.data)[1] = 2;
    gate_open(1);
    expect_output(next_result(client), FLOATS("y", 1, 2));
    imux_release(x.buffer);
    imux_close(client);
}
END_TEST

/* An index that changed in mid-run could crash a runtime. */
START_TEST(integers_are_copied_before_the_model_sees_them)
{
    imux_client *client = serve_scripted("");
    imux_tensor directives = alloc_like(client, DIRECTIVES(0), IMUX_HOST);
    *(struct directives *)directives.data = (struct directives){.value = 1, .gate = 1};
    submit(client, &REQUEST("scripted", INPUTS(directives)));
    gate_await(1);
    ((struct directives *)directives.data)->value = 2;
    gate_open(1);
    expect_value(next_result(client), 1);
    imux_release(directives.buffer);
    imux_close(client);
}
END_TEST

START_TEST(ordinary_memory_is_free_once_the_call_returns)
{
    imux_client *client = serve_scripted("");
    char unaligned[1 + 2 * sizeof(float)], name[] = "x", model[] = "scripted", output[] = "y";
    memcpy(unaligned + 1, (float[]){1, 2}, sizeof unaligned - 1);
    submit(client,
           &REQUEST(model, INPUTS(DIRECTIVES(.gate = 1), TENSOR(name, IMUX_FLOAT32, unaligned + 1, 2)),
                    OUTPUTS(output)));
    memset(unaligned, 0xff, sizeof unaligned);
    name[0] = model[0] = output[0] = '?';
    gate_open(1);
    expect_output(next_result(client), FLOATS("y", 1, 2));
    imux_close(client);
}
END_TEST

START_TEST(an_input_released_right_after_submitting_is_not_reused)
{
    imux_client *client = serve_scripted("");
    for (int i = 0; i < 20; i++) {
        imux_tensor x = filled(client, 2, (float)i);
        submit(client, &REQUEST("scripted", INPUTS(DIRECTIVES(.gate = 1), x)));
        imux_release(x.buffer);
        imux_release(filled(client, 2, -1).buffer);
    }
    gate_open(1);
    for (int i = 0; i < 20; i++)
        expect_output(next_result(client), FLOATS("y", (float)i, (float)i));
    imux_close(client);
}
END_TEST

START_TEST(an_output_released_right_after_submitting_it_is_not_reused)
{
    imux_client *client = serve_scripted("");
    imux_result *first = infer(client, &REQUEST("scripted", INPUTS(DIRECTIVES(0), FLOATS("x", 1, 2))));
    imux_tensor x = *imux_output(first, "y");
    x.name = "x";
    submit(client, &REQUEST("scripted", INPUTS(DIRECTIVES(.gate = 1), x)));
    imux_result_release(first);
    for (int i = 0; i < 5; i++)
        expect_output(infer(client, &REQUEST("scripted", INPUTS(DIRECTIVES(0), FLOATS("x", 8, 9)))),
                      FLOATS("y", 8, 9));
    gate_open(1);
    expect_output(next_result(client), FLOATS("y", 1, 2));
    imux_close(client);
}
END_TEST

START_TEST(any_part_of_a_buffer_is_an_input)
{
    imux_client *client = serve_scripted("");
    imux_tensor whole = filled(client, 8, 0);
    memcpy(whole.data, (float[]){0, 1, 2, 3, 4, 5, 6, 7}, whole.size);
    for (int first = 0; first < 7; first++) {
        imux_tensor part = TENSOR("x", IMUX_FLOAT32, (float *)whole.data + first, 2);
        part.buffer = whole.buffer;
        expect_output(infer(client, &REQUEST("scripted", INPUTS(DIRECTIVES(0), part))),
                      FLOATS("y", (float)first, (float)first + 1));
    }
    imux_release(whole.buffer);
    imux_close(client);
}
END_TEST

START_TEST(the_buffer_of_another_client_is_an_input)
{
    imux_client *owner = serve_scripted(""), *other = client_connect();
    imux_tensor x = filled(owner, 2, 3);
    expect_output(infer(other, &REQUEST("scripted", INPUTS(DIRECTIVES(0), x))), FLOATS("y", 3, 3));
    imux_release(x.buffer);
    imux_close(owner);
    imux_close(other);
}
END_TEST

START_TEST(results_and_buffers_outlive_their_client_and_the_broker)
{
    imux_client *client = serve_scripted("");
    imux_tensor x = filled(client, 2, 3);
    imux_result *result = infer(client, &REQUEST("scripted", INPUTS(DIRECTIVES(.value = 7), x)));
    submit(client, &REQUEST("nothing"));
    imux_result *failure = next_result(client);
    submit(client, SCRIPTED(.gate = 1));
    imux_close(client);
    broker_stop();
    assert_output(result, FLOATS("y", 3, 3));
    expect_value(result, 7);
    expect_failure(failure, IMUX_NOT_FOUND, LIST("nothing"));
    ck_assert_float_eq(((float *)x.data)[1], 3);
    imux_release(x.buffer);
}
END_TEST

START_TEST(a_retained_output_outlives_its_result)
{
    imux_client *client = serve_scripted(SMALL_ARENAS);
    imux_result *result = infer(client, SCRIPTED(.filler_size = 40000));
    imux_tensor kept = *imux_output(result, "filler");
    imux_retain(kept.buffer);
    imux_result_release(result);
    assert_infer_fails(client, SCRIPTED(.filler_size = 40000), IMUX_OUT_OF_MEMORY, LIST("'filler'"));
    expect_output(
        infer(client, &REQUEST("scripted", INPUTS(DIRECTIVES(0), TENSOR("x", IMUX_FLOAT32, values, 1000)))),
        TENSOR("y", IMUX_FLOAT32, values, 1000));
    for (size_t i = 0; i < kept.size; i++)
        require(((uint8_t *)kept.data)[i] == filler_byte(i));
    imux_release(kept.buffer);
    expect_value(infer(client, SCRIPTED(.filler_size = 40000)), 0);
    imux_close(client);
}
END_TEST

START_TEST(a_client_may_hold_more_results_than_its_window_and_release_them_at_once)
{
    imux_client *client = serve_scripted("{name: narrow, window: 2}");
    static imux_result *held[5000];
    for (size_t i = 0; i < COUNT_OF(held); i++)
        held[i] = infer(client, SCRIPTED(.value = i, .filler_size = 1));
    for (size_t i = 0; i < COUNT_OF(held); i++)
        expect_value(held[i], i);
    assert_scripted_answers(client);
    ck_assert_int_le(report_number("clients.0.host_output_bytes"), KIB);
    imux_close(client);
}
END_TEST

START_TEST(a_full_input_arena_refuses_at_once_until_a_release)
{
    imux_client *client = serve_scripted(SMALL_ARENAS);
    imux_tensor first = filled(client, BIG, 0), second = TENSOR("x", IMUX_FLOAT32, NULL, BIG);
    imux_error error;
    assert_fails(imux_alloc(client, &second, &error), IMUX_OUT_OF_MEMORY, "40000");
    /* No result would make room, so waiting is no remedy. */
    submit(client, &REQUEST("scripted", INPUTS(DIRECTIVES(0), TENSOR("x", IMUX_FLOAT32, values, BIG))));
    expect_failure(next_result(client), IMUX_OUT_OF_MEMORY, LIST("'x'", "40000"));
    imux_release(first.buffer);
    assert_ok(imux_alloc(client, &second, &error));
    imux_release(second.buffer);
    imux_close(client);
}
END_TEST

START_TEST(an_input_arena_full_of_earlier_requests_says_would_block)
{
    imux_client *client = serve_scripted(SMALL_ARENAS);
    const imux_request *request = &REQUEST(
        "scripted", INPUTS(DIRECTIVES(.value = 1, .gate = 1), TENSOR("x", IMUX_FLOAT32, values, BIG)));
    submit(client, request);
    imux_error error;
    assert_fails(imux_submit(client, request, NULL, &error), IMUX_WOULD_BLOCK, "arena");
    gate_open(1);
    expect_value(next_result(client), 1);
    submit(client, request);
    expect_value(next_result(client), 1);
    assert_no_result(client);
    imux_close(client);
}
END_TEST

START_TEST(failures_leak_no_room)
{
    imux_client *client = serve_scripted(SMALL_ARENAS);
    imux_tensor x = TENSOR("x", IMUX_FLOAT32, values, BIG);
    for (int i = 0; i < 3; i++) {
        assert_infer_fails(client, &REQUEST("scripted", INPUTS(DIRECTIVES(.fault = FAULT_REFUSE_LATE), x)),
                           IMUX_EXECUTION_FAILED, LIST("refused"));
        assert_infer_fails(client, &REQUEST("scripted", INPUTS(DIRECTIVES(.filler_size = 40000), x)),
                           IMUX_OUT_OF_MEMORY, LIST("'filler'"));
        assert_infer_fails(client, &REQUEST("scripted", INPUTS(x, FLOATS(NULL, 1))), IMUX_INVALID_ARGUMENT,
                           LIST("name"));
        assert_infer_fails(client, &REQUEST("nothing", INPUTS(x)), IMUX_NOT_FOUND, LIST("nothing"));
    }
    ck_assert_int_eq(report_number("clients.0.host_output_bytes"), 0);
    expect_value(infer(client, &REQUEST("scripted", INPUTS(DIRECTIVES(.fault = FAULT_CHANGE_MIND), x))), 0);
    imux_close(client);
}
END_TEST

START_TEST(a_tensor_of_256_mib_needs_no_config)
{
    imux_client *client = serve("plugins/echo.so");
    imux_tensor x = alloc_like(client, TENSOR("x", IMUX_FLOAT32, NULL, 64 * MIB), IMUX_HOST);
    for (size_t i = 0; i < 64 * MIB; i += MIB - 1)
        ((float *)x.data)[i] = (float)(i % 1000 + 1);
    imux_result *result = infer(client, &REQUEST("echo", INPUTS(x)));
    ck_assert_uint_eq(result->outputs[0].size, 256 * MIB);
    for (size_t i = 0; i < 64 * MIB; i += MIB - 1)
        require(((float *)result->outputs[0].data)[i] == ((float *)x.data)[i]);
    imux_result_release(result);
    imux_release(x.buffer);
    imux_close(client);
}
END_TEST

START_TEST(an_empty_tensor_can_be_allocated_and_copies_check_their_sizes)
{
    imux_client *client = serve_scripted("");
    imux_tensor empty = filled(client, 0, 0), pair = filled(client, 2, 0), source = FLOATS("x", 1, 2);
    expect_output(infer(client, &REQUEST("scripted", INPUTS(DIRECTIVES(0), empty))),
                  TENSOR("y", IMUX_FLOAT32, NULL, 0));
    imux_error error;
    assert_fails(imux_copy(client, &empty, &source, &error), IMUX_INVALID_ARGUMENT, "8");
    assert_ok(imux_copy(client, &pair, &source, &error));
    ck_assert_mem_eq(pair.data, source.data, source.size);
    imux_release(empty.buffer);
    imux_release(pair.buffer);
    imux_close(client);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite("buffer", &tests);
    tcase_add_test(tests, floats_allocated_in_place_are_never_copied);
    tcase_add_test(tests, integers_are_copied_before_the_model_sees_them);
    tcase_add_test(tests, ordinary_memory_is_free_once_the_call_returns);
    tcase_add_test(tests, an_input_released_right_after_submitting_is_not_reused);
    tcase_add_test(tests, an_output_released_right_after_submitting_it_is_not_reused);
    tcase_add_test(tests, any_part_of_a_buffer_is_an_input);
    tcase_add_test(tests, the_buffer_of_another_client_is_an_input);
    tcase_add_test(tests, results_and_buffers_outlive_their_client_and_the_broker);
    tcase_add_test(tests, a_retained_output_outlives_its_result);
    tcase_add_test(tests, a_client_may_hold_more_results_than_its_window_and_release_them_at_once);
    tcase_add_test(tests, a_full_input_arena_refuses_at_once_until_a_release);
    tcase_add_test(tests, an_input_arena_full_of_earlier_requests_says_would_block);
    tcase_add_test(tests, failures_leak_no_room);
    tcase_add_test(tests, a_tensor_of_256_mib_needs_no_config);
    tcase_add_test(tests, an_empty_tensor_can_be_allocated_and_copies_check_their_sizes);
    return suite;
}
