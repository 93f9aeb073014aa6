/* A client's calls keep their promises beside its other threads, beside a frozen broker, and when misused. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "tests/fixtures/support/system.h"

enum { THREADS = 4, FLOATS_EACH = 700000 };

static void *send_large_inputs(void *client)
{
    float *x = calloc(FLOATS_EACH, sizeof *x);
    for (int64_t i = 0; i < 25; i++) {
        imux_result *result;
        imux_request request =
            REQUEST("scripted", INPUTS(DIRECTIVES(.value = i), TENSOR("x", IMUX_FLOAT32, x, FLOATS_EACH)),
                    OUTPUTS("value"));
        require(imux_infer(client, &request, WAIT_LIMIT_MS, &result, NULL) == IMUX_OK);
        require(*(int64_t *)result->outputs[0].data == i);
        imux_result_release(result);
    }
    free(x);
    return NULL;
}

START_TEST(threads_take_turns_in_an_arena_that_holds_one_input)
{
    imux_client *client = serve_scripted("{name: tight, host_arena: {input: 4MiB}}");
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        require(pthread_create(&threads[i], NULL, send_large_inputs, client) == 0);
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    imux_close(client);
}
END_TEST

START_TEST(a_frozen_brokers_full_socket_does_not_outlast_a_timeout)
{
    imux_client *client = serve_scripted("{name: wide, window: 4096}");
    imux_error error = {IMUX_OK};
    imux_result *result;
    broker_pause();
    for (int i = 0; i < 2000; i++)
        ck_assert_int_eq(imux_infer(client, SCRIPTED(.gate = 1), 0, &result, &error), IMUX_TIMEOUT);
    assert_fails(imux_submit(client, SCRIPTED(0), NULL, &error), IMUX_WOULD_BLOCK, "socket");
    kill(broker_pid, SIGCONT);
    gate_open(1);
    assert_scripted_answers(client);
    imux_close(client);
}
END_TEST

START_TEST(by_default_one_models_slow_requests_leave_a_worker_for_the_next)
{
    broker_start(LIST("plugins/scripted.so", "other=plugins/scripted.so"));
    imux_client *slow = client_connect(), *quick = client_connect();
    int64_t instances = report_number("models.scripted.instances");
    for (int64_t i = 0; i < instances + 2; i++)
        submit(slow, SCRIPTED(.gate = 1));
    eventually(report_number("models.scripted.running") == instances);
    for (int64_t i = 0; i < 200; i++)
        expect_value(
            infer(quick, &REQUEST("other", INPUTS(DIRECTIVES(.value = i, .delay_us = 100 * (i % 2))))), i);
    imux_close(slow);
    imux_close(quick);
}
END_TEST

static atomic_bool may_give_up;

static bool gives_up(void *unused)
{
    (void)unused;
    return may_give_up;
}

static void *connect_for_ever(void *unused)
{
    imux_client *client;
    require(imux_connect(&(imux_options){.interrupted = gives_up}, IMUX_FOREVER, &client, NULL) ==
            IMUX_INTERRUPTED);
    return unused;
}

static void do_nothing(void *unused)
{
    (void)unused;
    _exit(0);
}

START_TEST(connecting_to_a_frozen_broker_holds_up_no_fork_and_can_be_interrupted)
{
    broker_start(LIST("plugins/scripted.so"));
    broker_pause();
    pthread_t thread;
    int sockets = process_descriptors(getpid(), "socket:");
    require(pthread_create(&thread, NULL, connect_for_ever, NULL) == 0);
    eventually(process_descriptors(getpid(), "socket:") > sockets);
    process_join(process_fork(do_nothing, NULL));
    may_give_up = true;
    pthread_join(thread, NULL);
    kill(broker_pid, SIGCONT);
}
END_TEST

START_TEST(asking_a_frozen_broker_can_be_interrupted)
{
    imux_client *client;
    imux_signature *signature;
    imux_error error;
    broker_start(LIST("plugins/scripted.so"));
    assert_ok(imux_connect(&(imux_options){.interrupted = gives_up}, WAIT_LIMIT_MS, &client, &error));
    broker_pause();
    /* It has stopped once it leaves a call unanswered. */
    eventually(imux_describe(client, "absent", 20, &signature, NULL) == IMUX_TIMEOUT);
    may_give_up = true;
    assert_fails(imux_describe(client, "scripted", IMUX_FOREVER, &signature, &error), IMUX_INTERRUPTED, "");
    may_give_up = false;
    kill(broker_pid, SIGCONT);
    assert_ok(imux_describe(client, "scripted", WAIT_LIMIT_MS, &signature, &error));
    imux_free(signature);
    imux_close(client);
}
END_TEST

static void release_wrongly(void *how)
{
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    require(freopen("misuse.log", "w", stderr) && setvbuf(stderr, NULL, _IONBF, 0) == 0);
    imux_client *client = client_connect();
    imux_result *result = infer(client, SCRIPTED(0));
    if (how)
        imux_release(result->outputs[0].buffer);
    imux_result_release(result);
    imux_result_release(result);
}

START_TEST(releasing_what_is_not_yours_aborts_with_the_reason)
{
    broker_start(LIST("plugins/scripted.so"));
    ck_assert_int_eq(process_wait(process_fork(release_wrongly, _i ? "output" : NULL)), 128 + SIGABRT);
    assert_mentions(file_read("misuse.log"), LIST(_i ? "imux_retain" : "released already"));
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite_in_every_lane("client_blocking", &tests);
    tcase_add_test(tests, threads_take_turns_in_an_arena_that_holds_one_input);
    tcase_add_test(tests, a_frozen_brokers_full_socket_does_not_outlast_a_timeout);
    tcase_add_test(tests, connecting_to_a_frozen_broker_holds_up_no_fork_and_can_be_interrupted);
    tcase_add_test(tests, by_default_one_models_slow_requests_leave_a_worker_for_the_next);
    tcase_add_test(tests, asking_a_frozen_broker_can_be_interrupted);
    tcase_add_loop_test(tests, releasing_what_is_not_yours_aborts_with_the_reason, 0, 2);
    return suite;
}
