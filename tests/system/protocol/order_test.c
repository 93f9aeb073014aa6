/* Exactly one result for each request, in submission order unless the client asks otherwise. */
#include "tests/fixtures/support/system.h"

static void await_succeeded(int64_t count)
{
    eventually(report_number("status.requests.succeeded") == count);
}

START_TEST(requests_that_finish_backwards_arrive_forwards)
{
    imux_client *client = serve_scripted("");
    enum { COUNT = 3 };
    for (int64_t i = 1; i <= COUNT; i++)
        submit(client, &REQUEST("scripted", INPUTS(DIRECTIVES(.value = i, .gate = i)), .user = (void *)i));
    for (int64_t i = 1; i <= COUNT; i++)
        gate_await(i);
    for (int64_t i = COUNT; i >= 1; i--) {
        assert_no_result(client);
        gate_open(i);
        await_succeeded(COUNT + 1 - i);
    }
    for (int64_t i = 1; i <= COUNT; i++) {
        imux_result *result = next_result(client);
        ck_assert_ptr_eq(result->user, (void *)i);
        expect_value(result, i);
    }
    assert_no_result(client);
    imux_close(client);
}
END_TEST

START_TEST(the_order_holds_across_models)
{
    broker_start(LIST("plugins/scripted.so", "models/no_inputs.onnx"));
    imux_client *client = client_connect();
    submit(client, SCRIPTED(.value = 1, .gate = 1));
    submit(client, &REQUEST("no_inputs"));
    await_succeeded(1);
    assert_no_result(client);
    gate_open(1);
    expect_value(next_result(client), 1);
    expect_output(next_result(client), FLOATS("y", 3, 4));
    imux_close(client);
}
END_TEST

START_TEST(an_unordered_request_overtakes_and_holds_nothing_up)
{
    imux_client *client = serve_scripted("");
    submit(client, &REQUEST("scripted", INPUTS(DIRECTIVES(.value = 1, .gate = 1)), .unordered = true));
    submit(client, SCRIPTED(.value = 2, .gate = 2));
    submit(client, SCRIPTED(.value = 3));
    submit(client, &REQUEST("scripted", INPUTS(DIRECTIVES(.value = 4)), .unordered = true));
    expect_value(next_result(client), 4);
    submit(client, &REQUEST("nothing", .unordered = true));
    expect_failure(next_result(client), IMUX_NOT_FOUND, LIST("nothing"));
    gate_open(2);
    expect_value(next_result(client), 2);
    expect_value(next_result(client), 3);
    gate_open(1);
    expect_value(next_result(client), 1);
    imux_close(client);
}
END_TEST

START_TEST(a_blocking_call_does_not_queue_behind_a_submission)
{
    imux_client *client = serve_scripted("{name: narrow, window: 4}");
    submit(client, SCRIPTED(.value = 1, .gate = 1));
    submit(client, SCRIPTED(.value = 2));
    for (int64_t i = 100; i < 120; i++)
        expect_value(infer(client, SCRIPTED(.value = i)), i);
    gate_open(1);
    expect_value(next_result(client), 1);
    expect_value(next_result(client), 2);
    imux_close(client);
}
END_TEST

START_TEST(no_client_waits_on_the_order_of_another)
{
    imux_client *stuck = serve_scripted(""), *other = client_connect();
    submit(stuck, SCRIPTED(.value = 1, .gate = 1));
    gate_await(1);
    submit(other, SCRIPTED(.value = 2));
    expect_value(next_result(other), 2);
    gate_open(1);
    expect_value(next_result(stuck), 1);
    imux_close(stuck);
    imux_close(other);
}
END_TEST

/* The broker runs a model that has been quick on whichever thread received the request. */
START_TEST(a_quick_model_that_turns_slow_holds_nothing_up)
{
    imux_client *client = serve_scripted(""), *other = client_connect();
    for (int64_t gate = 1; gate <= 3; gate++) {
        for (int i = 0; i < 300; i++)
            assert_scripted_answers(client);
        submit(client, SCRIPTED(.value = gate, .gate = gate));
        gate_await(gate);
        assert_scripted_answers(other);
    }
    for (int64_t gate = 1; gate <= 3; gate++) {
        gate_open(gate);
        expect_value(next_result(client), gate);
    }
    imux_close(client);
    imux_close(other);
}
END_TEST

START_TEST(a_full_window_says_would_block)
{
    imux_client *client = serve_scripted("{name: narrow, window: 3}");
    submit(client, SCRIPTED(.value = 0, .gate = 1));
    submit(client, SCRIPTED(.value = 1));
    submit(client, SCRIPTED(.value = 2));
    await_succeeded(2);
    imux_error error;
    assert_fails(imux_submit(client, SCRIPTED(.value = -1), NULL, &error), IMUX_WOULD_BLOCK, "window");
    gate_open(1);
    for (int64_t i = 0; i < 50; i++) {
        expect_value(next_result(client), i);
        submit(client, SCRIPTED(.value = i + 3));
    }
    imux_close(client);
}
END_TEST

START_TEST(a_blocking_call_waits_for_room_in_the_window)
{
    imux_client *client = serve_scripted("{name: single, window: 1}");
    imux_error error;
    imux_result *result;
    submit(client, SCRIPTED(.value = 1, .gate = 1));
    assert_fails(imux_infer(client, SCRIPTED(.value = 2), 20, &result, &error), IMUX_TIMEOUT, "window");
    gate_open(1);
    assert_scripted_answers(client);
    expect_value(next_result(client), 1);
    imux_close(client);
}
END_TEST

START_TEST(a_wait_that_times_out_skips_nothing)
{
    imux_client *client = serve_scripted("");
    imux_error error;
    imux_result *result;
    assert_fails(imux_wait(client, 0, &result, &error), IMUX_TIMEOUT, "");
    submit(client, SCRIPTED(.value = 1, .gate = 1));
    submit(client, SCRIPTED(.value = 2));
    int64_t start = clock_now();
    assert_fails(imux_wait(client, 50, &result, &error), IMUX_TIMEOUT, "");
    ck_assert_int_ge(clock_now() - start, 50 * MILLISECOND);
    gate_open(1);
    assert_ok(imux_wait(client, IMUX_FOREVER, &result, &error));
    expect_value(result, 1);
    expect_value(next_result(client), 2);
    imux_close(client);
}
END_TEST

START_TEST(a_call_that_timed_out_is_cancelled_and_leaves_nothing)
{
    imux_client *client = serve_scripted("");
    imux_error error;
    imux_result *result;
    assert_fails(imux_infer(client, SCRIPTED(.value = 1, .gate = 1, .filler_size = MIB), 20, &result, &error),
                 IMUX_TIMEOUT, "");
    ck_assert_ptr_null(result);
    eventually(report_number("status.requests.failed") == 1);
    assert_no_result(client);
    assert_scripted_answers(client);
    ck_assert_int_lt(report_number("clients.0.host_output_bytes"), MIB);
    imux_close(client);
}
END_TEST

START_TEST(a_client_that_does_not_collect_holds_nobody_up)
{
    imux_client *lazy = serve_scripted("{name: wide, window: 4096}"), *other = client_connect();
    for (int64_t i = 0; i < 4096; i++)
        submit(lazy, SCRIPTED(.value = i));
    await_succeeded(4096);
    assert_scripted_answers(other);
    for (int64_t i = 0; i < 4096; i++)
        expect_value(next_result(lazy), i);
    imux_close(lazy);
    imux_close(other);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite_in_every_lane("order", &tests);
    tcase_add_test(tests, requests_that_finish_backwards_arrive_forwards);
    tcase_add_test(tests, the_order_holds_across_models);
    tcase_add_test(tests, an_unordered_request_overtakes_and_holds_nothing_up);
    tcase_add_test(tests, a_blocking_call_does_not_queue_behind_a_submission);
    tcase_add_test(tests, no_client_waits_on_the_order_of_another);
    tcase_add_test(tests, a_quick_model_that_turns_slow_holds_nothing_up);
    tcase_add_test(tests, a_full_window_says_would_block);
    tcase_add_test(tests, a_blocking_call_waits_for_room_in_the_window);
    tcase_add_test(tests, a_wait_that_times_out_skips_nothing);
    tcase_add_test(tests, a_call_that_timed_out_is_cancelled_and_leaves_nothing);
    tcase_add_test(tests, a_client_that_does_not_collect_holds_nobody_up);
    return suite;
}
