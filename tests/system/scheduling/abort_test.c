/* Deadlines, cancellation and replacement. */
#include "tests/fixtures/support/scheduling.h"

enum { RUNNING = 1 }; /* a gate */

#define A_DAY (86400 * UINT64_C(1000000))

static imux_client *serve_one_worker(void)
{
    return serve_models(1, JOURNALED("") ", " JOURNALED("name: other"), "");
}

START_TEST(a_deadline_passes_while_another_clients_job_runs)
{
    imux_client *client = serve_one_worker();
    hold("rows");
    int64_t before = clock_now();
    assert_infer_fails(client, &REQUEST("rows", ROWS(1), .deadline_us = 50000), IMUX_DEADLINE_EXCEEDED,
                       LIST("'rows'", "deadline"));
    ck_assert_int_ge(clock_now() - before, 50 * MILLISECOND);
    resume();
    expect_answers(infer(client, &REQUEST("rows", ROWS(2))), 2);
    assert_runs("0\n2\n");
    imux_close(client);
}
END_TEST

START_TEST(deadlines_pass_in_their_own_order_and_distant_ones_never)
{
    static const uint64_t deadlines[] = {A_DAY, UINT64_MAX, 1000, INT64_MAX / 1000, 1};
    imux_client *client = serve_one_worker();
    hold("rows");
    for (size_t i = 0; i < COUNT_OF(deadlines); i++)
        submit(client,
               &REQUEST("rows", ROWS((int64_t)i + 1), .deadline_us = deadlines[i], .unordered = true));
    for (int i = 0; i < 2; i++)
        expect_failure(next_result(client), IMUX_DEADLINE_EXCEEDED, LIST("deadline"));
    resume();
    expect_answers(next_result(client), 1);
    expect_answers(next_result(client), 2);
    expect_answers(next_result(client), 4);
    assert_runs("0\n1\n2\n4\n");
    imux_close(client);
}
END_TEST

START_TEST(a_cancelled_request_ends_while_another_clients_job_runs)
{
    imux_client *client = serve_one_worker();
    hold("rows");
    cancel(client, start(client, &REQUEST("rows", ROWS(1))));
    expect_failure(next_result(client), IMUX_CANCELLED, LIST("'rows'", "cancelled"));
    resume();
    expect_answers(infer(client, &REQUEST("rows", ROWS(2))), 2);
    assert_runs("0\n2\n");
    imux_close(client);
}
END_TEST

START_TEST(aborted_requests_keep_their_places_in_the_order)
{
    imux_client *client = serve_one_worker();
    hold("rows");
    submit(client, &REQUEST("rows", ROWS(1)));
    submit(client, &REQUEST("rows", ROWS(2), .deadline_us = 1));
    cancel(client, start(client, &REQUEST("rows", ROWS(3))));
    submit(client, &REQUEST("rows", ROWS(4), .latest_only = 1));
    submit(client, &REQUEST("rows", ROWS(5), .latest_only = 1));
    eventually(report_number("status.requests.failed") == 3);
    assert_no_result(client);
    resume();
    expect_answers(next_result(client), 1);
    expect_failure(next_result(client), IMUX_DEADLINE_EXCEEDED, LIST("deadline"));
    expect_failure(next_result(client), IMUX_CANCELLED, LIST("cancelled"));
    expect_failure(next_result(client), IMUX_REPLACED, LIST("newer"));
    expect_answers(next_result(client), 5);
    assert_runs("0\n1\n5\n");
    imux_close(client);
}
END_TEST

START_TEST(cancelling_interrupts_running_work_and_not_the_next)
{
    imux_client *client = serve_one_worker();
    imux_id id = start(client, &REQUEST("rows", ROW(1, .gate = RUNNING)));
    submit(client, &REQUEST("rows", ROW(2, .gate = RUNNING + 1)));
    gate_await(RUNNING);
    cancel(client, id);
    cancel(client, id);
    expect_failure(next_result(client), IMUX_CANCELLED, LIST("cancelled"));
    ck_assert(gate_was_interrupted(RUNNING));
    gate_await(RUNNING + 1);
    gate_open(RUNNING + 1);
    expect_answers(next_result(client), 2);
    imux_close(client);
}
END_TEST

/* The interruption often comes between the start of the job and that of its run, which forgets it. */
START_TEST(a_request_that_is_cancelled_as_it_starts_still_ends)
{
    imux_client *client = serve_one_worker();
    for (int i = 0; i < 100; i++) {
        imux_id id = start(client, &REQUEST("rows", ROW(1, .gate = RUNNING)));
        for (int64_t until = clock_now() + i * MICROSECOND; clock_now() < until;)
            continue;
        cancel(client, id);
        expect_failure(next_result(client), IMUX_CANCELLED, LIST("cancelled"));
    }
    imux_close(client);
}
END_TEST

START_TEST(a_deadline_stops_onnx_runtime_in_an_endless_loop)
{
    imux_client *client = serve_models(1, "{path: models/counter.onnx, options: {threads: 1}}", "");
    int64_t limit = INT64_MAX;
    imux_request request = REQUEST("counter", INPUTS(tensor_of("limit", IMUX_INT64, &limit, 0, NULL)));
    /* On a busy machine a short deadline may pass before the run starts. */
    for (request.deadline_us = 10000; model_number("counter", "batches") == 0; request.deadline_us *= 2)
        assert_infer_fails(client, &request, IMUX_DEADLINE_EXCEEDED, LIST("deadline"));
    limit = 3;
    request.deadline_us = A_DAY;
    expect_output(infer(client, &request), tensor_of("count", IMUX_INT64, &limit, 0, NULL));
    imux_close(client);
}
END_TEST

START_TEST(work_that_cannot_be_stopped_ends_as_cancelled_and_keeps_no_output)
{
    imux_client *client = serve_one_worker();
    imux_id id = start(client, &REQUEST("rows", ROW(1, .gate = RUNNING, .uninterruptible = 1)));
    gate_await(RUNNING);
    cancel(client, id);
    await_admission(client);
    assert_no_result(client);
    gate_open(RUNNING);
    expect_failure(next_result(client), IMUX_CANCELLED, LIST("cancelled"));
    ck_assert_int_eq(report_number("clients.0.host_output_bytes"), 0);
    imux_close(client);
}
END_TEST

START_TEST(a_late_cancellation_changes_nothing)
{
    imux_client *client = serve_one_worker();
    imux_id id = start(client, &REQUEST("rows", ROWS(1)));
    eventually(report_number("status.requests.succeeded") == 1);
    cancel(client, id);
    imux_result *result = next_result(client);
    ck_assert_uint_eq(result->id, id);
    /* This one takes the first one's slot. */
    submit(client, &REQUEST("rows", ROW(2, .gate = RUNNING)));
    cancel(client, id);
    expect_answers(result, 1);
    imux_error error;
    for (const imux_id *unknown = (imux_id[]){id, UINT64_MAX, 1, 0}; *unknown; unknown++)
        assert_fails(imux_cancel(client, *unknown, &error), IMUX_NOT_FOUND, "unknown");
    await_admission(client);
    gate_open(RUNNING);
    expect_answers(next_result(client), 2);
    imux_close(client);
}
END_TEST

START_TEST(a_blocking_call_that_times_out_is_cancelled)
{
    imux_client *client = serve_one_worker();
    imux_error error;
    hold("rows");
    assert_fails(imux_infer(client, &REQUEST("rows", ROWS(1)), 1, &(imux_result *){0}, &error), IMUX_TIMEOUT,
                 "1 ms");
    eventually(report_number("status.requests.failed") == 1);
    resume();
    expect_answers(infer(client, &REQUEST("rows", ROWS(2))), 2);
    assert_runs("0\n2\n");
    assert_no_result(client);
    imux_close(client);
}
END_TEST

START_TEST(a_new_frame_replaces_the_waiting_one_and_not_the_running_one)
{
    imux_client *client = serve_one_worker();
    submit(client, &REQUEST("rows", ROW(1, .gate = RUNNING), .latest_only = 7));
    gate_await(RUNNING);
    for (int64_t frame = 2; frame <= 4; frame++)
        submit(client, &REQUEST("rows", ROWS(frame), .latest_only = 7, .unordered = true));
    for (int i = 0; i < 2; i++)
        expect_failure(next_result(client), IMUX_REPLACED, LIST("newer"));
    gate_open(RUNNING);
    expect_answers(next_result(client), 1);
    expect_answers(next_result(client), 4);
    assert_runs("1\n4\n");
    imux_close(client);
}
END_TEST

START_TEST(only_a_valid_frame_of_the_same_client_model_and_camera_replaces)
{
    imux_client *client = serve_one_worker(), *other = client_connect();
    hold("rows");
    enqueue(client, &REQUEST("rows", ROWS(1), .latest_only = 7));
    enqueue(client, &REQUEST("rows", ROWS(2), .latest_only = 8));
    enqueue(client, &REQUEST("other", ROWS(3), .latest_only = 7));
    enqueue(client, &REQUEST("rows", ROWS(4)));
    enqueue(client, &REQUEST("rows", .latest_only = 7));
    enqueue(other, &REQUEST("rows", ROWS(5), .latest_only = 7));
    resume();
    for (int64_t x = 1; x <= 4; x++)
        expect_answers(next_result(client), x);
    expect_failure(next_result(client), IMUX_INVALID_ARGUMENT, LIST("missing"));
    expect_answers(next_result(other), 5);
    imux_close(other);
    imux_close(client);
}
END_TEST

START_TEST(a_fast_camera_keeps_its_turn_beside_a_slow_one)
{
    imux_client *client = serve_one_worker();
    hold("rows");
    enqueue(client, &REQUEST("rows", ROWS(1), .latest_only = 1));
    enqueue(client, &REQUEST("rows", ROWS(2), .latest_only = 2));
    enqueue(client, &REQUEST("rows", ROWS(3), .latest_only = 1));
    resume();
    expect_failure(next_result(client), IMUX_REPLACED, LIST("newer"));
    expect_answers(next_result(client), 2);
    expect_answers(next_result(client), 3);
    assert_runs("0\n3\n2\n");
    imux_close(client);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite_in_every_lane("abort", &tests);
    tcase_add_test(tests, a_deadline_passes_while_another_clients_job_runs);
    tcase_add_test(tests, deadlines_pass_in_their_own_order_and_distant_ones_never);
    tcase_add_test(tests, a_cancelled_request_ends_while_another_clients_job_runs);
    tcase_add_test(tests, aborted_requests_keep_their_places_in_the_order);
    tcase_add_test(tests, cancelling_interrupts_running_work_and_not_the_next);
    tcase_add_test(tests, a_request_that_is_cancelled_as_it_starts_still_ends);
    tcase_add_test(tests, a_deadline_stops_onnx_runtime_in_an_endless_loop);
    tcase_add_test(tests, work_that_cannot_be_stopped_ends_as_cancelled_and_keeps_no_output);
    tcase_add_test(tests, a_late_cancellation_changes_nothing);
    tcase_add_test(tests, a_blocking_call_that_times_out_is_cancelled);
    tcase_add_test(tests, a_new_frame_replaces_the_waiting_one_and_not_the_running_one);
    tcase_add_test(tests, only_a_valid_frame_of_the_same_client_model_and_camera_replaces);
    tcase_add_test(tests, a_fast_camera_keeps_its_turn_beside_a_slow_one);
    return suite;
}
