#include "broker/core/sequencer.h"
#include "shared/util/util.h"
#include "tests/fixtures/support/test.h"

enum { CAPACITY = 5, MANY = 20000 };

static struct sequencer sequencer;
static void *slots[CAPACITY];
static imux_error error;
static uint64_t requests[MANY];
static uint64_t delivered[MANY];
static size_t delivered_count;

static void set_up(void)
{
    delivered_count = 0;
    for (uint64_t i = 0; i < MANY; i++)
        requests[i] = i;
    assert_ok(sequencer_init(&sequencer, slots, CAPACITY, &error));
}

static void deliver(void *request)
{
    delivered[delivered_count++] = *(uint64_t *)request;
}

static uint64_t admit(bool ordered)
{
    uint64_t number = 0;
    assert_ok(sequencer_admit(&sequencer, ordered, &number, &error));
    return number;
}

static imux_status finish(uint64_t number)
{
    return sequencer_finish(&sequencer, number, &requests[number], deliver, &error);
}

static void fill_window(void)
{
    while (sequencer_in_flight(&sequencer) < CAPACITY)
        admit(true);
}

START_TEST(numbers_start_at_zero_and_share_slots_modulo_the_capacity)
{
    ck_assert_uint_eq(admit(true), 0);
    fill_window();
    assert_ok(finish(0));
    assert_ok(finish(1));
    ck_assert_uint_eq(admit(true), 5);
    ck_assert_uint_eq(admit(true), 6);
    assert_ok(finish(6));
    ck_assert_ptr_eq(slots[1], &requests[6]);
}
END_TEST

START_TEST(arrivals_out_of_order_emerge_in_order)
{
    static const uint64_t arrivals[] = {0, 2, 4, 3, 1};
    static const size_t emerged[] = {1, 1, 1, 1, 5};
    fill_window();
    for (size_t i = 0; i < COUNT_OF(arrivals); i++) {
        assert_ok(finish(arrivals[i]));
        ck_assert_uint_eq(delivered_count, emerged[i]);
    }
    ck_assert_mem_eq(delivered, requests, CAPACITY * sizeof *delivered);
}
END_TEST

START_TEST(an_occupied_slot_and_an_end_with_results_waiting_are_refused)
{
    fill_window();
    assert_ok(finish(2));
    assert_fails(finish(2), IMUX_ALREADY_EXISTS, "request 2");
    assert_fails(sequencer_reset(&sequencer, &error), IMUX_INVALID_STATE, "5 requests");
    ck_assert_ptr_eq(slots[2], &requests[2]);
}
END_TEST

START_TEST(stale_numbers_numbers_outside_the_window_and_no_capacity_are_refused)
{
    admit(true);
    assert_ok(finish(0));
    assert_fails(finish(0), IMUX_ALREADY_EXISTS, "finished before");
    assert_fails(finish(1), IMUX_INVALID_ARGUMENT, "never admitted");
    assert_fails(sequencer_finish(&sequencer, SEQUENCER_UNORDERED, requests, deliver, &error),
                 IMUX_INVALID_ARGUMENT, "never admitted");
    ck_assert_uint_eq(delivered_count, 1);
    assert_fails(sequencer_init(&sequencer, slots, 0, &error), IMUX_INVALID_ARGUMENT, "at least one");
}
END_TEST

START_TEST(the_window_opens_by_delivery_and_not_by_finishing)
{
    uint64_t number = 0;
    fill_window();
    for (uint64_t i = 1; i < CAPACITY; i++)
        assert_ok(finish(i));
    assert_fails(sequencer_admit(&sequencer, true, &number, &error), IMUX_WOULD_BLOCK, "window of 5");
    assert_fails(sequencer_admit(&sequencer, false, &number, &error), IMUX_WOULD_BLOCK, "window of 5");
    assert_ok(finish(0));
    ck_assert_uint_eq(sequencer_in_flight(&sequencer), 0);
}
END_TEST

START_TEST(a_request_that_fails_at_once_keeps_its_number_and_its_place)
{
    uint64_t failure = 404;
    admit(true);
    assert_ok(sequencer_finish(&sequencer, admit(true), &failure, deliver, &error));
    ck_assert_uint_eq(admit(true), 2);
    assert_ok(finish(2));
    ck_assert_uint_eq(delivered_count, 0);
    assert_ok(finish(0));
    ck_assert(delivered_count == 3 && delivered[0] == 0 && delivered[1] == 404 && delivered[2] == 2);
}
END_TEST

START_TEST(a_drained_sequencer_restarts_at_zero)
{
    assert_ok(finish(admit(true)));
    assert_ok(sequencer_reset(&sequencer, &error));
    ck_assert_uint_eq(admit(true), 0);
}
END_TEST

START_TEST(ordering_is_optional_for_each_request)
{
    admit(true);
    for (size_t i = 1; i < 4 * CAPACITY; i++) {
        assert_ok(sequencer_finish(&sequencer, admit(false), &requests[i], deliver, &error));
        ck_assert_uint_eq(delivered_count, i);
    }
    ck_assert_uint_eq(admit(true), 1);
}
END_TEST

START_TEST(any_order_of_finishing_delivers_each_request_once_in_order)
{
    uint64_t seed = 1, running[CAPACITY];
    size_t count = 0, admitted = 0;
    while (delivered_count < MANY) {
        if (admitted < MANY && sequencer_in_flight(&sequencer) < CAPACITY &&
            (!count || test_random(&seed, 2))) {
            running[count++] = admit(true);
            admitted++;
        } else if (count) {
            size_t chosen = test_random(&seed, count);
            assert_ok(finish(running[chosen]));
            running[chosen] = running[--count];
        }
    }
    ck_assert(memcmp(delivered, requests, sizeof delivered) == 0);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("sequencer");
    TCase *tests = tcase_create("contract");
    tcase_add_checked_fixture(tests, set_up, NULL);
    tcase_add_test(tests, numbers_start_at_zero_and_share_slots_modulo_the_capacity);
    tcase_add_test(tests, arrivals_out_of_order_emerge_in_order);
    tcase_add_test(tests, an_occupied_slot_and_an_end_with_results_waiting_are_refused);
    tcase_add_test(tests, stale_numbers_numbers_outside_the_window_and_no_capacity_are_refused);
    tcase_add_test(tests, the_window_opens_by_delivery_and_not_by_finishing);
    tcase_add_test(tests, a_request_that_fails_at_once_keeps_its_number_and_its_place);
    tcase_add_test(tests, a_drained_sequencer_restarts_at_zero);
    tcase_add_test(tests, ordering_is_optional_for_each_request);
    tcase_add_test(tests, any_order_of_finishing_delivers_each_request_once_in_order);
    suite_add_tcase(suite, tests);
    return suite;
}
