/* The fixture can fail. Each test here runs this program again, to make one mistake, and reads the verdict.
 */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "shared/util/text.h"
#include "tests/fixtures/support/system.h"

static void leak_descriptor(void)
{
    require(open("/dev/null", O_RDONLY) >= 0);
}

static void leak_result(void)
{
    imux_client *client = client_connect();
    infer(client, SCRIPTED(.value = 1));
    imux_close(client);
}

static void end_broker_badly(void)
{
    require(kill(supervisor_pid, SIGKILL) == 0);
}

static void draw_sanitizer_report(void)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/2", broker_pid);
    file_write(path, "ERROR: PretendSanitizer\n");
}

static void get_interrupted(void)
{
    require(kill(getppid(), SIGKILL) == 0 && raise(SIGKILL) == 0);
}

static const struct mistake {
    void (*make)(void);
    const char *verdict;
} mistakes[] = {
    {leak_descriptor, "the test leaked descriptors: 1"},
    {leak_result, "the test leaked an arena"},
    {end_broker_badly, "broker_wait() == 137"},
    {draw_sanitizer_report, "ERROR: PretendSanitizer"},
    {get_interrupted, "Running suite"},
};

START_TEST(make_one_mistake)
{
    broker_start(LIST("plugins/scripted.so"));
    char folder[PATH_MAX];
    require(getcwd(folder, sizeof folder));
    printf("traces: /proc/%d/cwd /dev/shm%s %s\n", broker_pid, file_read("socket.lock"), folder);
    fflush(stdout);
    mistakes[_i].make();
}
END_TEST

START_TEST(a_mistake_fails_its_test_and_leaves_no_trace)
{
    char number[16] = "", traces[3][PATH_MAX];
    text_append(number, sizeof number, "%d", _i);
    setenv("INFERMUX_TEST_MISTAKE", number, 1);
    setenv("CK_VERBOSITY", "normal", 1);
    const char *output;
    ck_assert_int_ne(process_run(LIST("/proc/self/exe"), &output), 0);
    assert_mentions(output, LIST(mistakes[_i].verdict, "traces: "));
    ck_assert_int_eq(sscanf(strstr(output, "traces: "), "%*s %s %s %s", traces[0], traces[1], traces[2]), 3);
    for (size_t i = 0; i < COUNT_OF(traces); i++)
        eventually(!file_exists(traces[i]));
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite("fixture", &tests);
    const char *mistake = getenv("INFERMUX_TEST_MISTAKE");
    if (mistake)
        tcase_add_loop_test(tests, make_one_mistake, mistake[0] - '0', mistake[0] - '0' + 1);
    else
        tcase_add_loop_test(tests, a_mistake_fails_its_test_and_leaves_no_trace, 0, COUNT_OF(mistakes));
    return suite;
}
