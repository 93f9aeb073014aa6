/* CPU quotas and memory limits, in made-up trees of cgroups. */
#include "shared/util/cgroups.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "shared/util/text.h"
#include "shared/util/util.h"
#include "tests/fixtures/support/test.h"

static const struct {
    const char *membership, *files;
    size_t cpus, bytes; /* 0 for no limit on memory */
} trees[] = {
    {"0::/a/b", "put a/b/cpu.max 'max 100000'", .cpus = SIZE_MAX},
    {"0::/a/b", "put a/b/cpu.max '250000 100000'; put c/cpu.max '1 100000'", .cpus = 3},
    {"0::/a/b", "put a/b/cpu.max '800000 100000'; put a/cpu.max '200000 100000'", .cpus = 2},
    {"0::/", "put cpu.max '5000 100000'", .cpus = 1},
    {"0::/name:with:colons", "put name:with:colons/cpu.max '400000 100000'", .cpus = 4},
    {"3:memory:/x\n2:cpu,cpuacct:/docker/x",
     "put cpu,cpuacct/cpu.cfs_quota_us 150000; put cpu,cpuacct/cpu.cfs_period_us 50000", .cpus = 3},
    {"1:cpu:/", "put cpu/cpu.cfs_quota_us -1; put cpu/cpu.cfs_period_us 100000", .cpus = SIZE_MAX},
    {"0::/a/b", "put a/b/memory.max max; put a/memory.max 4096; put a/b/memory.high 8192", .cpus = SIZE_MAX,
     4096},
    {"0::/a", "put a/memory.max 8192; put a/memory.high 1024", .cpus = SIZE_MAX, 1024},
    {"3:memory:/x\n2:cpu:/y", "put memory/x/memory.limit_in_bytes 2048; put cpu/y/memory.limit_in_bytes 1",
     .cpus = SIZE_MAX, 2048},
    {"nonsense", "put cpu.max '100000 100000'", .cpus = SIZE_MAX},
};

START_TEST(the_least_limit_counts)
{
    char folder[] = "/tmp/imux-cpus-XXXXXX", script[512] = "", removal[64] = "";
    ck_assert(mkdtemp(folder) && chdir(folder) == 0);
    text_append(script, sizeof script,
                "put() { mkdir -p $(dirname root/$1) && echo $2 >root/$1; }; echo '%s' >membership; %s",
                trees[_i].membership, trees[_i].files);
    text_append(removal, sizeof removal, "rm -r %s", folder);
    ck_assert_int_eq(system(script), 0);
    struct cgroup_files files = {"membership", "root"};
    size_t cpus = cgroup_cpu_quota(files), bytes = cgroup_memory_limit(files);
    ck_assert_int_eq(system(removal), 0);
    ck_assert_uint_eq(cpus, trees[_i].cpus);
    ck_assert_uint_eq(bytes, trees[_i].bytes ?: SIZE_MAX);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("cgroups");
    TCase *tests = tcase_create("cgroups");
    tcase_add_loop_test(tests, the_least_limit_counts, 0, COUNT_OF(trees));
    suite_add_tcase(suite, tests);
    return suite;
}
