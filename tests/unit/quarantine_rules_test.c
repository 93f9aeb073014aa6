/* The supervisor's judgement, with a made-up clock. */
#include "broker/supervisor/crash_analysis.h"

#include <signal.h>
#include <stdio.h>

#include "broker/transport/signals.h"
#include "tests/fixtures/support/test.h"

#define START (1000 * SECOND)
#define TEN_MINUTES (600 * SECOND)

static struct crash_history crash_history;
static struct quarantine quarantine;
static struct status_page page;
static struct watchdog watchdog;
static int64_t now = START;

static void record(enum blame blame, uint64_t sender, uint64_t fingerprint)
{
    crash_history_add(&crash_history,
                      &(struct crash_record){now += SECOND, blame, {.process = sender}, fingerprint, "m"});
    quarantine_init(&quarantine, &crash_history, "m", 0, now);
}

static bool is_refused(uint64_t sender, uint64_t fingerprint, int64_t at)
{
    return quarantine_check_request(&quarantine, (struct sender){.process = sender}, fingerprint, at, NULL) ==
           IMUX_QUARANTINED;
}

START_TEST(refusals_end_ten_minutes_after_the_crash_that_counts)
{
    record(BLAME_REQUEST, 1, 0);
    record(BLAME_REQUEST, 1, 7);
    ck_assert(!is_refused(1, 0, now) && is_refused(2, 7, now));
    record(BLAME_REQUEST, 1, 8);
    ck_assert(is_refused(1, 9, START + TEN_MINUTES) && !is_refused(2, 9, now));
    ck_assert(!is_refused(1, 9, START + TEN_MINUTES + SECOND));
    ck_assert(is_refused(2, 8, now + TEN_MINUTES - 1) && !is_refused(2, 8, now + TEN_MINUTES));
    ck_assert_int_eq(quarantine.until, now + TEN_MINUTES);
}
END_TEST

START_TEST(isolation_grows_and_uncertain_blame_disables_nothing)
{
    static const int64_t seconds[] = {10, 40, 160, 600, 600, 600, 600};
    for (size_t i = 0; i < COUNT_OF(seconds); i++) {
        record(i % 2 ? BLAME_SHARED : BLAME_MODEL, 0, 0);
        ck_assert_int_eq(quarantine.isolation, seconds[i] * SECOND);
    }
    ck_assert(!is_refused(1, 1, now));
}
END_TEST

START_TEST(other_models_and_later_versions_are_not_charged)
{
    for (int i = 0; i < 2 * CRASH_HISTORY_LENGTH; i++)
        record(BLAME_REQUEST, 0, 0);
    ck_assert(is_refused(1, 1, now));
    quarantine_init(&quarantine, &crash_history, "other", 0, now);
    ck_assert_int_eq(quarantine.until, 0);
    quarantine_init(&quarantine, &crash_history, "m", now + 1, now + 1);
    ck_assert_int_eq(quarantine.until, 0);
}
END_TEST

static struct thread_status *run(size_t worker, const char *model, uint32_t requests)
{
    struct thread_status *thread = &page.threads[THREAD_FIRST_WORKER + worker];
    *thread =
        (struct thread_status){.since = now, .requests = requests, .sender.process = 5, .hang_time = SECOND};
    snprintf(thread->model, sizeof thread->model, "%s", model);
    return thread;
}

static void assert_blames(size_t count, enum blame blame)
{
    struct crash_report report;
    crash_history.records_ever = 0;
    crash_analysis_run(&(struct exit_info){.wait_status = SIGSEGV}, &page, &crash_history, &report);
    ck_assert_uint_eq(crash_history.records_ever, count);
    for (size_t i = 0; i < count; i++)
        ck_assert(crash_history.records[i].blame == blame &&
                  crash_history.records[i].sender.process == (blame == BLAME_REQUEST ? 5 : 0));
}

START_TEST(blame_is_as_narrow_as_the_page_allows)
{
    assert_blames(0, BLAME_REQUEST);
    run(0, "a", 1);
    assert_blames(1, BLAME_REQUEST);
    run(1, "a", 1);
    assert_blames(1, BLAME_MODEL);
    struct thread_status *last = run(2, "b", 1);
    assert_blames(2, BLAME_SHARED);
    last->has_faulted = true;
    assert_blames(1, BLAME_REQUEST);
    last->requests = 2;
    assert_blames(1, BLAME_MODEL);
}
END_TEST

static enum verdict watch_for(int64_t time)
{
    enum verdict found = VERDICT_HEALTHY;
    for (int64_t end = now + time; now < end;)
        found = watchdog_check(&watchdog, &page, now += WATCHDOG_PERIOD);
    return found;
}

START_TEST(only_time_that_was_watched_makes_a_hang)
{
    struct thread_status *thread = run(0, "a", 1);
    ck_assert_int_eq(watch_for(WATCHDOG_PERIOD), VERDICT_HEALTHY);
    ck_assert_int_eq(watchdog_check(&watchdog, &page, now += TEN_MINUTES), VERDICT_HEALTHY);
    run(0, "a", 1);
    ck_assert_int_eq(watch_for(SECOND), VERDICT_HEALTHY);
    ck_assert_int_eq(watch_for(WATCHDOG_PERIOD), VERDICT_PING);
    ck_assert_int_eq(watch_for(2 * WATCHDOG_PERIOD), VERDICT_HUNG_RUN);
    ck_assert(thread->has_faulted);
}
END_TEST

START_TEST(a_broker_that_ignores_its_nudges_is_hung)
{
    watchdog.hang_time = 60 * SECOND;
    ck_assert_int_eq(watch_for(60 * SECOND), VERDICT_PING);
    page.heartbeat++;
    ck_assert_int_eq(watch_for(SECOND), VERDICT_HEALTHY);
    ck_assert_int_eq(watch_for(65 * SECOND), VERDICT_NO_HEARTBEAT);
}
END_TEST

START_TEST(a_load_has_a_limit_of_its_own_and_does_not_hold_up_an_exit)
{
    struct thread_status *load = run(0, "a", 0);
    load->kind = ACTIVITY_LOADING;
    load->hang_time = 3600 * SECOND;
    ck_assert_int_eq(watch_for(3599 * SECOND), VERDICT_PING);
    ck_assert_int_eq(watch_for(2 * SECOND), VERDICT_HUNG_LOAD);
    load->hang_time = 0;
    watchdog.drain_time = 30 * SECOND;
    page.state = _i ? BROKER_FAILED : BROKER_DRAINING;
    page.is_told_to_stop = !_i;
    ck_assert_int_le(watch_for(_i ? SECOND : 40 * SECOND), VERDICT_PING);
    ck_assert_int_eq(watch_for(WATCHDOG_PERIOD), VERDICT_EXIT_OVERDUE);
}
END_TEST

START_TEST(a_broker_that_never_hears_of_its_stop_is_ended)
{
    watchdog.is_told_to_stop = true;
    ck_assert_int_le(watch_for(9 * SECOND), VERDICT_PING);
    ck_assert_int_eq(watch_for(2 * SECOND), VERDICT_EXIT_OVERDUE);
}
END_TEST

START_TEST(a_signal_that_arrives_twice_at_once_counts_once)
{
    struct stop_signals signals = {0};
    ck_assert(stop_signals_add(&signals, SIGTERM, now));
    ck_assert(!stop_signals_add(&signals, SIGTERM, now + 99 * MILLISECOND));
    ck_assert(stop_signals_add(&signals, SIGTERM, now + 100 * MILLISECOND));
    ck_assert(stop_signals_add(&signals, SIGINT, now + 100 * MILLISECOND));
    ck_assert_int_eq(signals.count, 3);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("quarantine_rules");
    TCase *tests = tcase_create("quarantine_rules");
    tcase_add_test(tests, refusals_end_ten_minutes_after_the_crash_that_counts);
    tcase_add_test(tests, isolation_grows_and_uncertain_blame_disables_nothing);
    tcase_add_test(tests, other_models_and_later_versions_are_not_charged);
    tcase_add_test(tests, blame_is_as_narrow_as_the_page_allows);
    tcase_add_test(tests, only_time_that_was_watched_makes_a_hang);
    tcase_add_test(tests, a_broker_that_ignores_its_nudges_is_hung);
    tcase_add_loop_test(tests, a_load_has_a_limit_of_its_own_and_does_not_hold_up_an_exit, 0, 2);
    tcase_add_test(tests, a_broker_that_never_hears_of_its_stop_is_ended);
    tcase_add_test(tests, a_signal_that_arrives_twice_at_once_counts_once);
    suite_add_tcase(suite, tests);
    return suite;
}
