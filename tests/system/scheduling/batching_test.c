/* Which requests share a run, and that each still gets its own outcome. */
#include "tests/fixtures/support/device.h"
#include "tests/fixtures/support/scheduling.h"

enum { RUNNING = 1 }; /* a gate */

static imux_client *serve_batches_of_8(const char *classes)
{
    return serve_models(2, JOURNALED("max_batch: 8"), classes);
}

/* The second finds an instance free, so it does not wait for the first, although the two could share a run.
 */
START_TEST(a_request_starts_without_company_while_an_instance_is_free)
{
    imux_client *client = serve_models(2, ROWS_MODEL("max_batch: 8, options: {journal: runs}"), "");
    imux_client *idle = client_connect();
    submit(client, &REQUEST("rows", ROW(1, .gate = RUNNING)));
    gate_await(RUNNING);
    expect_answers(infer(client, &REQUEST("rows", ROWS(2))), 2);
    gate_open(RUNNING);
    expect_answers(next_result(client), 1);
    expect_answers(infer(client, &REQUEST("rows", ROWS(3))), 3);
    assert_runs("1\n2\n3\n");
    imux_close(idle);
    imux_close(client);
}
END_TEST

START_TEST(requests_of_several_clients_share_a_run)
{
    imux_client *clients[] = {serve_batches_of_8(""), client_connect(), client_connect()};
    hold("rows");
    enqueue(clients[0], &REQUEST("rows", ROWS(1)));
    enqueue(clients[1], &REQUEST("rows", ROWS(2, 3, 4)));
    enqueue(clients[2], &REQUEST("rows", ROWS(5, 6)));
    resume();
    expect_answers(next_result(clients[0]), 1);
    expect_answers(next_result(clients[1]), 2, 3, 4);
    expect_answers(next_result(clients[2]), 5, 6);
    assert_runs("0\n1 2 3 4 5 6\n");
    ck_assert_int_eq(model_number("rows", "batches"), 2);
    for (size_t i = 0; i < COUNT_OF(clients); i++)
        imux_close(clients[i]);
}
END_TEST

static void infer_once(void *x)
{
    imux_client *client = client_connect();
    expect_answers(infer(client, &REQUEST("rows", ROWS((intptr_t)x))), (intptr_t)x);
    imux_close(client);
}

START_TEST(sixty_four_processes_fill_batches_untuned)
{
    pid_t processes[64];
    file_write("config.yaml", "models: [" ROWS_MODEL("instances: 1") "]");
    broker_start(LIST("--max-batch", "32", "--config", "config.yaml"));
    hold("rows");
    for (intptr_t i = 0; i < 64; i++)
        processes[i] = process_fork(infer_once, (void *)i);
    eventually(model_number("rows", "queued") == 64);
    resume();
    for (size_t i = 0; i < 64; i++)
        process_join(processes[i]);
    ck_assert_int_eq(model_number("rows", "batches"), 1 + 2);
}
END_TEST

/* A model that leaves cores free would keep half of the requests for its second instance. */
START_TEST(a_model_that_uses_every_core_takes_all_that_wait_at_once)
{
    imux_client *client = serve_models(
        1, ROWS_MODEL("max_batch: 8, instances: 2, options: {journal: runs, threads: 9999}"), "");
    hold("rows");
    for (int64_t x = 1; x <= 4; x++)
        enqueue(client, &REQUEST("rows", ROWS(x)));
    resume();
    for (int64_t x = 1; x <= 4; x++)
        expect_answers(next_result(client), x);
    assert_runs("0\n1 2 3 4\n");
    imux_close(client);
}
END_TEST

/* It is held back while the first is thought to be nearly done, and only the passing of time ends that. */
START_TEST(such_a_model_starts_a_second_batch_once_the_first_is_overdue)
{
    imux_client *client = serve_models(2, ROWS_MODEL("max_batch: 8, options: {threads: 9999}"), "");
    hold("rows");
    expect_answers(infer(client, &REQUEST("rows", ROWS(1))), 1);
    resume();
    imux_close(client);
}
END_TEST

START_TEST(the_limit_counts_rows_and_a_larger_request_still_runs)
{
    imux_client *client = serve_models(2, JOURNALED("max_batch: 4"), "");
    hold("rows");
    submit(client, &REQUEST("rows", ROWS(1, 2, 3)));
    submit(client, &REQUEST("rows", ROWS(4, 5)));
    submit(client, &REQUEST("rows", ROWS(6, 7, 8, 9, 10)));
    submit(client, &REQUEST("rows", ROWS(11)));
    submit(client, &REQUEST("rows", ROWS(12)));
    eventually(model_number("rows", "queued") == 5);
    resume();
    expect_answers(next_result(client), 1, 2, 3);
    expect_answers(next_result(client), 4, 5);
    expect_answers(next_result(client), 6, 7, 8, 9, 10);
    expect_answers(next_result(client), 11);
    expect_answers(next_result(client), 12);
    assert_runs("0\n1 2 3 11\n4 5 12\n6 7 8 9 10\n");
    imux_close(client);
}
END_TEST

START_TEST(requests_without_rows_in_common_run_alone)
{
    imux_client *client = serve_batches_of_8("");
    hold("rows");
    enqueue(client, &REQUEST("rows", ROWS(1)));
    enqueue(client, &REQUEST("rows", INPUTS(INTEGERS("x", 2, 3), no_directives(1))));
    enqueue(client, &REQUEST("rows", INPUTS(TENSOR("x", IMUX_INT64, NULL, 0), no_directives(0))));
    enqueue(client, &REQUEST("rows", INPUTS(INTEGERS("x", 4), no_directives(2))));
    enqueue(client, &REQUEST("rows", ROWS(5)));
    resume();
    expect_answers(next_result(client), 1);
    expect_failure(next_result(client), IMUX_INVALID_ARGUMENT, LIST("different numbers of rows"));
    expect_output(next_result(client), TENSOR("y", IMUX_INT64, NULL, 0));
    expect_failure(next_result(client), IMUX_INVALID_ARGUMENT, LIST("different numbers of rows"));
    expect_answers(next_result(client), 5);
    assert_runs("0\n1 5\n\n");
    imux_close(client);
}
END_TEST

START_TEST(members_get_the_outputs_that_they_asked_for)
{
    imux_client *client = serve_batches_of_8("");
    hold("rows");
    enqueue(client, &REQUEST("rows", ROWS(1), OUTPUTS("y")));
    enqueue(client, &REQUEST("rows", ROWS(2, 3), OUTPUTS("flipped", "y")));
    enqueue(client, &REQUEST("rows", ROWS(4), OUTPUTS("flipped")));
    resume();
    imux_result *results[] = {next_result(client), next_result(client), next_result(client)};
    ck_assert(results[0]->output_count == 1 && results[1]->output_count == 2 &&
              results[2]->output_count == 1);
    ck_assert_str_eq(results[1]->outputs[0].name, "flipped");
    assert_output(results[1], INTEGERS("flipped", ~2, ~3));
    expect_answers(results[0], 1);
    expect_answers(results[1], 2, 3);
    expect_output(results[2], INTEGERS("flipped", ~4));
    assert_runs("0\n1 2 3 4\n");
    imux_close(client);
}
END_TEST

START_TEST(only_the_offender_request_fails)
{
    imux_client *innocent = serve_batches_of_8(""), *offender = client_connect();
    hold("rows");
    enqueue(innocent, &REQUEST("rows", ROWS(1, 2)));
    enqueue(offender, &REQUEST("rows", ROW(3, .refuse = 1)));
    resume();
    expect_answers(next_result(innocent), 1, 2);
    expect_failure(next_result(offender), IMUX_EXECUTION_FAILED, LIST("refused 3."));
    assert_runs("0\n1 2 3\n1 2\n3\n");
    imux_close(offender);
    imux_close(innocent);
}
END_TEST

START_TEST(a_bad_index_fails_one_request_of_an_onnx_batch)
{
    imux_client *client =
        serve_models(1, "{path: models/lookup.onnx, max_batch: 8, " ONE_THREAD "}, " JOURNALED(""), "");
    hold("rows");
    for (int64_t index = 1; index <= 3; index++)
        enqueue(client, &REQUEST("lookup", INPUTS(INTEGERS("index", index == 2 ? 7 : index - 1))));
    resume();
    expect_output(next_result(client), FLOATS("y", 10));
    expect_failure(next_result(client), IMUX_EXECUTION_FAILED, LIST("idx=7"));
    expect_output(next_result(client), FLOATS("y", 30));
    ck_assert_int_eq(model_number("lookup", "failed_batches"), 1);
    ck_assert_int_eq(model_number("lookup", "batches"), 3);
    assert_mentions(broker_log(), LIST("model 'lookup': a batch of 3 requests failed", "idx=7"));
    imux_close(client);
}
END_TEST

START_TEST(a_member_over_its_output_quota_fails_alone)
{
    imux_client *roomy = serve_batches_of_8("{name: roomy}, {name: tight, host_arena: {output: 4KiB}}");
    imux_client *tight = client_connect_as("tight");
    hold("rows");
    enqueue(tight, &REQUEST("rows", ROWS(1, 2, 3, 4, 5)));
    enqueue(roomy, &REQUEST("rows", ROWS(6)));
    resume();
    expect_failure(next_result(tight), IMUX_OUT_OF_MEMORY, LIST("'bulk'", "host_arena"));
    uint8_t bulk[BULK_WIDTH];
    expect_output(next_result(roomy),
                  TENSOR("bulk", IMUX_UINT8, memset(bulk, 6, sizeof bulk), 1, BULK_WIDTH));
    assert_runs("0\n1 2 3 4 5 6\n");
    ck_assert_int_eq(report_number("clients.1.host_output_bytes"), 0);
    imux_close(tight);
    imux_close(roomy);
}
END_TEST

START_TEST(a_batch_too_large_for_the_staging_area_is_taken_apart)
{
    imux_client *client = serve_models(2, JOURNALED("max_batch: 16, host_staging: 8KiB"), "");
    hold("rows");
    enqueue(client, &REQUEST("rows", ROWS(1, 2, 3, 4)));
    enqueue(client, &REQUEST("rows", ROWS(5, 6, 7, 8)));
    resume();
    expect_answers(next_result(client), 1, 2, 3, 4);
    expect_answers(next_result(client), 5, 6, 7, 8);
    assert_runs("0\n1 2 3 4 5 6 7 8\n1 2 3 4\n5 6 7 8\n");
    imux_close(client);
}
END_TEST

static void submit_and_stay(void *unused)
{
    (void)unused;
    submit(client_connect(), &REQUEST("rows", ROW(1, .gate = RUNNING)));
    pause();
}

START_TEST(a_member_that_dies_in_mid_batch_harms_no_other)
{
    imux_client *client = serve_batches_of_8("");
    hold("rows");
    pid_t victim = process_fork(submit_and_stay, NULL);
    eventually(model_number("rows", "queued") == 1);
    enqueue(client, &REQUEST("rows", ROWS(2)));
    resume();
    gate_await(RUNNING);
    process_kill(victim);
    /* The control thread has seen the death by the time that it greets a later connection. */
    imux_close(client_connect());
    gate_open(RUNNING);
    expect_answers(next_result(client), 2);
    ck_assert(!gate_was_interrupted(RUNNING));
    assert_runs("0\n1 2\n");
    eventually(report_number("status.clients") == 1);
    imux_close(client);
}
END_TEST

START_TEST(a_batch_is_interrupted_only_once_every_member_is_cancelled)
{
    imux_client *client = serve_batches_of_8("");
    hold("rows");
    imux_id first = enqueue(client, &REQUEST("rows", ROW(1, .gate = RUNNING)));
    imux_id second = enqueue(client, &REQUEST("rows", ROWS(2)));
    resume();
    gate_await(RUNNING);
    cancel(client, first);
    await_admission(client);
    if (_i)
        cancel(client, second);
    else
        gate_open(RUNNING);
    expect_failure(next_result(client), IMUX_CANCELLED, LIST("cancelled"));
    if (_i)
        expect_failure(next_result(client), IMUX_CANCELLED, LIST("cancelled"));
    else
        expect_answers(next_result(client), 2);
    ck_assert_int_eq(gate_was_interrupted(RUNNING), _i);
    assert_runs("0\n1 2\n");
    await_admission(client);
    ck_assert_int_eq(report_number("clients.0.host_output_bytes"), 0);
    imux_close(client);
}
END_TEST

START_TEST(a_cancelled_member_of_a_failed_batch_does_not_run_again)
{
    imux_client *client = serve_batches_of_8("");
    hold("rows");
    imux_id first = enqueue(client, &REQUEST("rows", ROW(1, .gate = RUNNING)));
    enqueue(client, &REQUEST("rows", ROW(2, .refuse = 1)));
    resume();
    gate_await(RUNNING);
    cancel(client, first);
    await_admission(client);
    gate_open(RUNNING);
    expect_failure(next_result(client), IMUX_CANCELLED, LIST("cancelled"));
    expect_failure(next_result(client), IMUX_EXECUTION_FAILED, LIST("refused 2."));
    assert_runs("0\n1 2\n2\n");
    imux_close(client);
}
END_TEST

START_TEST(host_and_device_members_share_a_run_on_either_side)
{
    const char *model = _i ? "gpu" : "passthrough";
    use_gpu();
    imux_client *client = serve_models(
        1, BATCHED_GPU ", {path: models/passthrough.onnx, max_batch: 8, " ONE_THREAD "}, " JOURNALED(""),
        TWO_ARENAS);
    hold("rows");
    for (int i = 0; i < 4; i++) {
        imux_tensor x = copy_into(client, (imux_memory)(i % 2), FLOATS("x", 10 + i, 20 + i));
        enqueue(client, &REQUEST(model, INPUTS(x), .output_memory = (imux_memory)(i / 2)));
        imux_release(x.buffer);
    }
    resume();
    for (int i = 0; i < 4; i++)
        expect_output_in(client, next_result(client), (imux_memory)(i / 2),
                         _i ? FLOATS("y", 11 + i, 21 + i) : FLOATS("y", -10 - i, -20 - i));
    ck_assert_int_eq(model_number(model, "batches"), 1);
    imux_close(client);
}
END_TEST

START_TEST(a_request_with_an_optional_input_runs_alone)
{
    use_gpu();
    imux_client *client = serve_models(1, BATCHED_GPU ", " JOURNALED(""), TWO_ARENAS);
    hold("rows");
    enqueue(client, &REQUEST("gpu", INPUTS(FLOATS("x", 1))));
    enqueue(client,
            &REQUEST("gpu", INPUTS(FLOATS("x", 2), tensor_of("gate", IMUX_INT64, &(int64_t){0}, 0, NULL))));
    enqueue(client, &REQUEST("gpu", INPUTS(FLOATS("x", 3))));
    resume();
    for (int i = 1; i <= 3; i++)
        expect_output(next_result(client), FLOATS("y", i + 1));
    ck_assert_int_eq(model_number("gpu", "batches"), 2);
    imux_close(client);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite_in_every_lane("batching", &tests);
    tcase_add_test(tests, a_request_starts_without_company_while_an_instance_is_free);
    tcase_add_test(tests, requests_of_several_clients_share_a_run);
    tcase_add_test(tests, sixty_four_processes_fill_batches_untuned);
    tcase_add_test(tests, a_model_that_uses_every_core_takes_all_that_wait_at_once);
    tcase_add_test(tests, such_a_model_starts_a_second_batch_once_the_first_is_overdue);
    tcase_add_test(tests, the_limit_counts_rows_and_a_larger_request_still_runs);
    tcase_add_test(tests, requests_without_rows_in_common_run_alone);
    tcase_add_test(tests, members_get_the_outputs_that_they_asked_for);
    tcase_add_test(tests, only_the_offender_request_fails);
    tcase_add_test(tests, a_bad_index_fails_one_request_of_an_onnx_batch);
    tcase_add_test(tests, a_member_over_its_output_quota_fails_alone);
    tcase_add_test(tests, a_batch_too_large_for_the_staging_area_is_taken_apart);
    tcase_add_test(tests, a_member_that_dies_in_mid_batch_harms_no_other);
    tcase_add_loop_test(tests, a_batch_is_interrupted_only_once_every_member_is_cancelled, 0, 2);
    tcase_add_test(tests, a_cancelled_member_of_a_failed_batch_does_not_run_again);
    tcase_add_loop_test(tests, host_and_device_members_share_a_run_on_either_side, 0, 2);
    tcase_add_test(tests, a_request_with_an_optional_input_runs_alone);
    return suite;
}
