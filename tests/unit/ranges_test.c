#include "shared/protocol/ranges.h"
#include "shared/util/util.h"
#include "tests/fixtures/support/test.h"

enum { UNITS = 1000, CAPACITY = UNITS * CACHE_LINE };

static struct ranges ranges;
static imux_error error;

static size_t longest_gap(const bool *taken)
{
    size_t longest = 0;
    for (size_t unit = 0, length = 0; unit < UNITS; unit++) {
        length = taken[unit] ? 0 : length + 1;
        longest = MAX(longest, length);
    }
    return longest * CACHE_LINE;
}

struct held {
    uint32_t id;
    size_t offset, size;
};

static void mark(bool *taken, struct held held, bool value)
{
    for (size_t byte = held.offset; byte < held.offset + held.size; byte += CACHE_LINE) {
        if (byte >= CAPACITY || byte % CACHE_LINE || taken[byte / CACHE_LINE] == value)
            ck_abort_msg("range %zu+%zu overlaps another, or is out of place", held.offset, held.size);
        taken[byte / CACHE_LINE] = value;
    }
}

START_TEST(ranges_never_overlap_and_fail_only_when_no_gap_fits)
{
    bool taken[UNITS] = {false};
    struct held held[UNITS];
    size_t count = 0, failures = 0, offset;
    uint64_t seed = 3;
    assert_ok(ranges_init(&ranges, CAPACITY, IMUX_HOST, &error));
    for (int step = 0; step < 50000; step++) {
        struct held next = {.size = 1 + test_random(&seed, 1U << test_random(&seed, 15))};
        if (count && test_random(&seed, 100) < 45) {
            size_t chosen = test_random(&seed, count);
            mark(taken, held[chosen], false);
            ranges_free(&ranges, held[chosen].id);
            held[chosen] = held[--count];
        } else if ((next.id = ranges_allocate(&ranges, next.size, &next.offset))) {
            mark(taken, held[count++] = next, true);
        } else {
            ck_assert_uint_lt(longest_gap(taken), next.size);
            failures++;
        }
    }
    ck_assert_uint_gt(failures, 0);
    while (count)
        ranges_free(&ranges, held[--count].id);
    ck_assert_uint_eq(ranges.used, 0);
    ck_assert(ranges_allocate(&ranges, CAPACITY, &offset));
    ranges_destroy(&ranges);
}
END_TEST

START_TEST(sizes_beyond_the_capacity_do_not_wrap)
{
    size_t offset;
    assert_ok(ranges_init(&ranges, CAPACITY, IMUX_DEVICE, &error));
    ck_assert(!ranges_allocate(&ranges, SIZE_MAX, &offset));
    ck_assert(!ranges_allocate(&ranges, CAPACITY + 1, &offset));
    ck_assert(ranges_allocate(&ranges, 1, &offset) && ranges_allocate(&ranges, 1, &offset));
    ck_assert_uint_eq(offset, 256);
    ranges_destroy(&ranges);
}
END_TEST

START_TEST(too_many_buffers_are_refused_as_such)
{
    size_t offset, count = 0;
    assert_ok(ranges_init(&ranges, GIB, IMUX_HOST, &error));
    while (ranges_allocate(&ranges, 1, &offset))
        count++;
    ck_assert_uint_eq(count, RANGES_MAX - 2);
    assert_fails(ranges_report_full(&ranges, IMUX_HOST, "input", 1, &error), IMUX_OUT_OF_MEMORY, "too many");
    ranges_free(&ranges, 5);
    ck_assert(ranges_allocate(&ranges, 1, &offset));
    ranges_destroy(&ranges);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("ranges");
    TCase *tests = tcase_create("allocator");
    tcase_set_timeout(tests, 60);
    tcase_add_test(tests, ranges_never_overlap_and_fail_only_when_no_gap_fits);
    tcase_add_test(tests, sizes_beyond_the_capacity_do_not_wrap);
    tcase_add_test(tests, too_many_buffers_are_refused_as_such);
    suite_add_tcase(suite, tests);
    return suite;
}
