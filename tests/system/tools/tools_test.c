/* The programs that come with the broker. */
#include <stdlib.h>

#include "tests/fixtures/support/system.h"

START_TEST(every_program_gives_help_and_its_version)
{
    for (const char *const *program =
             LIST("bin/infermuxd", "bin/infermuxctl", "bin/infermux-bench", "bin/infermux-demo");
         *program; program++) {
        assert_mentions(process_expect(LIST(*program, "--help"), 0), LIST("Usage:"));
        assert_mentions(process_expect(LIST(*program, "--version"), 0), LIST(IMUX_VERSION));
    }
}
END_TEST

/* On the real GPU or else the CPU, since the double is too slow for so many kernels. */
START_TEST(the_demo_classifies_digits)
{
    if (on_real_driver())
        use_gpu();
    const char *output = process_expect(LIST("bin/infermux-demo"), 0);
    assert_mentions(output,
                    LIST("Accuracy", "Latency", "Throughput", on_real_driver() ? "on cuda" : "on cpu"));
    ck_assert_double_ge(strtod(strstr(output, "Accuracy") + strlen("Accuracy"), NULL), 95);
}
END_TEST

START_TEST(the_benchmark_measures_a_file_and_a_running_broker)
{
    assert_mentions(process_expect(LIST("bin/infermux-bench", "--seconds", "0.02", "--repeats", "1",
                                        "--clients", "2", "models/affine.onnx"),
                                   0),
                    LIST("in-process", "auto", "nng"));
    broker_start(LIST("models/affine.onnx"));
    json_t *results = json_loads(process_expect(LIST("bin/infermux-bench", "--seconds", "0.02", "--repeats",
                                                     "1", "--json", "--socket", "socket", "affine"),
                                                0),
                                 0, NULL);
    ck_assert_ptr_nonnull(results);
    json_decref(results);
    ck_assert_int_gt(report_number("models.0.succeeded"), 0);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite("tools", &tests);
    tcase_add_test(tests, every_program_gives_help_and_its_version);
    tcase_add_test(tests, the_demo_classifies_digits);
    tcase_add_test(tests, the_benchmark_measures_a_file_and_a_running_broker);
    return suite;
}
