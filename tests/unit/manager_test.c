/* The resource manager's lifecycle, its failures and its teardown. */
#include <pthread.h>

#include "tests/unit/manager_fixture.h"

/* Lifecycle */

static imux_status warm_up_well(void *calls, imux_error *out)
{
    ++*(int *)calls;
    ck_assert_int_eq(manager_state(manager), LIFECYCLE_INITIALIZATION);
    struct resource_view view;
    return manager_lookup(manager, MODEL, WEIGHTS, RESOURCE_DEVICE, &view, out);
}

static imux_status warm_up_badly(void *fault, imux_error *out)
{
    fake.fault = *(enum fault *)fault;
    return inject_fault(out);
}

static imux_status activate_with(enum fault fault)
{
    assert_ok(prepare());
    return manager_activate(manager, warm_up_badly, &fault, &error);
}

START_TEST(it_becomes_operational_once_prepared_and_warmed_up)
{
    int calls = 0;
    assert_fails(manager_activate(manager, warm_up_well, &calls, &error), IMUX_INVALID_STATE, "not prepared");
    assert_ok(prepare());
    ck_assert_str_eq(lifecycle_name(manager_state(manager)), "Initialization");
    assert_ok(manager_activate(manager, warm_up_well, &calls, &error));
    ck_assert_int_eq(calls, 1);
    ck_assert_str_eq(lifecycle_name(manager_state(manager)), "Operational");
}
END_TEST

START_TEST(a_failed_warm_up_leaves_it_closable)
{
    assert_fails(activate_with(FAULT_OUT_OF_MEMORY), IMUX_OUT_OF_MEMORY, "none left");
    ck_assert_int_eq(manager_state(manager), LIFECYCLE_INITIALIZATION);
    assert_ok(manager_close(manager, &error));
    assert_ok(manager_teardown(manager, &error));
    ck_assert_int_eq(held_count(), 0);
}
END_TEST

START_TEST(a_fatal_error_during_warm_up_fails_it)
{
    assert_fails(activate_with(_i ? FAULT_ELSEWHERE : FAULT_STICKY), IMUX_CUDA_ERROR, "");
    assert_failed();
}
END_TEST

static void advance_to(enum lifecycle state)
{
    assert_ok(prepare());
    if (state >= LIFECYCLE_OPERATIONAL)
        assert_ok(activate());
    if (state >= LIFECYCLE_CLOSED)
        assert_ok(manager_close(manager, &error));
}

START_TEST(nothing_goes_backwards)
{
    advance_to(_i);
    assert_fails(prepare(), IMUX_INVALID_STATE, lifecycle_name(_i));
    assert_fails(activate(), IMUX_INVALID_STATE, lifecycle_name(_i));
    ck_assert_int_eq(manager_state(manager), _i);
}
END_TEST

START_TEST(any_state_may_become_failed_and_every_call_then_reports_why)
{
    advance_to(_i);
    fail_elsewhere();
    struct resource_view view;
    void *block;
    const char *why = "another model crashed";
    assert_fails(prepare(), IMUX_CUDA_ERROR, why);
    assert_fails(activate(), IMUX_CUDA_ERROR, why);
    assert_fails(manager_require_operational(manager, &error), IMUX_CUDA_ERROR, why);
    assert_fails(manager_lookup(manager, MODEL, DONE, RESOURCE_EVENT, &view, &error), IMUX_CUDA_ERROR, why);
    assert_fails(manager_container_allocate(manager, MODEL, 1, &block, &error), IMUX_CUDA_ERROR, why);
    assert_fails(manager_close(manager, &error), IMUX_CUDA_ERROR, why);
    assert_fails(manager_teardown(manager, &error), IMUX_CUDA_ERROR, why);
    assert_failed();
    ck_assert_int_eq(held_count(), ACQUISITION_COUNT);
}
END_TEST

START_TEST(requests_require_operational)
{
    assert_ok(prepare());
    assert_fails(manager_require_operational(manager, &error), IMUX_INVALID_STATE, "Initialization");
    assert_ok(activate());
    assert_ok(manager_require_operational(manager, &error));
    assert_ok(manager_close(manager, &error));
    assert_fails(manager_require_operational(manager, &error), IMUX_INVALID_STATE, "Closed");
}
END_TEST

START_TEST(closing_twice_is_an_invalid_state)
{
    advance_to(_i);
    assert_ok(manager_close(manager, &error));
    assert_fails(manager_close(manager, &error), IMUX_INVALID_STATE, "Closed");
    ck_assert_int_eq(manager_state(manager), LIFECYCLE_CLOSED);
}
END_TEST

static imux_status warm_up_with_a_passing_cuda_error(void *context, imux_error *out)
{
    (void)context;
    return error_set(out, IMUX_CUDA_ERROR, "invalid value %*d", 4 * IMUX_MAX_MESSAGE, 0);
}

START_TEST(an_error_has_a_code_a_bounded_message_and_an_independent_fatal_flag)
{
    assert_ok(prepare());
    assert_fails(manager_activate(manager, warm_up_with_a_passing_cuda_error, NULL, &error), IMUX_CUDA_ERROR,
                 "invalid value");
    ck_assert_uint_eq(strlen(error.message), IMUX_MAX_MESSAGE);
    ck_assert(!error.fatal);
    enum fault fault = FAULT_STICKY;
    assert_fails(manager_activate(manager, warm_up_badly, &fault, &error), IMUX_CUDA_ERROR,
                 "illegal address");
    assert_failed();
}
END_TEST

START_TEST(managers_share_only_the_latch)
{
    struct resource_manager *other;
    assert_ok(manager_create(&fake_seam, &latch, &other, &error));
    assert_ok(manager_close(other, &error));
    ck_assert_int_eq(manager_state(manager), LIFECYCLE_INITIALIZATION);
    assert_fails(activate_with(FAULT_STICKY), IMUX_CUDA_ERROR, "illegal address");
    ck_assert_int_eq(manager_state(other), LIFECYCLE_FAILED);
    manager_destroy(other);
}
END_TEST

/* Failure. Each loop fails the Nth acquisition or release. */

static imux_status prepare_with(enum fault fault, int failing_acquisition)
{
    fake.fault = fault;
    fake.failing_acquisition = failing_acquisition;
    return prepare();
}

/* The class's resources are acquisitions 9 and 10 and its arena is 2; the model's are 3 to 8, and 1. */
static const int release_order[ACQUISITION_COUNT] = {10, 9, 2, 8, 7, 6, 5, 4, 3, 1};

static void assert_released_in_reverse_up_to(int last)
{
    char expected[sizeof fake.released] = "";
    for (size_t i = 0; i < COUNT_OF(release_order); i++)
        if (release_order[i] <= last)
            text_append(expected, sizeof expected, " %d", release_order[i]);
    ck_assert_str_eq(fake.released, expected);
}

START_TEST(running_out_of_memory_rolls_back_in_reverse)
{
    assert_fails(prepare_with(FAULT_OUT_OF_MEMORY, _i), IMUX_OUT_OF_MEMORY, "none left");
    ck_assert(!error.fatal);
    ck_assert_int_eq(manager_state(manager), LIFECYCLE_INITIALIZATION);
    ck_assert_int_eq(fake.acquisitions, _i);
    assert_released_in_reverse_up_to(_i - 1);
}
END_TEST

START_TEST(rollback_includes_what_the_failing_call_returned)
{
    assert_fails(prepare_with(FAULT_LEAVES_A_HANDLE, _i), IMUX_OUT_OF_MEMORY, "none left");
    assert_released_in_reverse_up_to(_i);
}
END_TEST

START_TEST(preparation_cannot_be_retried_after_a_rollback)
{
    assert_fails(prepare_with(FAULT_OUT_OF_MEMORY, 4), IMUX_OUT_OF_MEMORY,
                 "model: cannot acquire 20 bytes of pinned memory for 'staging': none left");
    assert_fails(prepare(), IMUX_INVALID_STATE, "rolled back");
    assert_fails(activate(), IMUX_INVALID_STATE, "rolled back");
    ck_assert_int_eq(fake.acquisitions, 4);
    ck_assert_str_eq(report(), "");
}
END_TEST

static void assert_stopped_at(int acquisition)
{
    assert_failed();
    ck_assert_int_eq(fake.acquisitions, acquisition);
    ck_assert_int_eq(fake.releases, 0);
}

START_TEST(a_sticky_error_in_preparation_releases_nothing)
{
    assert_fails(prepare_with(FAULT_STICKY, _i), IMUX_CUDA_ERROR, "illegal address");
    assert_stopped_at(_i);
}
END_TEST

START_TEST(success_with_a_null_handle_is_fatal)
{
    assert_fails(prepare_with(FAULT_NULL_HANDLE, _i), IMUX_INVALID_STATE, "null handle");
    assert_stopped_at(_i);
}
END_TEST

START_TEST(a_fatal_error_elsewhere_stops_preparation)
{
    assert_fails(prepare_with(FAULT_ELSEWHERE, _i), IMUX_CUDA_ERROR, "another model crashed");
    assert_stopped_at(_i);
}
END_TEST

START_TEST(a_failed_release_is_fatal_and_retains_the_remainder)
{
    advance_to(LIFECYCLE_CLOSED);
    fake.failing_release = _i;
    assert_fails(manager_teardown(manager, &error), IMUX_CUDA_ERROR, "cannot release");
    assert_failed();
    ck_assert_int_eq(fake.releases, _i);
    ck_assert_int_eq(held_count(), ACQUISITION_COUNT - _i + 1);
}
END_TEST

START_TEST(a_failed_release_stops_a_rollback_too)
{
    fake.failing_release = 3;
    assert_fails(prepare_with(FAULT_OUT_OF_MEMORY, ACQUISITION_COUNT), IMUX_CUDA_ERROR,
                 "model: cannot release event 'copied': still in use");
    assert_failed();
    ck_assert_str_eq(fake.released, " 9 2");
}
END_TEST

START_TEST(the_first_fatal_error_persists)
{
    assert_fails(activate_with(FAULT_STICKY), IMUX_CUDA_ERROR, "illegal address");
    fail_elsewhere();
    assert_fails(manager_close(manager, &error), IMUX_CUDA_ERROR, "illegal address");
    assert_stopped_at(ACQUISITION_COUNT);
}
END_TEST

static void *set_and_check(void *own)
{
    error_write(own, IMUX_CUDA_ERROR, "thread with %p", own);
    fatal_latch_set(&latch, own);
    fatal_latch_check(&latch, own);
    return NULL;
}

START_TEST(racing_threads_agree_on_the_first_fatal_error)
{
    pthread_t threads[8];
    imux_error seen[COUNT_OF(threads)];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, set_and_check, &seen[i]), 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        pthread_join(threads[i], NULL);
        assert_fails(fatal_latch_check(&latch, &error), IMUX_CUDA_ERROR, seen[i].message);
    }
}
END_TEST

/* Teardown */

START_TEST(resources_outlast_closing_so_that_their_users_can_go_first)
{
    advance_to(LIFECYCLE_CLOSED);
    ck_assert_int_eq(held_count(), ACQUISITION_COUNT);
    assert_ok(manager_teardown(manager, &error));
    ck_assert_int_eq(held_count(), 0);
}
END_TEST

START_TEST(teardown_requires_closed)
{
    advance_to(_i);
    assert_fails(manager_teardown(manager, &error), IMUX_INVALID_STATE, lifecycle_name(_i));
    ck_assert_int_eq(fake.releases, 0);
}
END_TEST

START_TEST(teardown_requires_completed_preparation)
{
    assert_ok(manager_close(manager, &error));
    assert_fails(manager_teardown(manager, &error), IMUX_INVALID_STATE, "not prepared");
}
END_TEST

START_TEST(teardown_reverses_the_owners_and_in_each_events_streams_memory_then_the_arena)
{
    advance_to(LIFECYCLE_CLOSED);
    assert_ok(manager_teardown(manager, &error));
    assert_released_in_reverse_up_to(ACQUISITION_COUNT);
}
END_TEST

START_TEST(after_teardown_lookups_and_a_second_teardown_fail)
{
    advance_to(LIFECYCLE_CLOSED);
    assert_ok(manager_teardown(manager, &error));
    struct resource_view view;
    assert_fails(manager_lookup(manager, MODEL, DONE, RESOURCE_EVENT, &view, &error), IMUX_INVALID_STATE,
                 "Closed");
    assert_fails(manager_teardown(manager, &error), IMUX_INVALID_STATE, "torn down");
    ck_assert_int_eq(fake.releases, ACQUISITION_COUNT);
    ck_assert_str_eq(report(), "");
}
END_TEST

START_TEST(destroying_tears_down_from_any_state)
{
    advance_to(_i);
    manager_destroy(manager);
    manager = NULL;
    assert_released_in_reverse_up_to(ACQUISITION_COUNT);
}
END_TEST

static void add_lifecycle_tests(TCase *tests)
{
    tcase_add_test(tests, it_becomes_operational_once_prepared_and_warmed_up);
    tcase_add_test(tests, a_failed_warm_up_leaves_it_closable);
    tcase_add_loop_test(tests, a_fatal_error_during_warm_up_fails_it, 0, 2);
    tcase_add_loop_test(tests, nothing_goes_backwards, LIFECYCLE_OPERATIONAL, LIFECYCLE_FAILED);
    tcase_add_loop_test(tests, any_state_may_become_failed_and_every_call_then_reports_why, 0,
                        LIFECYCLE_FAILED);
    tcase_add_test(tests, requests_require_operational);
    tcase_add_loop_test(tests, closing_twice_is_an_invalid_state, 0, LIFECYCLE_CLOSED);
    tcase_add_test(tests, an_error_has_a_code_a_bounded_message_and_an_independent_fatal_flag);
    tcase_add_test(tests, managers_share_only_the_latch);
}

static void add_failure_tests(TCase *tests)
{
    const int end = ACQUISITION_COUNT + 1;
    tcase_add_loop_test(tests, running_out_of_memory_rolls_back_in_reverse, 1, end);
    tcase_add_loop_test(tests, rollback_includes_what_the_failing_call_returned, 1, end);
    tcase_add_test(tests, preparation_cannot_be_retried_after_a_rollback);
    tcase_add_loop_test(tests, a_sticky_error_in_preparation_releases_nothing, 1, end);
    tcase_add_loop_test(tests, success_with_a_null_handle_is_fatal, 1, end);
    tcase_add_loop_test(tests, a_fatal_error_elsewhere_stops_preparation, 1, ACQUISITION_COUNT);
    tcase_add_loop_test(tests, a_failed_release_is_fatal_and_retains_the_remainder, 1, end);
    tcase_add_test(tests, a_failed_release_stops_a_rollback_too);
    tcase_add_test(tests, the_first_fatal_error_persists);
    tcase_add_test(tests, racing_threads_agree_on_the_first_fatal_error);
}

static void add_teardown_tests(TCase *tests)
{
    tcase_add_test(tests, resources_outlast_closing_so_that_their_users_can_go_first);
    tcase_add_loop_test(tests, teardown_requires_closed, 0, LIFECYCLE_CLOSED);
    tcase_add_test(tests, teardown_requires_completed_preparation);
    tcase_add_test(tests, teardown_reverses_the_owners_and_in_each_events_streams_memory_then_the_arena);
    tcase_add_test(tests, after_teardown_lookups_and_a_second_teardown_fail);
    tcase_add_loop_test(tests, destroying_tears_down_from_any_state, 0, LIFECYCLE_FAILED);
}

Suite *test_suite(void)
{
    Suite *suite = suite_create("manager");
    add_lifecycle_tests(manager_case(suite, "lifecycle"));
    add_failure_tests(manager_case(suite, "failure"));
    add_teardown_tests(manager_case(suite, "teardown"));
    return suite;
}
