/* Event loops, and waits that signals disturb. */
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/time.h>

#include "tests/fixtures/support/system.h"

static int descriptor_of(imux_client *client)
{
    imux_error error;
    int descriptor;
    assert_ok(imux_descriptor(client, &descriptor, &error));
    return descriptor;
}

static bool is_readable(int descriptor, int timeout_ms)
{
    return poll(&(struct pollfd){.fd = descriptor, .events = POLLIN}, 1, timeout_ms) == 1;
}

/* As an event loop does it: never a look without a wake-up. */
static imux_result *result_by_descriptor(imux_client *client, int descriptor)
{
    imux_result *result;
    imux_status status;
    do
        require(is_readable(descriptor, WAIT_LIMIT_MS));
    while ((status = imux_poll(client, &result, NULL)) == IMUX_WOULD_BLOCK);
    require(status == IMUX_OK);
    return result;
}

static bool falls_quiet(imux_client *client, int descriptor)
{
    assert_no_result(client);
    return !is_readable(descriptor, 0);
}

START_TEST(the_descriptor_is_readable_while_there_are_results)
{
    imux_client *client = serve_scripted("");
    int descriptor = descriptor_of(client);
    ck_assert_int_eq(descriptor_of(client), descriptor);
    for (int64_t i = 0; i < 3; i++)
        submit(client, SCRIPTED(.value = i, .gate = i == 0));
    eventually(falls_quiet(client, descriptor));
    gate_open(1);
    for (int64_t i = 0; i < 3; i++)
        expect_value(result_by_descriptor(client, descriptor), i);
    eventually(falls_quiet(client, descriptor));
    imux_close(client);
}
END_TEST

START_TEST(a_result_from_before_the_descriptor_makes_it_readable)
{
    imux_client *client = serve_scripted("");
    submit(client, SCRIPTED(.value = 1));
    eventually(report_number("status.requests.succeeded") == 1);
    expect_value(result_by_descriptor(client, descriptor_of(client)), 1);
    imux_close(client);
}
END_TEST

START_TEST(a_request_that_the_library_refuses_makes_it_readable)
{
    imux_client *client = serve_scripted("");
    int descriptor = descriptor_of(client);
    eventually(falls_quiet(client, descriptor));
    submit(client, &REQUEST(NULL));
    expect_failure(result_by_descriptor(client, descriptor), IMUX_INVALID_ARGUMENT, LIST("model"));
    imux_close(client);
}
END_TEST

START_TEST(a_result_that_a_blocking_call_drained_makes_it_readable)
{
    imux_client *client = serve_scripted("");
    int descriptor = descriptor_of(client);
    submit(client, SCRIPTED(.value = 1));
    eventually(report_number("status.requests.succeeded") == 1);
    assert_scripted_answers(client);
    expect_value(result_by_descriptor(client, descriptor), 1);
    imux_close(client);
}
END_TEST

START_TEST(edge_triggered_epoll_misses_no_result)
{
    imux_client *client = serve_scripted("");
    int epoll = epoll_create1(EPOLL_CLOEXEC);
    struct epoll_event event = {.events = EPOLLIN | EPOLLET};
    require(epoll_ctl(epoll, EPOLL_CTL_ADD, descriptor_of(client), &event) == 0);
    for (int64_t submitted = 0, collected = 0; collected < 1000;) {
        while (submitted < collected + 1 + collected % 3)
            submit(client, SCRIPTED(.value = submitted++));
        require(epoll_wait(epoll, &event, 1, WAIT_LIMIT_MS) == 1);
        for (imux_result *result; imux_poll(client, &result, NULL) == IMUX_OK;)
            expect_value(result, collected++);
    }
    close(epoll);
    imux_close(client);
}
END_TEST

static atomic_bool finished;

static void *infer_until_finished(void *client)
{
    for (int64_t i = 0; !finished; i++)
        expect_value(infer(client, SCRIPTED(.value = i, .delay_us = i % 4 * 150)), i);
    return NULL;
}

START_TEST(threads_in_blocking_calls_steal_no_wake_up)
{
    imux_client *client = serve_scripted("");
    int descriptor = descriptor_of(client);
    pthread_t threads[3];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        require(pthread_create(&threads[i], NULL, infer_until_finished, client) == 0);
    for (int64_t i = 0; i < 500; i++) {
        submit(client, SCRIPTED(.value = i, .delay_us = i % 3 * 150));
        expect_value(result_by_descriptor(client, descriptor), i);
    }
    finished = true;
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        pthread_join(threads[i], NULL);
    imux_close(client);
}
END_TEST

START_TEST(it_reports_the_death_of_the_broker_and_serves_the_next)
{
    imux_client *client = serve_scripted("");
    int descriptor = descriptor_of(client);
    submit(client, SCRIPTED(.gate = 1));
    eventually(falls_quiet(client, descriptor));
    broker_kill();
    expect_failure(result_by_descriptor(client, descriptor), IMUX_BROKER_LOST, LIST("broker"));
    ck_assert(falls_quiet(client, descriptor));
    broker_start(LIST("plugins/scripted.so"));
    submit(client, SCRIPTED(.value = 7, .gate = 2));
    eventually(falls_quiet(client, descriptor));
    gate_open(2);
    expect_value(result_by_descriptor(client, descriptor), 7);
    imux_close(client);
}
END_TEST

static volatile sig_atomic_t alarms;

static void count_alarm(int signal)
{
    (void)signal;
    alarms++;
}

START_TEST(signals_end_no_wait)
{
    broker_start(LIST("plugins/scripted.so"));
    require(sigaction(SIGALRM, &(struct sigaction){.sa_handler = count_alarm}, NULL) == 0);
    require(setitimer(ITIMER_REAL, &(struct itimerval){{.tv_usec = 500}, {.tv_usec = 500}}, NULL) == 0);
    for (int64_t i = 0; alarms < 100; i++) {
        imux_client *client = client_connect();
        expect_value(infer(client, SCRIPTED(.value = i, .delay_us = 5000)), i);
        submit(client, SCRIPTED(.value = i, .delay_us = 5000));
        expect_value(next_result(client), i);
        ck_assert(report_says("status.state", "Operational"));
        imux_close(client);
    }
    require(setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL) == 0);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite_in_every_lane("descriptor", &tests);
    tcase_add_test(tests, the_descriptor_is_readable_while_there_are_results);
    tcase_add_test(tests, a_result_from_before_the_descriptor_makes_it_readable);
    tcase_add_test(tests, a_request_that_the_library_refuses_makes_it_readable);
    tcase_add_test(tests, a_result_that_a_blocking_call_drained_makes_it_readable);
    tcase_add_test(tests, edge_triggered_epoll_misses_no_result);
    tcase_add_test(tests, threads_in_blocking_calls_steal_no_wake_up);
    tcase_add_test(tests, it_reports_the_death_of_the_broker_and_serves_the_next);
    tcase_add_test(tests, signals_end_no_wait);
    return suite;
}
