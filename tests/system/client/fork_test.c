/* A forked child becomes a client of its own, and its parent notices nothing. */
#include <poll.h>
#include <pthread.h>

#include "tests/fixtures/support/system.h"

static void infer_own_pid(void *client)
{
    for (int i = 0; i < 20; i++)
        expect_value(infer(client, SCRIPTED(.value = getpid())), getpid());
    imux_close(client);
}

static void infer_and_linger(void *client)
{
    assert_scripted_answers(client);
    gate_pass(1, NULL);
    infer_own_pid(client);
}

START_TEST(workers_forked_after_connecting_are_clients_of_their_own)
{
    imux_client *client = serve_scripted("");
    assert_scripted_answers(client);
    pid_t workers[8];
    for (size_t i = 0; i < COUNT_OF(workers); i++)
        workers[i] = process_fork(infer_and_linger, client);
    eventually(report_number("status.clients") == 1 + COUNT_OF(workers));
    gate_open(1);
    assert_scripted_answers(client);
    for (size_t i = 0; i < COUNT_OF(workers); i++)
        process_join(workers[i]);
    eventually(report_number("status.clients") == 1);
    ck_assert_int_eq(report_number("clients.0.pid"), getpid());
    infer_own_pid(client);
}
END_TEST

static void see_only_own_results(void *client)
{
    assert_no_result(client);
    imux_error error;
    struct pollfd descriptor = {.events = POLLIN};
    assert_ok(imux_descriptor(client, &descriptor.fd, &error));
    submit(client, SCRIPTED(.value = 100, .delay_us = 2000));
    require(poll(&descriptor, 1, WAIT_LIMIT_MS) == 1);
    expect_value(next_result(client), 100);
    assert_no_result(client);
    imux_close(client);
    require(process_mappings(getpid(), ARENA_NAME) == 0);
}

START_TEST(requests_in_flight_stay_with_the_parent)
{
    imux_client *client = serve_scripted("");
    imux_error error;
    assert_ok(imux_descriptor(client, &(int){0}, &error));
    submit(client, SCRIPTED(.value = 1));
    submit(client, SCRIPTED(.value = 2, .gate = 1));
    submit(client, SCRIPTED(.value = 3));
    eventually(report_number("status.requests.succeeded") == 2);
    assert_scripted_answers(client);
    process_join(process_fork(see_only_own_results, client));
    gate_open(1);
    for (int64_t value = 1; value <= 3; value++)
        expect_value(next_result(client), value);
    imux_close(client);
}
END_TEST

static struct {
    imux_client *client;
    imux_tensor x;
    imux_result *result;
} inherited;

static void use_inherited(void *unused)
{
    (void)unused;
    assert_output(inherited.result, FLOATS("y", 1, 2));
    ((float *)inherited.x.data)[0] = 8;
    ((float *)imux_output(inherited.result, "y")->data)[0] = 9;
    expect_output(infer(inherited.client, &REQUEST("scripted", INPUTS(DIRECTIVES(0), inherited.x))),
                  FLOATS("y", 8, 2));
    imux_release(inherited.x.buffer);
    expect_output(inherited.result, FLOATS("y", 9, 2));
    infer_own_pid(inherited.client);
    require(process_mappings(getpid(), ARENA_NAME) == 0);
}

START_TEST(a_child_reads_writes_and_releases_what_it_inherited_in_private)
{
    imux_client *client = inherited.client = serve_scripted("");
    inherited.x = alloc_like(client, FLOATS("x", 0, 0), IMUX_HOST);
    memcpy(inherited.x.data, (float[]){1, 2}, inherited.x.size);
    inherited.result = infer(client, &REQUEST("scripted", INPUTS(DIRECTIVES(0), inherited.x)));
    process_join(process_fork(use_inherited, NULL));
    expect_output(infer(client, &REQUEST("scripted", INPUTS(DIRECTIVES(0), FLOATS("x", 5, 5)))),
                  FLOATS("y", 5, 5));
    expect_output(infer(client, &REQUEST("scripted", INPUTS(DIRECTIVES(0), inherited.x))), FLOATS("y", 1, 2));
    expect_output(inherited.result, FLOATS("y", 1, 2));
    imux_release(inherited.x.buffer);
    imux_close(client);
}
END_TEST

static void only_close(void *client)
{
    imux_close(client);
}

START_TEST(a_child_that_closes_leaves_the_parent_connected)
{
    imux_client *client = serve_scripted("");
    submit(client, SCRIPTED(.value = 1, .gate = 1));
    process_join(process_fork(only_close, client));
    gate_open(1);
    expect_value(next_result(client), 1);
    infer_own_pid(client);
}
END_TEST

static void linger_and_infer(void *client)
{
    gate_pass(1, NULL);
    infer_own_pid(client);
}

START_TEST(an_idle_child_does_not_keep_the_parents_slot)
{
    imux_client *client = serve_scripted("{name: single, clients: 1}");
    pid_t child = process_fork(linger_and_infer, client);
    gate_await(1);
    imux_close(client);
    eventually(report_number("status.clients") == 0);
    gate_open(1);
    process_join(child);
}
END_TEST

static void fork_again(void *client)
{
    process_join(process_fork(infer_own_pid, client));
    assert_scripted_answers(client);
    process_join(process_fork(infer_own_pid, client));
    infer_own_pid(client);
}

START_TEST(a_child_forks_in_turn)
{
    imux_client *client = serve_scripted("");
    process_join(process_fork(fork_again, client));
    infer_own_pid(client);
}
END_TEST

static atomic_bool finished;

static void *keep_busy(void *client)
{
    for (int64_t i = 0; !finished; i++)
        expect_value(infer(client, SCRIPTED(.value = i, .delay_us = i % 16 ? 0 : 500)), i);
    return NULL;
}

START_TEST(a_child_of_a_busy_threaded_parent_finds_no_lock_held)
{
    imux_client *client = serve_scripted("");
    pthread_t threads[3];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        require(pthread_create(&threads[i], NULL, keep_busy, client) == 0);
    eventually(report_number("status.requests.succeeded") > 300);
    for (int i = 0; i < 20; i++)
        process_join(process_fork(infer_own_pid, client));
    finished = true;
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        pthread_join(threads[i], NULL);
    imux_close(client);
}
END_TEST

static int count_inheritable(void)
{
    int count = 0;
    for (int descriptor = 0; descriptor < 256; descriptor++)
        count += fcntl(descriptor, F_GETFD) == 0;
    return count;
}

/* posix_spawn and system run no fork handlers. */
START_TEST(a_program_that_a_client_starts_inherits_no_descriptor)
{
    int before = count_inheritable();
    imux_client *client = serve_scripted("");
    imux_error error;
    assert_ok(imux_descriptor(client, &(int){0}, &error));
    ck_assert_int_eq(count_inheritable(), before);
    imux_close(client);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite_in_every_lane("fork", &tests);
    tcase_add_test(tests, workers_forked_after_connecting_are_clients_of_their_own);
    tcase_add_test(tests, requests_in_flight_stay_with_the_parent);
    tcase_add_test(tests, a_child_reads_writes_and_releases_what_it_inherited_in_private);
    tcase_add_test(tests, a_child_that_closes_leaves_the_parent_connected);
    tcase_add_test(tests, an_idle_child_does_not_keep_the_parents_slot);
    tcase_add_test(tests, a_child_forks_in_turn);
    tcase_add_test(tests, a_child_of_a_busy_threaded_parent_finds_no_lock_held);
    tcase_add_test(tests, a_program_that_a_client_starts_inherits_no_descriptor);
    return suite;
}
