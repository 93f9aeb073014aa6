/* One client, many threads. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

#include "tests/fixtures/support/system.h"

enum { MOST_THREADS = 32 };

static imux_client *client;
static pthread_barrier_t starting_line;

static void run_together(int count, void *(*body)(void *number))
{
    pthread_t threads[MOST_THREADS];
    pthread_barrier_init(&starting_line, NULL, (unsigned)count);
    for (intptr_t i = 0; i < count; i++)
        require(pthread_create(&threads[i], NULL, body, (void *)i) == 0);
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    pthread_barrier_destroy(&starting_line);
}

static void *infer_own_values(void *number)
{
    pthread_barrier_wait(&starting_line);
    for (int64_t i = 0; i < 40; i++) {
        int64_t value = (intptr_t)number * 1000 + i;
        imux_tensor x = alloc_like(client, FLOATS("x", 0), IMUX_HOST);
        *(float *)x.data = (float)value;
        imux_result *result =
            infer(client, &REQUEST("scripted",
                                   INPUTS(DIRECTIVES(.value = value, .delay_us = value % 7 ? 0 : 300), x)));
        imux_release(x.buffer);
        assert_output(result, FLOATS("y", (float)value));
        expect_value(result, value);
    }
    return NULL;
}

START_TEST(threads_make_their_first_call_together)
{
    client = serve_scripted(_i ? "{name: narrower than the threads, window: 4}" : "");
    run_together(MOST_THREADS, infer_own_values);
    imux_close(client);
}
END_TEST

static void *connect_and_infer(void *number)
{
    pthread_barrier_wait(&starting_line);
    imux_client *own = client_connect();
    expect_value(infer(own, SCRIPTED(.value = (intptr_t)number)), (intptr_t)number);
    imux_close(own);
    return NULL;
}

START_TEST(threads_connect_together)
{
    broker_start(LIST("plugins/scripted.so"));
    run_together(MOST_THREADS, connect_and_infer);
}
END_TEST

enum { PRODUCERS = 3, CONSUMERS = 3, EACH = 400 };

static atomic_int deliveries[PRODUCERS * EACH];

static void produce(int64_t producer)
{
    for (int64_t value = producer * EACH; value < (producer + 1) * EACH; value++) {
        imux_status status;
        while ((status = imux_submit(
                    client, &REQUEST("scripted", INPUTS(DIRECTIVES(.value = value)), .user = (void *)value),
                    NULL, NULL)) == IMUX_WOULD_BLOCK)
            usleep(100);
        require(status == IMUX_OK);
    }
}

static void consume(void)
{
    int64_t latest[PRODUCERS] = {0};
    for (int i = 0; i < PRODUCERS * EACH / CONSUMERS; i++) {
        imux_result *result = next_result(client);
        int64_t value = (intptr_t)result->user;
        require(value >= latest[value / EACH]);
        latest[value / EACH] = value;
        atomic_fetch_add_explicit(&deliveries[value], 1, memory_order_relaxed);
        expect_value(result, value);
    }
}

static void *produce_or_consume(void *number)
{
    if ((intptr_t)number < PRODUCERS)
        produce((intptr_t)number);
    else
        consume();
    return NULL;
}

START_TEST(several_waiters_receive_each_result_once)
{
    client = serve_scripted("{name: narrow, window: 16}");
    run_together(PRODUCERS + CONSUMERS, produce_or_consume);
    for (size_t i = 0; i < COUNT_OF(deliveries); i++)
        require(deliveries[i] == 1);
    assert_no_result(client);
    imux_close(client);
}
END_TEST

static void *overtake_a_sleeper(void *number)
{
    if ((intptr_t)number == 0) {
        expect_value(infer(client, SCRIPTED(.value = 1, .gate = 1)), 1);
        return NULL;
    }
    gate_await(1);
    expect_value(infer(client, SCRIPTED(.value = 2, .delay_us = 5000)), 2);
    require(imux_wait(client, 5, &(imux_result *){0}, NULL) == IMUX_TIMEOUT);
    imux_error error;
    imux_signature *signature;
    assert_ok(imux_describe(client, "scripted", WAIT_LIMIT_MS, &signature, &error));
    imux_free(signature);
    gate_open(1);
    return NULL;
}

START_TEST(a_thread_that_waits_long_holds_no_other_up)
{
    client = serve_scripted("");
    run_together(2, overtake_a_sleeper);
    imux_close(client);
}
END_TEST

static void *take_over_from_a_waiter(void *number)
{
    if ((intptr_t)number == 0) {
        require(imux_wait(client, 50, &(imux_result *){0}, NULL) == IMUX_TIMEOUT);
        gate_open(1);
    } else {
        usleep(10000); /* makes it likely, not necessary, that the other thread is the one draining */
        expect_value(infer(client, SCRIPTED(.value = 1, .gate = 1)), 1);
    }
    return NULL;
}

START_TEST(a_waiter_that_times_out_hands_over_to_the_next)
{
    client = serve_scripted("");
    run_together(2, take_over_from_a_waiter);
    imux_close(client);
}
END_TEST

static void *ask_for_metadata(void *number)
{
    pthread_barrier_wait(&starting_line);
    for (int i = 0; i < 30; i++) {
        imux_error error;
        imux_signature *signature;
        bool is_scripted = ((intptr_t)number + i) % 2;
        assert_ok(
            imux_describe(client, is_scripted ? "scripted" : "echo", WAIT_LIMIT_MS, &signature, &error));
        require(signature->output_count == (is_scripted ? 3 : 1));
        imux_free(signature);
        assert_scripted_answers(client);
    }
    return NULL;
}

START_TEST(each_thread_gets_the_metadata_that_it_asked_for)
{
    broker_start(LIST("plugins/scripted.so", "plugins/echo.so"));
    client = client_connect();
    run_together(8, ask_for_metadata);
    imux_close(client);
}
END_TEST

static atomic_int lost, returned;

static void *wait_for_the_end(void *number)
{
    imux_result *result;
    if ((intptr_t)number == 0) {
        eventually(report_number("status.requests.in_flight") == 4);
        require(kill(broker_pid, SIGKILL) == 0);
        broker_await_restarts(1);
        gate_open(1);
        eventually(returned == 6);
        submit(client, SCRIPTED(.value = 7));
        submit(client, SCRIPTED(.value = 7));
    } else if ((intptr_t)number <= 6) {
        imux_status status = imux_infer(client, SCRIPTED(.gate = 1), IMUX_FOREVER, &result, NULL);
        require(status == IMUX_OK || status == IMUX_BROKER_LOST);
        lost += status == IMUX_BROKER_LOST;
        imux_result_release(result);
        returned++;
    } else {
        require(imux_wait(client, IMUX_FOREVER, &result, NULL) == IMUX_OK);
        expect_value(result, 7);
    }
    return NULL;
}

/* Four threads wait for their requests, two for room in the window, and two for any result. */
START_TEST(a_restart_fails_what_was_sent_and_no_other_wait)
{
    client = serve_scripted("{name: narrow, window: 4}");
    run_together(9, wait_for_the_end);
    ck_assert_int_eq(lost, 4);
    imux_close(client);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite_in_every_lane("threads", &tests);
    tcase_add_loop_test(tests, threads_make_their_first_call_together, 0, 2);
    tcase_add_test(tests, threads_connect_together);
    tcase_add_test(tests, several_waiters_receive_each_result_once);
    tcase_add_test(tests, a_thread_that_waits_long_holds_no_other_up);
    tcase_add_test(tests, a_waiter_that_times_out_hands_over_to_the_next);
    tcase_add_test(tests, each_thread_gets_the_metadata_that_it_asked_for);
    tcase_add_test(tests, a_restart_fails_what_was_sent_and_no_other_wait);
    return suite;
}
