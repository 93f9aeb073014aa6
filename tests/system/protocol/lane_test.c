/* Requests take the lane that the setting claims, and none is lost in the hand-over between the two. */
#include <signal.h>

#include "shared/protocol/status_page.h"
#include "tests/fixtures/support/system.h"

static int64_t by_ring(void)
{
    return report_number("status.requests.by_ring");
}

static int64_t by_nng(void)
{
    return report_number("status.requests.by_nng");
}

static void ask_back_to_back(imux_client *client, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        expect_value(infer(client, SCRIPTED(.value = i)), i);
}

START_TEST(each_request_is_admitted_once_by_the_lane_of_the_setting)
{
    imux_client *client = serve_scripted("");
    ask_back_to_back(client, 500);
    ck_assert_int_eq(by_ring() + by_nng(), 500);
    assert_lane_taken(1);
    if (lane_setting() == SETTING_DEFAULT)
        eventually((ask_back_to_back(client, 100), by_ring() > 0));
    imux_close(client);
}
END_TEST

START_TEST(only_a_long_spin_keeps_polling_a_quiet_client)
{
    imux_client *client = serve_scripted("");
    ask_back_to_back(client, 100);
    bool spins = lane_setting() == SETTING_SPIN;
    usleep(50000);
    eventually(report_number("clients.0.watched") == spins);
    int64_t before = by_nng();
    assert_scripted_answers(client);
    ck_assert_int_eq(by_nng(), before + !spins);
    imux_close(client);
}
END_TEST

static void busy_wait(int64_t time)
{
    for (int64_t until = clock_now() + time; clock_now() < until;)
        continue;
}

static const struct status_page *open_status_page(void)
{
    imux_error error;
    struct socket_paths paths;
    const struct status_page *page;
    assert_ok(socket_paths_init(&paths, NULL, &error));
    assert_ok(status_page_open(&paths, &page, &error));
    return page;
}

/* The pause grows after a request that took the ring and shrinks otherwise, to hit the flag as it drops. */
START_TEST(no_request_is_lost_as_the_broker_stops_polling)
{
    enum { LANE_CHANGES = 500, STEP = 500 /* nanoseconds */ };
    broker_start(LIST("--lane", "auto", "--spin", "200", "plugins/scripted.so"));
    imux_client *client = client_connect();
    const struct status_page *page = open_status_page();
    int64_t count = 0, pause = 180 * MICROSECOND, deadline = clock_deadline(WAIT_LIMIT_MS);
    for (int changes = 0, took_ring = 0; changes < LANE_CHANGES; count++) {
        uint64_t before = page->by_ring;
        require(clock_now() < deadline);
        busy_wait(pause);
        expect_value(infer(client, SCRIPTED(.value = count)), count);
        changes += took_ring != (page->by_ring > before);
        took_ring = page->by_ring > before;
        pause = MAX(0, pause + (took_ring ? STEP : -STEP));
    }
    status_page_close(page);
    ck_assert_int_eq(by_ring() + by_nng(), count);
    imux_close(client);
}
END_TEST

static void resume_broker_soon(void *unused)
{
    (void)unused;
    gate_pass(1, NULL);
    usleep(100000);
    require(kill(broker_pid, SIGCONT) == 0);
}

/* A stopped broker empties no ring, so the later requests must go round it. */
START_TEST(requests_that_do_not_fit_the_ring_keep_their_place)
{
    imux_client *client = serve_scripted("{name: wide, window: 4096}");
    ask_back_to_back(client, 10);
    pid_t waker = process_fork(resume_broker_soon, NULL);
    broker_pause();
    gate_open(1);
    int64_t submitted = 0;
    while (submitted < 4000)
        submit(client, SCRIPTED(.value = submitted++));
    process_join(waker);
    for (int64_t i = 0; i < submitted; i++)
        expect_value(next_result(client), i);
    ck_assert_int_gt(by_nng(), 10);
    ck_assert_int_eq(by_ring() + by_nng(), 10 + submitted);
    imux_close(client);
}
END_TEST

/* Returns whether the job that stood at the gate was on one of nng's two threads. */
static bool serve_beside_a_long_job(imux_client *client, imux_client *other, const struct status_page *page,
                                    int64_t gate)
{
    for (int i = 0; i < 5; i++, usleep(500))
        assert_scripted_answers(client);
    submit(client, SCRIPTED(.value = gate, .gate = gate));
    gate_await(gate);
    bool is_inline = page->threads[THREAD_INLINE].since != 0;
    assert_scripted_answers(other);
    assert_scripted_answers(client);
    gate_open(gate);
    expect_value(next_result(client), gate);
    return is_inline;
}

/* Whether a job counts as short depends on how long the last took, so it tries until three have. */
START_TEST(a_short_job_that_turns_out_long_does_not_stop_the_receiving)
{
    broker_start(LIST("--lane", "nng", "--workers", "2", "plugins/scripted.so"));
    imux_client *client = client_connect(), *other = client_connect();
    const struct status_page *page = open_status_page();
    int64_t gate = 0, inline_jobs = 0;
    eventually((inline_jobs += serve_beside_a_long_job(client, other, page, ++gate)) == 3);
    status_page_close(page);
    imux_close(client);
    imux_close(other);
}
END_TEST

static bool broker_is_asleep(void)
{
    clockid_t clock;
    struct timespec before, after;
    require(clock_getcpuclockid(broker_pid, &clock) == 0 && clock_gettime(clock, &before) == 0);
    usleep(50000);
    require(clock_gettime(clock, &after) == 0);
    return before.tv_sec == after.tv_sec && before.tv_nsec == after.tv_nsec;
}

START_TEST(an_idle_broker_uses_no_cpu_at_all)
{
    imux_client *client = serve("models/no_inputs.onnx");
    for (int i = 0; i < 100; i++)
        imux_result_release(infer(client, &REQUEST("no_inputs")));
    if (lane_setting() != SETTING_SPIN)
        eventually(broker_is_asleep());
    imux_close(client);
    eventually(broker_is_asleep());
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite_in_every_lane("lane", &tests);
    tcase_add_test(tests, each_request_is_admitted_once_by_the_lane_of_the_setting);
    tcase_add_test(tests, only_a_long_spin_keeps_polling_a_quiet_client);
    tcase_add_test(tests, no_request_is_lost_as_the_broker_stops_polling);
    tcase_add_test(tests, requests_that_do_not_fit_the_ring_keep_their_place);
    tcase_add_test(tests, a_short_job_that_turns_out_long_does_not_stop_the_receiving);
    add_test_unless(tests, an_idle_broker_uses_no_cpu_at_all, needs_no_sanitizer());
    return suite;
}
