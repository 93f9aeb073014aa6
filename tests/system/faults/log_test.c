/* A log that nobody reads holds nothing up. */
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "tests/fixtures/support/system.h"

static int open_full_pipe(const char *path)
{
    require(mkfifo(path, 0600) == 0);
    int pipe = open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC);
    while (write(pipe, (char[4096]){0}, 4096) > 0)
        ;
    return pipe;
}

static void evict(int64_t id)
{
    char command[64];
    imux_error error;
    snprintf(command, sizeof command, "{'command': 'evict', 'id': %" PRId64 "}", id);
    assert_ok(admin_command(command, NULL, &error));
}

START_TEST(the_broker_serves_and_restarts_with_its_log_full)
{
    static char text[4096];
    int pipe = open_full_pipe("full");
    supervisor_pid = process_spawn("full", LIST("bin/infermuxd", "plugins/scripted.so"));
    broker_await_restarts(0);
    require(kill(broker_pid, SIGKILL) == 0);
    broker_await_restarts(1);
    imux_client *first = client_connect(), *second = client_connect();
    evict(1);
    assert_scripted_answers(second);
    while (read(pipe, text, sizeof text - 1) > 0)
        ;
    evict(2);
    eventually(read(pipe, text, sizeof text - 1) > 0);
    assert_mentions(text, LIST("lines were dropped", "evicted"));
    imux_close(first);
    imux_close(second);
    require(kill(supervisor_pid, SIGTERM) == 0);
    process_join(supervisor_pid);
    supervisor_pid = broker_pid = 0;
    close(pipe);
}
END_TEST

START_TEST(the_broker_serves_with_a_terminal_that_nobody_reads)
{
    int terminal = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    require(terminal >= 0 && unlockpt(terminal) == 0);
    supervisor_pid = process_spawn(ptsname(terminal), LIST("bin/infermuxd", "plugins/scripted.so"));
    broker_await_restarts(0);
    /* Each failure logs over 100 bytes, and a terminal holds at most 68 KiB. */
    for (int i = 0; i < 1000; i++)
        ck_assert_int_eq(
            admin_command("{'command': 'unload', 'name': 'a model that is not there'}", NULL, NULL),
            IMUX_NOT_FOUND);
    require(kill(supervisor_pid, SIGTERM) == 0);
    process_join(supervisor_pid);
    supervisor_pid = broker_pid = 0;
    close(terminal);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite("log", &tests);
    tcase_add_test(tests, the_broker_serves_and_restarts_with_its_log_full);
    tcase_add_test(tests, the_broker_serves_with_a_terminal_that_nobody_reads);
    return suite;
}
