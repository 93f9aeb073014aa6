/* The socket's files are removed while the broker serves, as a cleaner of /tmp does. */
#include <signal.h>
#include <stdlib.h>

#include "tests/fixtures/support/system.h"

#define OTHER_BROKER LIST("bin/infermuxd", "plugins/echo.so")

static imux_client *serve_in_folder(bool is_supervised)
{
    setenv("INFERMUX_SOCKET", "run/socket", 1);
    broker_start(is_supervised ? LIST("plugins/scripted.so")
                               : LIST("--no-supervisor", "plugins/scripted.so"));
    return client_connect();
}

static void remove_folder(void)
{
    process_expect(LIST("/bin/rm", "-r", "run"), 0);
}

static void assert_newcomer_is_served(void)
{
    imux_client *client = client_connect();
    assert_scripted_answers(client);
    imux_close(client);
}

START_TEST(a_folder_that_was_removed_is_made_again)
{
    imux_client *client = serve_in_folder(_i);
    remove_folder();
    assert_scripted_answers(client);
    assert_newcomer_is_served();
    assert_scripted_answers(client);
    assert_start_fails(LIST("plugins/echo.so"), LIST("another broker"));
    ck_assert_int_eq(report_number("status.restarts"), 0);
    imux_close(client);
    broker_stop();
    ck_assert_int_eq(rmdir("run"), 0);
}
END_TEST

START_TEST(a_single_file_that_was_removed_is_made_again)
{
    const char *path = LIST("run/socket", "run/socket.nng", "run/socket.lock")[_i];
    imux_close(serve_in_folder(true));
    require(unlink(path) == 0);
    eventually(file_exists(path));
    assert_newcomer_is_served();
}
END_TEST

START_TEST(a_restart_makes_the_folder_again)
{
    imux_close(serve_in_folder(true));
    remove_folder();
    require(kill(broker_pid, SIGKILL) == 0);
    broker_await_restarts(1);
    assert_newcomer_is_served();
}
END_TEST

enum ending { NOTICES, NOTICES_UNSUPERVISED, IS_STOPPED, CRASHES, ENDINGS };

/* The first daemon is frozen meanwhile, so that it cannot make the folder again before the second has. */
START_TEST(another_brokers_sockets_are_left_alone)
{
    imux_close(serve_in_folder(_i != NOTICES_UNSUPERVISED));
    require(kill(supervisor_pid, SIGSTOP) == 0);
    eventually(process_is_all(supervisor_pid, 'T'));
    remove_folder();
    pid_t other = process_spawn("other.log", OTHER_BROKER);
    imux_close(client_connect());
    if (_i == IS_STOPPED || _i == CRASHES)
        require(kill(broker_pid, _i == CRASHES ? SIGKILL : SIGTERM) == 0);
    if (_i == IS_STOPPED)
        eventually(process_is_all(broker_pid, 'Z'));
    require(kill(supervisor_pid, SIGCONT) == 0);
    ck_assert_int_eq(broker_wait(), _i != IS_STOPPED);
    if (_i != IS_STOPPED)
        assert_mentions(broker_log(), LIST("another broker is already serving at 'run/socket'"));
    imux_client *client = client_connect();
    expect_output(infer(client, &REQUEST("echo", INPUTS(FLOATS("x", 1)))), FLOATS("y", 1));
    imux_close(client);
    require(kill(other, SIGTERM) == 0);
    process_join(other);
    ck_assert(!strstr(file_read("other.log"), "removed"));
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite("socket_files", &tests);
    tcase_add_loop_test(tests, a_folder_that_was_removed_is_made_again, 0, 2);
    tcase_add_loop_test(tests, a_single_file_that_was_removed_is_made_again, 0, 3);
    tcase_add_test(tests, a_restart_makes_the_folder_again);
    tcase_add_loop_test(tests, another_brokers_sockets_are_left_alone, 0, ENDINGS);
    return suite;
}
