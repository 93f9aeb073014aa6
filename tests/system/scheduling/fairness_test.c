/* Who goes first. Shares of time, which need a clock, are in the unit test of the scheduler. */
#include "tests/fixtures/support/scheduling.h"

enum { FLOOD = 50 };

static void flood(imux_client *client, const char *model, int64_t x, int64_t delay_us)
{
    for (int i = 0; i < FLOOD; i++)
        submit(client, &REQUEST(model, ROW(x, .delay_us = delay_us), OUTPUTS("y")));
    await_admission(client);
}

static void collect_flood(imux_client *client, int64_t x)
{
    for (int i = 0; i < FLOOD; i++)
        expect_answers(next_result(client), x);
    imux_close(client);
}

/* How many rows of `other` ran before the last of `x`. Both are digits. */
static int rows_before_last(char x, char other)
{
    const char *runs = file_read("runs");
    int count = 0;
    for (const char *last = strrchr(runs, x); runs < last; runs++)
        count += *runs == other;
    return count;
}

/* With one model or two, and with or without batches of 4. */
START_TEST(a_light_client_goes_ahead_of_a_flood)
{
    bool batches = _i % 2;
    imux_client *heavy = serve_models(1,
                                      batches ? JOURNALED("max_batch: 4") ", " JOURNALED("name: other")
                                              : JOURNALED("") ", " JOURNALED("name: other"),
                                      "");
    imux_client *light = client_connect();
    hold("rows");
    flood(heavy, "rows", 1, 200);
    enqueue(light, &REQUEST(_i / 2 ? "other" : "rows", ROWS(2)));
    resume();
    expect_answers(next_result(light), 2);
    collect_flood(heavy, 1);
    ck_assert_int_le(rows_before_last('2', '1'), batches ? 4 : 1);
    imux_close(light);
}
END_TEST

/* The light client's second job could go first only if the heavy one's took 20 s. */
START_TEST(a_far_greater_weight_goes_ahead)
{
    imux_client *light = serve_models(1, JOURNALED(""), "{name: light}, {name: heavy, weight: 1000}");
    imux_client *heavy = client_connect_as("heavy");
    hold("rows");
    for (int i = 0; i < 2; i++)
        enqueue(light, &REQUEST("rows", ROW(1, .delay_us = 20000)));
    flood(heavy, "rows", 2, 1000);
    resume();
    collect_flood(heavy, 2);
    ck_assert_int_eq(rows_before_last('2', '1'), 1);
    for (int i = 0; i < 2; i++)
        expect_answers(next_result(light), 1);
    imux_close(light);
}
END_TEST

START_TEST(a_higher_priority_goes_first_whatever_the_weights)
{
    imux_client *low = serve_models(1, JOURNALED(""), "{name: low, weight: 1000}, {name: high, priority: 1}");
    imux_client *high = client_connect_as("high");
    hold("rows");
    enqueue(low, &REQUEST("rows", ROWS(1)));
    flood(high, "rows", 2, 0);
    resume();
    expect_answers(next_result(low), 1);
    ck_assert_int_eq(rows_before_last('1', '2'), FLOOD);
    collect_flood(high, 2);
    imux_close(low);
}
END_TEST

START_TEST(a_saturated_model_leaves_another_running)
{
    imux_client *heavy = serve_models(2, JOURNALED("") ", " JOURNALED("name: other"), "");
    imux_client *light = client_connect();
    hold("rows");
    flood(heavy, "rows", 1, 0);
    expect_answers(infer(light, &REQUEST("other", ROWS(2))), 2);
    expect_answers(infer(heavy, &REQUEST("other", ROWS(3))), 3);
    assert_runs("0\n2\n3\n");
    resume();
    collect_flood(heavy, 1);
    imux_close(light);
}
END_TEST

START_TEST(a_flood_meets_back_pressure_before_it_reaches_the_broker)
{
    imux_client *client = serve_models(1, JOURNALED(""), "{window: 16}");
    const imux_request *request = &REQUEST("rows", ROWS(1));
    hold("rows");
    for (int i = 0; i < 16; i++)
        submit(client, request);
    eventually(model_number("rows", "queued") == 16);
    imux_error error;
    for (int i = 0; i < FLOOD; i++)
        assert_fails(imux_submit(client, request, NULL, &error), IMUX_WOULD_BLOCK, "window of 16");
    resume();
    for (int i = 0; i < 16; i++)
        expect_answers(next_result(client), 1);
    /* Records arrive in order, so this one comes after any of the flood's. The request of `hold` counts too.
     */
    expect_answers(infer(client, request), 1);
    ck_assert_int_eq(report_number("status.requests.by_ring") + report_number("status.requests.by_nng"),
                     1 + 16 + 1);
    imux_close(client);
}
END_TEST

START_TEST(a_flood_of_bytes_meets_back_pressure_too)
{
    static float x[16 * KIB];
    imux_client *client = serve_scripted("{host_arena: {input: 256KiB}}"), *other = client_connect();
    const imux_request *request =
        &REQUEST("scripted", INPUTS(DIRECTIVES(.gate = 1), TENSOR("x", IMUX_FLOAT32, x, COUNT_OF(x))));
    for (int i = 0; i < 3; i++)
        submit(client, request);
    imux_error error;
    assert_fails(imux_submit(client, request, NULL, &error), IMUX_WOULD_BLOCK, "fill the host arena");
    assert_scripted_answers(other);
    gate_open(1);
    expect_value(next_result(client), 0);
    submit(client, request);
    imux_close(other);
    imux_close(client);
}
END_TEST

#define NOT_BATCHED "{path: models/centered.onnx, max_batch: 8, " ONE_THREAD "}"
#define PADDED "{path: models/crossed.onnx, max_batch: 6, pad: {keys: {dimension: 2}}, " ONE_THREAD "}"

START_TEST(infermuxctl_shows_batches_shares_and_why_a_model_is_not_batched)
{
    imux_client *client = serve_models(1, NOT_BATCHED ", " PADDED ", " JOURNALED("max_batch: 8"),
                                       "{weight: 321, priority: 5, lent_bytes: 3MiB}");
    hold("rows");
    enqueue(client, &REQUEST("rows", ROWS(1, 2, 3)));
    enqueue(client, &REQUEST("rows", ROWS(4)));
    resume();
    expect_answers(next_result(client), 1, 2, 3);
    const char *output;
    ck_assert_int_eq(process_run(LIST("bin/infermuxctl", "models"), &output), 0);
    assert_mentions(output,
                    LIST("MEAN FILL", " 2.5 ", "6, padded", "\ncentered is not batched: the ReduceMean node",
                         "across rows\n  Remedy: export it"));
    ck_assert_int_eq(process_run(LIST("bin/infermuxctl", "clients"), &output), 0);
    assert_mentions(output, LIST("WEIGHT  PRIORITY", "321         5", "LENT"));
    ck_assert_int_eq(process_run(LIST("bin/infermuxctl", "resources"), &output), 0);
    assert_mentions(output, LIST("WEIGHT  PRIORITY  MAY LEND", "321         5     3 MiB"));
    imux_close(client);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite_in_every_lane("fairness", &tests);
    tcase_add_loop_test(tests, a_light_client_goes_ahead_of_a_flood, 0, 4);
    tcase_add_test(tests, a_far_greater_weight_goes_ahead);
    tcase_add_test(tests, a_higher_priority_goes_first_whatever_the_weights);
    tcase_add_test(tests, a_saturated_model_leaves_another_running);
    tcase_add_test(tests, a_flood_meets_back_pressure_before_it_reaches_the_broker);
    tcase_add_test(tests, a_flood_of_bytes_meets_back_pressure_too);
    tcase_add_test(tests, infermuxctl_shows_batches_shares_and_why_a_model_is_not_batched);
    return suite;
}
