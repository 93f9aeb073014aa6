/* CPU quotas, in made-up trees of cgroups. */
#include "shared/util/cpus.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "shared/util/text.h"
#include "shared/util/util.h"
#include "tests/fixtures/support/test.h"

static const struct {
    const char *membership, *files;
    int cpus;
} trees[] = {
    {"0::/a/b", "put a/b/cpu.max 'max 100000'", INT_MAX},
    {"0::/a/b", "put a/b/cpu.max '250000 100000'; put c/cpu.max '1 100000'", 3},
    {"0::/a/b", "put a/b/cpu.max '800000 100000'; put a/cpu.max '200000 100000'", 2},
    {"0::/", "put cpu.max '5000 100000'", 1},
    {"0::/name:with:colons", "put name:with:colons/cpu.max '400000 100000'", 4},
    {"3:memory:/x\n2:cpu,cpuacct:/docker/x",
     "put cpu,cpuacct/cpu.cfs_quota_us 150000; put cpu,cpuacct/cpu.cfs_period_us 50000", 3},
    {"1:cpu:/", "put cpu/cpu.cfs_quota_us -1; put cpu/cpu.cfs_period_us 100000", INT_MAX},
    {"nonsense", "put cpu.max '100000 100000'", INT_MAX},
};

START_TEST(the_least_quota_counts)
{
    char folder[] = "/tmp/imux-cpus-XXXXXX", script[512] = "", removal[64] = "";
    ck_assert(mkdtemp(folder) && chdir(folder) == 0);
    text_append(script, sizeof script,
                "put() { mkdir -p $(dirname root/$1) && echo $2 >root/$1; }; echo '%s' >membership; %s",
                trees[_i].membership, trees[_i].files);
    text_append(removal, sizeof removal, "rm -r %s", folder);
    ck_assert_int_eq(system(script), 0);
    int cpus = cpu_quota("membership", "root");
    ck_assert_int_eq(system(removal), 0);
    ck_assert_int_eq(cpus, trees[_i].cpus);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("cpus");
    TCase *tests = tcase_create("cpus");
    tcase_add_loop_test(tests, the_least_quota_counts, 0, COUNT_OF(trees));
    suite_add_tcase(suite, tests);
    return suite;
}
