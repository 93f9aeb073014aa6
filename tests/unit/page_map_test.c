/* Sweeps of a region whose allocator marks its blocks. */
#include <pthread.h>
#include <string.h>

#include "shared/protocol/ranges.h"
#include "shared/util/util.h"
#include "tests/fixtures/support/test.h"

#define BLOCK (128 * KIB)
enum { BLOCKS = 16, HELD = 4, ROUNDS = 20000 };

static struct ranges ranges;
static struct page_states states;
static imux_error error;

/* One byte stands for each block's contents, and a release zeroes it. */
static char contents[BLOCKS];

static void release(void *unused, struct extent blocks)
{
    (void)unused;
    memset(contents + blocks.offset / BLOCK, 0, blocks.size / BLOCK);
}

static size_t sweep_from(size_t offset, bool is_urgent, bool *has_more)
{
    struct sweep sweep = {.is_urgent = is_urgent};
    size_t released = page_map_sweep(&ranges.pages, offset, &sweep, release, NULL);
    *has_more = sweep.has_more;
    return released / BLOCK;
}

static uint32_t take(struct extent *range, size_t *added)
{
    uint32_t id = ranges_allocate(&ranges, range->size, &range->offset);
    return id && page_map_use(&ranges.pages, *range, added) ? id : 0;
}

static void set_up(void)
{
    assert_ok(ranges_init(&ranges, BLOCKS * BLOCK, IMUX_HOST, &error));
    page_map_init(&ranges.pages, &states, BLOCKS * BLOCK);
}

static void tear_down(void)
{
    ranges_destroy(&ranges);
}

START_TEST(a_block_goes_at_the_third_sweep_unless_it_is_used_again)
{
    size_t added = 0;
    bool has_more;
    for (int round = 0; round < 4; round++) {
        ranges_free(&ranges, take(&(struct extent){.size = 5 * BLOCK}, &added));
        for (int sweep = 0; sweep < 2; sweep++)
            ck_assert(sweep_from(0, false, &has_more) == 0 && has_more);
    }
    ck_assert_uint_eq(added, 4 * BLOCK);
    ck_assert(sweep_from(0, false, &has_more) == 4 && !has_more);
}
END_TEST

START_TEST(a_block_stays_while_any_of_it_is_in_use_or_pinned)
{
    size_t added = 0;
    bool has_more;
    uint32_t large = take(&(struct extent){.size = 4 * BLOCK + KIB}, &added),
             small = take(&(struct extent){.size = KIB}, &added);
    ranges_free(&ranges, large);
    ck_assert_uint_eq(sweep_from(2 * BLOCK + 1, true, &has_more), 1);
    ck_assert_uint_eq(sweep_from(0, true, &has_more), 2);
    ranges_free(&ranges, small);
    ck_assert_uint_eq(sweep_from(0, true, &has_more), 1);
}
END_TEST

START_TEST(whatever_a_client_writes_keeps_a_sweep_within_the_map)
{
    struct sweep sweep = {.is_urgent = true};
    memset(&states, 0xff, sizeof states);
    ck_assert(page_map_sweep(&ranges.pages, 0, &sweep, release, NULL) == 0 && !sweep.has_more);
}
END_TEST

static atomic_bool is_done;
static atomic_size_t swept;

static void *sweep_constantly(void *unused)
{
    for (bool has_more; !is_done;)
        swept += sweep_from(0, true, &has_more);
    return unused;
}

START_TEST(a_sweep_in_another_thread_never_takes_what_is_in_use)
{
    struct extent held[HELD];
    uint32_t ids[HELD] = {0};
    uint64_t seed = 1;
    size_t added = 0, lost = 0;
    pthread_t sweeper;
    ck_assert_int_eq(pthread_create(&sweeper, NULL, sweep_constantly, NULL), 0);
    for (int round = 0; round < ROUNDS || swept == 0; round++) {
        size_t i = test_random(&seed, HELD);
        if (ids[i]) {
            lost += memchr(contents + held[i].offset / BLOCK, 0, held[i].size / BLOCK) != NULL;
            ranges_free(&ranges, ids[i]);
        }
        held[i].size = (1 + test_random(&seed, 4)) * BLOCK;
        if ((ids[i] = take(&held[i], &added)))
            memset(contents + held[i].offset / BLOCK, 1, held[i].size / BLOCK);
    }
    is_done = true;
    pthread_join(sweeper, NULL);
    ck_assert_uint_eq(lost, 0);
    size_t missing = page_map_missing(&ranges.pages, (struct extent){0, BLOCKS * BLOCK});
    ck_assert_uint_eq(added - swept * BLOCK, (BLOCKS - 1) * BLOCK - missing);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("page map");
    TCase *tests = tcase_create("sweeps");
    tcase_set_timeout(tests, 60);
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_block_goes_at_the_third_sweep_unless_it_is_used_again);
    tcase_add_test(tests, a_block_stays_while_any_of_it_is_in_use_or_pinned);
    tcase_add_test(tests, whatever_a_client_writes_keeps_a_sweep_within_the_map);
    tcase_add_test(tests, a_sweep_in_another_thread_never_takes_what_is_in_use);
    suite_add_tcase(suite, tests);
    return suite;
}
