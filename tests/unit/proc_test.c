#include "shared/util/proc.h"

#include <limits.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "shared/util/pages.h"
#include "shared/util/util.h"
#include "tests/fixtures/support/test.h"

START_TEST(a_name_cannot_pass_for_the_state)
{
    static const char name[] = "a) R (\n) Z";
    pid_t child = fork();
    if (child == 0)
        _exit(prctl(PR_SET_NAME, name) || raise(SIGSTOP));
    ck_assert_int_eq(waitpid(child, NULL, WUNTRACED), child);
    struct proc_stat stat;
    ck_assert(proc_read_stat(child, &stat));
    ck_assert_str_eq(stat.name, name);
    ck_assert_int_eq(stat.state, 'T');
    kill(child, SIGKILL);
}
END_TEST

START_TEST(resident_memory_grows_with_touched_pages)
{
    void *pages;
    imux_error error;
    assert_ok(pages_map(16 * MIB, &pages, &error));
    size_t before = proc_resident_bytes(PROC_SELF);
    memset(pages, 1, 16 * MIB);
    ck_assert_uint_gt(proc_resident_bytes(getpid()), before + 8 * MIB);
    pages_unmap(pages, 16 * MIB);
}
END_TEST

START_TEST(what_is_absent_is_reported)
{
    size_t bytes;
    ck_assert(!proc_read_stat(INT_MAX, &(struct proc_stat){0}));
    ck_assert(!proc_read_size(PROC_SELF, "status", "Vm", &bytes));
    ck_assert_uint_eq(proc_resident_bytes(INT_MAX), 0);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("proc");
    TCase *tests = tcase_create("proc");
    tcase_add_test(tests, a_name_cannot_pass_for_the_state);
    tcase_add_test(tests, resident_memory_grows_with_touched_pages);
    tcase_add_test(tests, what_is_absent_is_reported);
    suite_add_tcase(suite, tests);
    return suite;
}
