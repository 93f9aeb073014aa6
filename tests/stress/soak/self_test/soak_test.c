/* A short soak passes, and each of its checks catches the fault that it is there for. */
#include <stdlib.h>

#include "tests/fixtures/support/scratch.h"
#include "tests/fixtures/support/system.h"

static const struct {
    const char *variable, *value, *verdict;
} faults[] = {
    {"WAIT_DEFECT", "lose", "is lost"},
    {"WAIT_DEFECT", "repeat", "came again"},
    {"WAIT_DEFECT", "skip", "came out of order"},
    {"WAIT_DEFECT", "fail", "failed for no reason: injected"},
    {"WAIT_DEFECT", "leak", "the descriptors of the client grew"},
    {"RECORDER_DEFECT", "wrong", "has a wrong value"},
    {"RECORDER_DEFECT", "twice", "was run twice"},
    {"RECORDER_DEFECT", "unnoted", "succeeded without running"},
    {"RECORDER_DEFECT", "refuse", "failed for no reason"},
    {"RECORDER_DEFECT", "memory", "the memory of the broker grew"},
    {"RECORDER_DEFECT", "descriptor", "the descriptors of the broker grew"},
    {"RECORDER_DEFECT", "mapping", "the mappings of the broker grew"},
};

static int soak(const char *seconds, const char *clients, const char **output)
{
    setenv("INFERMUX_SOAK_SECONDS", seconds, 1);
    setenv("INFERMUX_SOAK_CLIENTS", clients, 1);
    /* A second level of folders would make the socket's path too long. */
    unsetenv("TMPDIR");
    return process_run(LIST(build_path("tests/soak")), output);
}

START_TEST(a_short_soak_passes)
{
    const char *output;
    ck_assert_msg(soak("5", "64", &output) == 0, "%.3000s", output);
    assert_mentions(output, LIST("results were right"));
}
END_TEST

START_TEST(a_soak_fails_at_a_fault)
{
    const char *output;
    setenv(faults[_i].variable, faults[_i].value, 1);
    setenv("LD_PRELOAD", build_path("tests/faulty_wait.so"), 1);
    ck_assert_int_ne(soak("1", "16", &output), 0);
    assert_mentions(output, LIST(faults[_i].verdict));
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite("soak", &tests);
    tcase_add_test(tests, a_short_soak_passes);
    if (needs_no_sanitizer()) {
        /* The short soak then compares only descriptors. */
        test_skip("a_short_soak_leaves_memory_flat", needs_no_sanitizer());
        test_skip(a_soak_fails_at_a_fault->name, needs_no_sanitizer());
    } else {
        tcase_add_loop_test(tests, a_soak_fails_at_a_fault, 0, COUNT_OF(faults));
    }
    return suite;
}
