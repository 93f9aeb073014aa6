/* How one client's models, threads and tickets share its window and its input arena. */
#include <pthread.h>
#include <signal.h>

#include "tests/fixtures/support/system.h"

enum { WINDOW = 128, ARENA_KIB = 1024, MOST_CALLS = 200 };

static imux_client *client;
static atomic_bool interrupts;
static float values[2 * KIB * ARENA_KIB / sizeof(float)];

#define PAYLOAD(kib) TENSOR("x", IMUX_FLOAT32, values, (int64_t)((kib)*KIB / sizeof(float)))

/* CALL("slow", 100, .gate = 1) has 100 KiB of input beside its directives. */
#define CALL(name, kib, ...)                                                                                 \
    (&REQUEST(name, INPUTS(DIRECTIVES(__VA_ARGS__), PAYLOAD(kib)), .unordered = true))

static bool is_interrupted(void *unused)
{
    (void)unused;
    return interrupts;
}

/* Each slow model can keep only one worker at its gate. */
static void serve_with_window(int window)
{
    char config[512];
    snprintf(config, sizeof config,
             "{workers: 5, classes: [{name: c, window: %d, host_arena: {input: %dKiB}}], models: ["
             "{name: quick, path: &p plugins/scripted.so}, {name: slow, path: *p, instances: 1},"
             "{name: slow1, path: *p, instances: 1}, {name: slow2, path: *p, instances: 1},"
             "{name: slow3, path: *p, instances: 1}]}",
             window, ARENA_KIB);
    broker_serve(config);
    require(imux_connect(&(imux_options){.interrupted = is_interrupted}, WAIT_LIMIT_MS, &client, NULL) ==
            IMUX_OK);
}

static imux_status submit_in_turn(const imux_request *request, imux_ticket *ticket)
{
    imux_request queued = *request;
    queued.ticket = ticket;
    queued.leaves_room = true;
    return imux_submit(client, &queued, NULL, NULL);
}

static bool is_admitted(const imux_request *request)
{
    imux_ticket ticket = 0;
    imux_status status = submit_in_turn(request, &ticket);
    require(status == (ticket ? IMUX_WOULD_BLOCK : IMUX_OK));
    imux_withdraw(client, &ticket);
    return status == IMUX_OK;
}

static imux_ticket queue_up(const imux_request *request)
{
    imux_ticket ticket = 0;
    require(submit_in_turn(request, &ticket) == IMUX_WOULD_BLOCK && ticket);
    return ticket;
}

static int fill_with_plain_submits(const imux_request *request)
{
    int count = 0;
    while (imux_submit(client, request, NULL, NULL) == IMUX_OK)
        count++;
    return count;
}

struct call {
    pthread_t thread;
    const imux_request *request;
    atomic_int thread_id;
    imux_status status;
};

static void *run_call(void *argument)
{
    struct call *call = argument;
    imux_result *result;
    call->thread_id = gettid();
    call->status = imux_infer(client, call->request, WAIT_LIMIT_MS, &result, NULL);
    imux_result_release(result);
    return NULL;
}

/* Returns once the call waits, for room or for its result. */
static void start_call(struct call *call, const imux_request *request)
{
    *call = (struct call){.request = request};
    require(pthread_create(&call->thread, NULL, run_call, call) == 0);
    eventually(call->thread_id && thread_is_asleep(call->thread_id));
}

static imux_status end_call(struct call *call)
{
    require(pthread_join(call->thread, NULL) == 0);
    return call->status;
}

START_TEST(threads_that_call_a_slow_model_leave_room_for_a_quick_one)
{
    static struct call calls[MOST_CALLS];
    int count = _i ? 20 : MOST_CALLS;
    size_t kib = _i ? 100 : 0;
    const imux_request *slow = CALL("slow", kib, .gate = 1);
    serve_with_window(WINDOW);
    for (int i = 0; i < count; i++)
        start_call(&calls[i], slow);
    expect_value(infer(client, CALL("quick", kib, .value = 1)), 1);
    gate_open(1);
    for (int i = 0; i < count; i++)
        ck_assert_int_eq(end_call(&calls[i]), IMUX_OK);
    imux_close(client);
}
END_TEST

START_TEST(several_slow_models_leave_room_too)
{
    static const char *const names[] = {"slow", "slow1", "slow2", "slow3"};
    size_t kib = _i ? 16 : 0;
    serve_with_window(WINDOW);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        ck_assert(is_admitted(CALL(names[i], kib, .gate = 1)));
        while (is_admitted(CALL(names[i], kib, .gate = 1)))
            continue;
    }
    expect_value(infer(client, CALL("quick", kib, .value = 1)), 1);
    imux_close(client);
}
END_TEST

START_TEST(results_that_wait_in_order_do_not_use_up_their_models_share)
{
    serve_with_window(WINDOW);
    submit(client, &REQUEST("slow", INPUTS(DIRECTIVES(.gate = 1))));
    for (int i = 0; i < WINDOW - 2; i++)
        submit(client, &REQUEST("quick", INPUTS(DIRECTIVES(0))));
    expect_value(infer(client, CALL("quick", 0, .value = 1)), 1);
    imux_close(client);
}
END_TEST

START_TEST(plain_submits_fill_the_window_until_another_model_has_been_kept_out)
{
    const char *other = _i ? "quick" : "slow";
    imux_result *result;
    serve_with_window(WINDOW);
    ck_assert_int_eq(fill_with_plain_submits(CALL("slow", 0, .gate = 1)), WINDOW);
    ck_assert_int_eq(imux_infer(client, CALL(other, 0, 0), 1, &result, NULL), IMUX_TIMEOUT);
    gate_open(1);
    for (int i = 0; i < WINDOW; i++)
        expect_value(next_result(client), 0);
    ck_assert_int_eq(fill_with_plain_submits(CALL("slow", 0, .gate = 2)), _i ? 89 : WINDOW);
    imux_close(client);
}
END_TEST

START_TEST(threads_get_the_window_in_order)
{
    const imux_request *requests[] = {CALL("quick", 0, .gate = 1), CALL("slow", 0, .gate = 2),
                                      CALL("slow", 0, .gate = 3),  CALL("quick", 0, .gate = 4),
                                      CALL("slow", 0, .gate = 5),  CALL("slow1", 0, .gate = 6)};
    enum { COUNT = COUNT_OF(requests) };
    struct call calls[COUNT];
    serve_with_window(1);
    for (int i = 0; i < COUNT; i++)
        start_call(&calls[i], requests[i]);
    for (int i = 0; i < COUNT; i++) {
        gate_await(i + 1);
        gate_open(i + 1);
        ck_assert_int_eq(end_call(&calls[i]), IMUX_OK);
    }
    imux_close(client);
}
END_TEST

START_TEST(a_freed_slot_is_kept_for_the_first_ticket)
{
    serve_with_window(1);
    submit(client, CALL("slow", 0, .gate = 1));
    imux_ticket first = queue_up(CALL("quick", 0, 0)), second = queue_up(CALL("slow", 0, 0));
    gate_open(1);
    expect_value(next_result(client), 0);
    ck_assert_int_eq(imux_submit(client, CALL("slow1", 0, 0), NULL, NULL), IMUX_WOULD_BLOCK);
    ck_assert_int_eq(submit_in_turn(CALL("slow", 0, 0), &second), IMUX_WOULD_BLOCK);
    uint64_t seen = imux_progress(client);
    imux_withdraw(client, &first);
    ck_assert(first == 0 && imux_progress(client) != seen);
    ck_assert_int_eq(submit_in_turn(CALL("slow", 0, 0), &second), IMUX_OK);
    ck_assert(second == 0);
    imux_close(client);
}
END_TEST

START_TEST(only_small_requests_of_other_models_pass_a_large_waiter)
{
    const imux_request *large = CALL("slow1", 1000, .value = 5);
    serve_with_window(WINDOW);
    submit(client, CALL("slow", 200, .gate = 1, .value = 1));
    imux_ticket ticket = queue_up(large);
    ck_assert(!is_admitted(CALL("slow1", 1, 0)));
    ck_assert(!is_admitted(CALL("quick", 200, 0)));
    expect_value(infer(client, CALL("quick", 1, .value = 2)), 2);
    ck_assert_int_eq(submit_in_turn(large, &ticket), IMUX_WOULD_BLOCK);
    ck_assert(is_admitted(CALL("slow2", 100, .gate = 2, .value = 3)));
    ck_assert(!is_admitted(CALL("slow2", 1, 0)));
    gate_open(1);
    expect_value(next_result(client), 1);
    /* Now it waits only for one that has passed it, so no other may. */
    ck_assert_int_eq(submit_in_turn(large, &ticket), IMUX_WOULD_BLOCK);
    ck_assert(!is_admitted(CALL("quick", 1, 0)));
    gate_open(2);
    expect_value(next_result(client), 3);
    ck_assert(!is_admitted(CALL("quick", 100, 0)));
    ck_assert_int_eq(submit_in_turn(large, &ticket), IMUX_OK);
    expect_value(next_result(client), 5);
    imux_close(client);
}
END_TEST

START_TEST(a_waiter_that_can_never_fit_fails_and_frees_the_queue)
{
    struct call large, small;
    serve_with_window(WINDOW);
    imux_buffer *kept = alloc_like(client, PAYLOAD(600), IMUX_HOST).buffer;
    submit(client, CALL("slow", 1, .gate = 1));
    assert_infer_fails(client, CALL("quick", 2 * ARENA_KIB, 0), IMUX_OUT_OF_MEMORY, LIST("'x'", "no room"));
    start_call(&large, CALL("quick", 600, 0));
    start_call(&small, CALL("quick", 1, 0));
    gate_open(1);
    ck_assert_int_eq(end_call(&large), IMUX_OUT_OF_MEMORY);
    ck_assert_int_eq(end_call(&small), IMUX_OK);
    imux_release(kept);
    imux_close(client);
}
END_TEST

START_TEST(a_call_that_gives_up_leaves_the_queue)
{
    imux_result *result;
    serve_with_window(WINDOW);
    submit(client, CALL("slow", 200, .gate = 1));
    interrupts = _i;
    ck_assert_int_eq(imux_infer(client, CALL("quick", 900, 0), _i ? IMUX_FOREVER : 1, &result, NULL),
                     _i ? IMUX_INTERRUPTED : IMUX_TIMEOUT);
    ck_assert(is_admitted(CALL("quick", 200, 0)));
    imux_close(client);
}
END_TEST

START_TEST(a_ticket_that_is_not_renewed_is_passed_over)
{
    serve_with_window(WINDOW);
    submit(client, CALL("slow", 200, .gate = 1));
    imux_ticket ticket = queue_up(CALL("quick", 900, 0));
    expect_value(infer(client, CALL("quick", 1, .value = 1)), 1);
    ck_assert_int_eq(submit_in_turn(CALL("quick", 900, 0), &ticket), IMUX_WOULD_BLOCK);
    ck_assert(!is_admitted(CALL("quick", 1, 0)));
    imux_close(client);
}
END_TEST

static void submit_at_once(void *unused)
{
    (void)unused;
    ck_assert(is_admitted(CALL("quick", 0, 0)));
}

START_TEST(a_forked_child_has_no_waiters)
{
    serve_with_window(1);
    submit(client, CALL("slow", 0, .gate = 1));
    queue_up(CALL("quick", 0, 0));
    process_join(process_fork(submit_at_once, NULL));
    imux_close(client);
}
END_TEST

START_TEST(waiters_keep_their_order_through_a_restart)
{
    struct call first, second;
    serve_with_window(1);
    submit(client, CALL("slow", 0, .gate = 1));
    gate_await(1);
    start_call(&first, CALL("quick", 0, .gate = 2));
    start_call(&second, CALL("quick", 0, .gate = 3));
    require(kill(broker_pid, SIGKILL) == 0);
    broker_await_restarts(1);
    gate_await(2);
    gate_open(2);
    gate_open(3);
    ck_assert_int_eq(end_call(&first), IMUX_OK);
    ck_assert_int_eq(end_call(&second), IMUX_OK);
    imux_close(client);
}
END_TEST

START_TEST(inputs_that_are_allocated_for_a_model_count_against_its_share)
{
    imux_tensor held[] = {PAYLOAD(300), PAYLOAD(300)}, more = PAYLOAD(200);
    imux_tensor too_large[] = {PAYLOAD(100), PAYLOAD(ARENA_KIB)};
    imux_ticket ticket = 0;
    const imux_request *slow = &REQUEST("slow", .unordered = true, .ticket = &ticket, .leaves_room = true);
    serve_with_window(WINDOW);
    ck_assert_int_eq(imux_alloc_inputs(client, slow, held, 2, NULL), IMUX_OK);
    ck_assert_int_eq(imux_alloc_inputs(client, slow, too_large, 2, NULL), IMUX_OUT_OF_MEMORY);
    ck_assert(!too_large[0].buffer && !ticket);
    ck_assert_int_eq(imux_alloc_inputs(client, slow, &more, 1, NULL), IMUX_WOULD_BLOCK);
    expect_value(infer(client, CALL("quick", 400, .value = 1)), 1);
    imux_release(held[0].buffer);
    ck_assert_int_eq(imux_alloc_inputs(client, slow, &more, 1, NULL), IMUX_OK);
    imux_release(held[1].buffer);
    imux_release(more.buffer);
    imux_close(client);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite("sharing", &tests);
    tcase_add_loop_test(tests, threads_that_call_a_slow_model_leave_room_for_a_quick_one, 0, 2);
    tcase_add_loop_test(tests, several_slow_models_leave_room_too, 0, 2);
    tcase_add_test(tests, results_that_wait_in_order_do_not_use_up_their_models_share);
    tcase_add_loop_test(tests, plain_submits_fill_the_window_until_another_model_has_been_kept_out, 0, 2);
    tcase_add_test(tests, threads_get_the_window_in_order);
    tcase_add_test(tests, a_freed_slot_is_kept_for_the_first_ticket);
    tcase_add_test(tests, only_small_requests_of_other_models_pass_a_large_waiter);
    tcase_add_test(tests, a_waiter_that_can_never_fit_fails_and_frees_the_queue);
    tcase_add_loop_test(tests, a_call_that_gives_up_leaves_the_queue, 0, 2);
    tcase_add_test(tests, a_ticket_that_is_not_renewed_is_passed_over);
    tcase_add_test(tests, a_forked_child_has_no_waiters);
    tcase_add_test(tests, waiters_keep_their_order_through_a_restart);
    tcase_add_test(tests, inputs_that_are_allocated_for_a_model_count_against_its_share);
    return suite;
}
