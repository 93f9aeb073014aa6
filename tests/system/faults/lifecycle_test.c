/* How the broker claims its socket, starts, drains and stops. */
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "tests/fixtures/support/system.h"

enum { LOADING = 1, RUNNING = 2, CONNECTING = 3 }; /* gates */

static void connect_and_ask(void *unused)
{
    (void)unused;
    gate_mark(CONNECTING, "reached");
    imux_client *client = client_connect();
    assert_scripted_answers(client);
    imux_close(client);
}

static void launch_slow_loader(void)
{
    file_write("config.yaml", "models: [{path: plugins/scripted.so, options: {load_gate: 1}}]");
    broker_launch(LIST("--config", "config.yaml"));
    gate_await(LOADING);
}

START_TEST(connecting_waits_for_a_broker_that_is_absent_and_then_starting)
{
    imux_error error;
    imux_client *client;
    assert_fails(imux_connect(NULL, 0, &client, &error), IMUX_UNAVAILABLE, "/socket");
    int64_t start = clock_now();
    assert_fails(imux_connect(NULL, 30, &client, &error), IMUX_UNAVAILABLE, "no broker");
    ck_assert_int_ge(clock_now() - start, 30 * MILLISECOND);
    pid_t early = process_fork(connect_and_ask, NULL);
    gate_await(CONNECTING);
    launch_slow_loader();
    ck_assert(report_says("status.state", "Initialization"));
    assert_fails(imux_connect(NULL, 0, &client, &error), IMUX_UNAVAILABLE, "starting");
    const char *output;
    ck_assert_int_eq(process_run(LIST("bin/infermuxctl", "status"), &output), 1);
    gate_open(LOADING);
    process_join(early);
}
END_TEST

START_TEST(sigterm_while_loading_ends_the_broker_cleanly)
{
    launch_slow_loader();
    require(kill(broker_pid, SIGTERM) == 0);
    eventually(!report_says("status.state", "Initialization"));
    gate_open(LOADING);
    ck_assert_int_eq(broker_wait(), 0);
    ck_assert(!file_exists("socket"));
}
END_TEST

START_TEST(sigterm_and_sigint_drain_running_and_queued_requests)
{
    broker_serve("models: [{path: plugins/scripted.so, instances: 1}]");
    imux_client *client = client_connect();
    for (int64_t i = 0; i < 5; i++)
        submit(client, SCRIPTED(.value = i, .gate = RUNNING));
    eventually(report_number("status.requests.in_flight") == 5);
    require(kill(broker_pid, _i ? SIGINT : SIGTERM) == 0);
    eventually(report_says("status.state", "Draining"));
    imux_error error;
    assert_fails(imux_connect(NULL, 0, &(imux_client *){0}, &error), IMUX_UNAVAILABLE, "");
    submit(client, SCRIPTED(.value = 5));
    assert_infer_fails(client, SCRIPTED(0), IMUX_UNAVAILABLE, LIST("broker"));
    gate_open(RUNNING);
    ck_assert_int_eq(broker_wait(), 0);
    for (int64_t i = 0; i < 5; i++)
        expect_value(next_result(client), i);
    expect_failure(next_result(client), IMUX_UNAVAILABLE, LIST("broker"));
    assert_no_result(client);
    imux_close(client);
    ck_assert(!file_exists("socket") && !file_exists("socket.nng") && !file_exists("socket.lock"));
}
END_TEST

static void terminate_during(const imux_request *request, int exit_status)
{
    broker_serve("{drain_seconds: 0, models: [{path: plugins/scripted.so}]}");
    imux_client *client = client_connect();
    submit(client, request);
    gate_await(RUNNING);
    require(kill(broker_pid, SIGTERM) == 0);
    expect_failure(next_result(client), IMUX_BROKER_LOST, LIST("broker"));
    ck_assert_int_eq(broker_wait(), exit_status);
    imux_close(client);
}

START_TEST(a_run_that_outlasts_the_drain_is_interrupted)
{
    terminate_during(SCRIPTED(.gate = RUNNING), 0);
    ck_assert(gate_was_interrupted(RUNNING));
}
END_TEST

START_TEST(a_run_that_ignores_the_interrupt_is_left_behind)
{
    terminate_during(SCRIPTED(.gate = RUNNING, .uninterruptible = true), 1);
    assert_mentions(broker_log(), LIST("ignores"));
}
END_TEST

START_TEST(a_second_broker_is_refused_and_the_first_goes_on)
{
    imux_client *client = serve("plugins/scripted.so");
    assert_start_fails(LIST("plugins/echo.so"), LIST("already", getenv("INFERMUX_SOCKET")));
    assert_scripted_answers(client);
    imux_close(client);
    connect_and_ask(NULL);
}
END_TEST

START_TEST(a_stale_socket_and_status_page_are_replaced)
{
    broker_start(LIST("plugins/echo.so"));
    char page[NAME_MAX];
    snprintf(page, sizeof page, "/dev/shm%.64s", file_read("socket.lock"));
    broker_kill();
    ck_assert(file_exists("socket") && file_exists(page));
    pid_t early = process_fork(connect_and_ask, NULL);
    gate_await(CONNECTING);
    broker_start(LIST("plugins/scripted.so"));
    process_join(early);
    ck_assert(!file_exists(page));
}
END_TEST

START_TEST(a_regular_file_in_the_way_is_left_alone)
{
    for (const char *const *path = LIST("socket", "socket.nng"); *path; path++) {
        file_write(*path, "precious");
        assert_start_fails(LIST("plugins/scripted.so"), LIST(*path, "not a socket"));
        ck_assert_str_eq(file_read(*path), "precious");
        unlink(*path);
    }
}
END_TEST

START_TEST(the_socket_of_another_program_is_left_alone)
{
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_un address = {AF_UNIX, "socket"};
    require(bind(listener, (struct sockaddr *)&address, sizeof address) == 0 && listen(listener, 1) == 0);
    assert_start_fails(LIST("plugins/scripted.so"), LIST("another program"));
    ck_assert(file_exists("socket"));
    close(listener);
}
END_TEST

START_TEST(the_default_socket_is_private_and_in_the_runtime_folder)
{
    unsetenv("INFERMUX_SOCKET");
    broker_start(LIST("plugins/scripted.so"));
    connect_and_ask(NULL);
    struct stat folder, control;
    require(stat("infermux", &folder) == 0 && stat("infermux/socket", &control) == 0);
    ck_assert_uint_eq((folder.st_mode | control.st_mode) & (S_IRWXG | S_IRWXO), 0);
}
END_TEST

START_TEST(a_default_folder_that_others_can_write_is_refused)
{
    unsetenv("INFERMUX_SOCKET");
    require(mkdir("infermux", 0) == 0 && chmod("infermux", 0777) == 0);
    assert_start_fails(LIST("plugins/scripted.so"), LIST("only this user"));
    imux_error error;
    assert_fails(imux_connect(NULL, 0, &(imux_client *){0}, &error), IMUX_PERMISSION_DENIED,
                 "only this user");
}
END_TEST

START_TEST(an_explicit_socket_overrides_the_environment)
{
    broker_launch(LIST("--socket", "new folder/s", "plugins/scripted.so"));
    imux_error error;
    imux_client *client;
    assert_ok(imux_connect(&(imux_options){.socket = "new folder/s"}, WAIT_LIMIT_MS, &client, &error));
    assert_scripted_answers(client);
    imux_close(client);
    ck_assert(!file_exists("socket"));
    setenv("INFERMUX_SOCKET", "new folder/s", 1); /* where the fixture looks */
}
END_TEST

START_TEST(a_socket_path_that_is_too_long_is_refused)
{
    char path[200] = "";
    memset(path, 's', sizeof path - 1);
    assert_start_fails(LIST("--socket", path, "plugins/scripted.so"), LIST("bytes, not 199"));
    imux_error error;
    assert_fails(imux_connect(&(imux_options){.socket = path}, WAIT_LIMIT_MS, &(imux_client *){0}, &error),
                 IMUX_INVALID_ARGUMENT, "199");
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite_in_every_lane("lifecycle", &tests);
    tcase_add_test(tests, connecting_waits_for_a_broker_that_is_absent_and_then_starting);
    tcase_add_test(tests, sigterm_while_loading_ends_the_broker_cleanly);
    tcase_add_loop_test(tests, sigterm_and_sigint_drain_running_and_queued_requests, 0, 2);
    tcase_add_test(tests, a_run_that_outlasts_the_drain_is_interrupted);
    tcase_add_test(tests, a_run_that_ignores_the_interrupt_is_left_behind);
    tcase_add_test(tests, a_second_broker_is_refused_and_the_first_goes_on);
    tcase_add_test(tests, a_stale_socket_and_status_page_are_replaced);
    tcase_add_test(tests, a_regular_file_in_the_way_is_left_alone);
    tcase_add_test(tests, the_socket_of_another_program_is_left_alone);
    tcase_add_test(tests, the_default_socket_is_private_and_in_the_runtime_folder);
    tcase_add_test(tests, a_default_folder_that_others_can_write_is_refused);
    tcase_add_test(tests, an_explicit_socket_overrides_the_environment);
    tcase_add_test(tests, a_socket_path_that_is_too_long_is_refused);
    return suite;
}
