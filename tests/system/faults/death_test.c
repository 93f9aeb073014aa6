/* When one side dies, the other reclaims everything and carries on. */
#include <signal.h>
#include <sys/syscall.h>

#include "tests/fixtures/support/footprint.h"

enum { CHILD_READY = 1, NEVER_OPENS = 2, LATER = 3 };

static void hold_everything(void *unused)
{
    (void)unused;
    imux_client *client = client_connect();
    alloc_like(client, FLOATS("x", 0), IMUX_HOST);
    infer(client, SCRIPTED(.filler_size = MIB));
    submit(client, SCRIPTED(.gate = NEVER_OPENS));
    submit(client, SCRIPTED(.filler_size = MIB));
    for (int i = 0; i < 20; i++)
        submit(client, SCRIPTED(.gate = NEVER_OPENS));
    gate_pass(CHILD_READY, NULL);
    pause();
}

static pid_t start_holder(void)
{
    pid_t holder = process_fork(hold_everything, NULL);
    gate_await(CHILD_READY);
    gate_await(NEVER_OPENS);
    return holder;
}

START_TEST(all_that_a_killed_client_held_is_reclaimed)
{
    imux_client *survivor = serve_scripted("{name: pair, clients: 2}");
    assert_scripted_answers(survivor);
    struct footprint baseline = resting_footprint();
    pid_t victim = start_holder();
    ck_assert(!broker_is_within(baseline));
    process_kill(victim);
    eventually(broker_is_within(baseline));
    ck_assert(gate_was_interrupted(NEVER_OPENS));
    eventually(report_number("status.clients") == 1);
    ck_assert_int_eq(report_number("status.requests.in_flight"), 0);
    ck_assert_int_eq(report_number("models.0.queued") + report_number("models.0.running"), 0);
    imux_client *successor = client_connect();
    assert_scripted_answers(successor);
    assert_scripted_answers(survivor);
    imux_close(successor);
    imux_close(survivor);
}
END_TEST

static void submit_uninterruptible_request(void *unused)
{
    (void)unused;
    imux_client *client = client_connect();
    submit(client, SCRIPTED(.gate = NEVER_OPENS));
    submit(client,
           &REQUEST("scripted", INPUTS(DIRECTIVES(.gate = LATER, .uninterruptible = true, .filler_size = MIB),
                                       FLOATS("x", 1, 2))));
    pause();
}

START_TEST(a_run_keeps_the_arena_of_a_dead_client_until_it_ends)
{
    broker_start(LIST("--workers", "3", "plugins/scripted.so"));
    struct footprint baseline = resting_footprint();
    pid_t victim = process_fork(submit_uninterruptible_request, NULL);
    gate_await(NEVER_OPENS);
    gate_await(LATER);
    process_kill(victim);
    eventually(gate_was_interrupted(NEVER_OPENS));
    imux_client *successor = client_connect();
    imux_result *result = infer(successor, SCRIPTED(.value = 5));
    gate_open(LATER);
    eventually(report_number("models.0.running") == 0);
    assert_no_result(successor);
    expect_value(result, 5);
    imux_close(successor);
    eventually(broker_is_within(baseline));
}
END_TEST

static void die_with_sockets_open_elsewhere(void *unused)
{
    (void)unused;
    client_connect();
    /* Unlike fork, the bare system call runs no fork handlers. */
    if (syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) == 0) {
        sleep(2 * WAIT_LIMIT_MS / 1000);
        _exit(0);
    }
}

START_TEST(a_client_is_dead_even_if_its_sockets_live_on)
{
    broker_start(LIST("plugins/scripted.so"));
    process_join(process_fork(die_with_sockets_open_elsewhere, NULL));
    eventually(report_number("status.clients") == 0);
}
END_TEST

static void flood(void *unused)
{
    (void)unused;
    imux_client *client = client_connect();
    for (int64_t i = 0;; i++) {
        submit(client, SCRIPTED(.value = i, .filler_size = 1000));
        if (i >= 8)
            expect_value(next_result(client), i - 8);
    }
}

START_TEST(clients_come_and_go_while_another_infers_undisturbed)
{
    imux_client *survivor = serve_scripted("");
    imux_result *kept = infer(survivor, SCRIPTED(.value = 5));
    struct footprint baseline = resting_footprint();
    uint64_t seed = 7;
    for (int round = 0; round < 40; round++) {
        pid_t victim = process_fork(flood, NULL);
        for (int64_t i = (int64_t)test_random(&seed, 12); i > 0; i--)
            expect_value(infer(survivor, SCRIPTED(.value = i, .delay_us = 200)), i);
        process_kill(victim);
    }
    eventually(broker_is_within(baseline));
    ck_assert_int_eq(report_number("status.requests.in_flight"), 0);
    expect_value(kept, 5);
    imux_close(survivor);
}
END_TEST

START_TEST(closing_abandons_unfinished_requests)
{
    imux_client *client = serve_scripted("");
    for (int i = 0; i < 10; i++)
        submit(client, SCRIPTED(.gate = NEVER_OPENS));
    gate_await(NEVER_OPENS);
    imux_close(client);
    eventually(process_mappings(broker_pid, ARENA_NAME) == 0);
    ck_assert_int_eq(report_number("status.requests.in_flight"), 0);
}
END_TEST

START_TEST(when_the_broker_dies_each_request_ends_in_its_place)
{
    imux_client *client = serve_scripted("");
    imux_result *held = infer(client, SCRIPTED(.value = 5)), *result;
    submit(client, SCRIPTED(.value = 1));
    for (intptr_t i = 2; i <= 3; i++)
        submit(client, &REQUEST("scripted", INPUTS(DIRECTIVES(.gate = NEVER_OPENS)), .user = (void *)i));
    eventually(report_number("status.requests.succeeded") == 2);
    broker_kill();
    expect_value(next_result(client), 1);
    for (intptr_t i = 2; i <= 3; i++) {
        result = next_result(client);
        ck_assert_ptr_eq(result->user, (void *)i);
        expect_failure(result, IMUX_BROKER_LOST, LIST("broker"));
    }
    expect_value(held, 5);
    imux_close(client);
}
END_TEST

/* Each is the first call after the death. None may hang, or raise SIGPIPE. */
START_TEST(when_the_broker_is_dead_every_call_says_so)
{
    imux_error error;
    imux_client *client;
    imux_result *result;
    broker_start(LIST("plugins/scripted.so"));
    assert_ok(imux_connect(NULL, 0, &client, &error));
    assert_scripted_answers(client);
    broker_kill();
    imux_status first = _i == 0   ? imux_infer(client, SCRIPTED(0), 20, &result, &error)
                        : _i == 1 ? imux_models(client, 20, &(const char **){0}, &error)
                                  : imux_submit(client, SCRIPTED(0), NULL, &error);
    if (first == IMUX_OK && _i == 2)
        expect_failure(next_result(client), IMUX_BROKER_LOST, LIST("broker"));
    else
        ck_assert(first == IMUX_BROKER_LOST || first == IMUX_UNAVAILABLE);
    assert_no_result(client);
    assert_fails(imux_submit(client, SCRIPTED(0), NULL, &error), IMUX_UNAVAILABLE, "no broker");
    imux_close(client);
}
END_TEST

START_TEST(a_stopped_broker_makes_calls_time_out)
{
    imux_client *client = serve_scripted("");
    broker_pause();
    imux_error error;
    assert_fails(imux_infer(client, SCRIPTED(0), 20, &(imux_result *){0}, &error), IMUX_TIMEOUT, "");
    assert_fails(imux_describe(client, "nothing", 20, &(imux_signature *){0}, &error), IMUX_TIMEOUT, "");
    ck_assert_int_ne(imux_admin(NULL, "models", 20, &(char *){0}, &error), IMUX_OK);
    assert_fails(imux_connect(NULL, 20, &(imux_client *){0}, &error), IMUX_TIMEOUT, "");
    require(kill(broker_pid, SIGCONT) == 0);
    /* The late answer about another model must not be taken for this one. */
    imux_signature *signature;
    assert_ok(imux_describe(client, "scripted", WAIT_LIMIT_MS, &signature, &error));
    imux_free(signature);
    assert_scripted_answers(client);
    imux_close(client);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite_in_every_lane("death", &tests);
    tcase_add_test(tests, all_that_a_killed_client_held_is_reclaimed);
    tcase_add_test(tests, a_run_keeps_the_arena_of_a_dead_client_until_it_ends);
    tcase_add_test(tests, a_client_is_dead_even_if_its_sockets_live_on);
    tcase_add_test(tests, clients_come_and_go_while_another_infers_undisturbed);
    tcase_add_test(tests, closing_abandons_unfinished_requests);
    tcase_add_test(tests, when_the_broker_dies_each_request_ends_in_its_place);
    tcase_add_loop_test(tests, when_the_broker_is_dead_every_call_says_so, 0, 3);
    tcase_add_test(tests, a_stopped_broker_makes_calls_time_out);
    return suite;
}
