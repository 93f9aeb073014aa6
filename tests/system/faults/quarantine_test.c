/* What keeps crashing the broker is refused, and nothing else is. unit/quarantine_rules_test.c has the times.
 */
#include <signal.h>

#include "tests/fixtures/support/scheduling.h"

#define TWO_MODELS(settings) JOURNALED(settings) ", {path: plugins/scripted.so, options: {poison: poison}}"
#define FATAL(x, how) (&REQUEST("rows", ROW(x, .refuse = (how))))

static int64_t restarts;

static void crash_with(imux_client *client, const imux_request *request)
{
    assert_infer_fails(client, request, IMUX_BROKER_LOST, LIST("broker"));
    broker_await_restarts(++restarts);
}

static void assert_rows_answers(void *unused)
{
    (void)unused;
    imux_client *client;
    imux_error error;
    assert_ok(imux_connect(&(imux_options){.name = "bystander"}, WAIT_LIMIT_MS, &client, &error));
    expect_answers(infer(client, &REQUEST("rows", ROW(5, 0))), 5);
    imux_close(client);
}

struct attempt {
    const char *program;
    int64_t x;
    imux_status outcome;
};

static void try_once(void *argument)
{
    const struct attempt *attempt = argument;
    imux_client *client;
    imux_error error;
    assert_ok(imux_connect(&(imux_options){.name = attempt->program}, WAIT_LIMIT_MS, &client, &error));
    assert_infer_fails(client, FATAL(attempt->x, ROW_CRASH), attempt->outcome, LIST("broker"));
    imux_close(client);
}

static void crash_from_a_new_process(const char *program, int64_t x)
{
    process_join(process_fork(try_once, &(struct attempt){program, x, IMUX_BROKER_LOST}));
    broker_await_restarts(++restarts);
}

static const int64_t ways_to_die[] = {ROW_CRASH, ROW_CRASH_ELSEWHERE, ROW_EXIT};

START_TEST(inputs_that_crash_it_twice_are_refused)
{
    imux_client *client = serve_models(2, TWO_MODELS(""), "");
    crash_with(client, FATAL(1, ways_to_die[_i]));
    crash_with(client, FATAL(1, ways_to_die[_i]));
    assert_infer_fails(client, FATAL(1, ways_to_die[_i]), IMUX_QUARANTINED, LIST("these inputs", "'rows'"));
    expect_answers(infer(client, &REQUEST("rows", ROW(1, 0))), 1);
    imux_close(client);
}
END_TEST

START_TEST(they_are_refused_from_any_process)
{
    imux_client *client = serve_models(2, TWO_MODELS(""), "");
    crash_from_a_new_process("a", 1);
    crash_from_a_new_process("b", 1);
    assert_infer_fails(client, FATAL(1, ROW_CRASH), IMUX_QUARANTINED, LIST("these inputs"));
    imux_close(client);
}
END_TEST

START_TEST(a_process_that_keeps_crashing_it_loses_that_model_alone)
{
    imux_client *client = serve_models(2, TWO_MODELS(""), "");
    for (int x = 1; x <= 3; x++)
        crash_with(client, FATAL(x, ROW_CRASH));
    assert_infer_fails(client, FATAL(4, ROW_CRASH), IMUX_QUARANTINED, LIST("this process"));
    assert_scripted_answers(client);
    process_join(process_fork(assert_rows_answers, NULL));
    assert_mentions(broker_log(),
                    LIST("restarting it\n", "restarting it in 0.05 s", "restarting it in 0.10 s"));
    imux_close(client);
}
END_TEST

START_TEST(a_program_that_crashes_it_from_new_processes_loses_only_those)
{
    imux_client *earlier = serve_models(2, TWO_MODELS(""), "");
    for (int x = 1; x <= 3; x++)
        crash_from_a_new_process(NULL, x);
    process_join(process_fork(try_once, &(struct attempt){NULL, 4, IMUX_QUARANTINED}));
    expect_answers(infer(earlier, &REQUEST("rows", ROW(5, 0))), 5);
    process_join(process_fork(assert_rows_answers, NULL));
    imux_close(earlier);
}
END_TEST

START_TEST(after_a_crash_in_a_batch_its_requests_run_singly)
{
    imux_client *client = serve_models(2, TWO_MODELS("max_batch: 8"), "");
    for (int round = 0; round < 2; round++) {
        file_write("runs", "");
        submit(client, &REQUEST("rows", ROW(0, .gate = round + 1)));
        gate_await(round + 1);
        submit(client, &REQUEST("rows", ROW(1, 0)));
        enqueue(client, FATAL(2, ROW_CRASH));
        gate_open(round + 1);
        expect_answers(next_result(client), 0);
        for (int i = 0; i < 2; i++)
            expect_failure(next_result(client), IMUX_BROKER_LOST, LIST("broker"));
        assert_mentions(file_read("runs"), LIST(round ? "0\n1\n2\n" : "0\n1 2\n"));
        broker_await_restarts(++restarts);
    }
    submit(client, FATAL(2, ROW_CRASH));
    submit(client, &REQUEST("rows", ROW(1, 0)));
    expect_failure(next_result(client), IMUX_QUARANTINED, LIST("these inputs"));
    expect_answers(next_result(client), 1);
    imux_close(client);
}
END_TEST

START_TEST(a_model_that_keeps_crashing_is_disabled_alone_until_it_is_reloaded)
{
    imux_client *client = serve_models(2, TWO_MODELS(""), "");
    for (int x = 1; x <= 6; x++)
        crash_from_a_new_process((char[]){(char)('a' + x), '\0'}, x);
    imux_model_info info;
    imux_error error;
    assert_infer_fails(client, &REQUEST("rows", ROW(5, 0)), IMUX_QUARANTINED, LIST("disabled"));
    assert_ok(imux_inspect(client, "rows", WAIT_LIMIT_MS, &info, &error));
    ck_assert(!info.is_ready);
    assert_scripted_answers(client);
    ck_assert_int_eq(change_model("{'command': 'reload', 'model': {'name': 'rows'}}"), 2);
    assert_rows_answers(NULL);
    imux_close(client);
}
END_TEST

START_TEST(a_model_that_crashes_as_it_loads_again_is_left_out)
{
    imux_client *client = serve_models(2, TWO_MODELS(""), "");
    file_write("poison", "");
    require(kill(broker_pid, SIGKILL) == 0);
    broker_await_restarts(3);
    assert_infer_fails(client, SCRIPTED(0), IMUX_QUARANTINED, LIST("loading it crashes"));
    assert_rows_answers(NULL);
    require(unlink("poison") == 0);
    change_model("{'command': 'reload', 'model': {'name': 'scripted'}}");
    assert_scripted_answers(client);
    imux_close(client);
}
END_TEST

START_TEST(a_crash_in_the_first_load_is_not_tried_again)
{
    file_write("poison", "");
    assert_config_fails("models: [" TWO_MODELS("") "]", LIST("signal 6", "while loading model 'scripted'"));
}
END_TEST

START_TEST(nobody_is_charged_for_a_signal_from_outside)
{
    imux_client *client = serve_models(2, TWO_MODELS(""), "");
    for (int i = 0; i < 3; i++) {
        submit(client, &REQUEST("rows", ROW(1, .gate = 1)));
        gate_await(1);
        require(unlink("gate-1.reached") == 0 && kill(broker_pid, _i ? SIGABRT : SIGKILL) == 0);
        expect_failure(next_result(client), IMUX_BROKER_LOST, LIST("broker"));
        broker_await_restarts(++restarts);
    }
    gate_open(1);
    expect_answers(infer(client, &REQUEST("rows", ROW(1, .gate = 1))), 1);
    imux_close(client);
}
END_TEST

START_TEST(a_stack_overflow_is_blamed_on_its_own_model_alone)
{
    imux_client *client = serve_models(2, TWO_MODELS(""), "");
    submit(client, SCRIPTED(.gate = 1));
    gate_await(1);
    crash_with(client, FATAL(1, ROW_OVERFLOW_STACK));
    expect_failure(next_result(client), IMUX_BROKER_LOST, LIST("broker"));
    assert_mentions(broker_log(), LIST("(Segmentation fault) while running model 'rows' for pid"));
    imux_close(client);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite_in_every_lane("quarantine", &tests);
    tcase_add_loop_test(tests, inputs_that_crash_it_twice_are_refused, 0, COUNT_OF(ways_to_die));
    tcase_add_test(tests, they_are_refused_from_any_process);
    tcase_add_test(tests, a_process_that_keeps_crashing_it_loses_that_model_alone);
    tcase_add_test(tests, a_program_that_crashes_it_from_new_processes_loses_only_those);
    tcase_add_test(tests, after_a_crash_in_a_batch_its_requests_run_singly);
    tcase_add_test(tests, a_model_that_keeps_crashing_is_disabled_alone_until_it_is_reloaded);
    tcase_add_test(tests, a_model_that_crashes_as_it_loads_again_is_left_out);
    tcase_add_test(tests, a_crash_in_the_first_load_is_not_tried_again);
    tcase_add_loop_test(tests, nobody_is_charged_for_a_signal_from_outside, 0, 2);
    add_test_unless(tests, a_stack_overflow_is_blamed_on_its_own_model_alone, needs_no_sanitizer());
    return suite;
}
