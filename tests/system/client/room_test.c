/* The room event: whatever makes room wakes whoever waits for it, although the broker has nothing to say. */
#include <poll.h>
#include <pthread.h>

#include "tests/fixtures/support/system.h"

static imux_client *client;
static atomic_int waiting_thread;

/* Two of these do not fit into the arena. */
static float values[10000];
#define LARGE_REQUEST (&REQUEST("echo", INPUTS(TENSOR("x", IMUX_FLOAT32, values, COUNT_OF(values)))))

/* Returns the input that fills the arena. A request stays in flight until gate 1 opens. */
static imux_buffer *fill_the_arena(void)
{
    broker_serve("{workers: 2, models: [{path: plugins/scripted.so}, {path: plugins/echo.so}],"
                 " classes: [{name: small, host_arena: {input: 64KiB}}]}");
    client = client_connect();
    submit(client, SCRIPTED(.gate = 1, .value = 1));
    gate_await(1);
    return alloc_like(client, TENSOR("x", IMUX_FLOAT32, values, COUNT_OF(values)), IMUX_HOST).buffer;
}

static void finish(void)
{
    gate_open(1);
    expect_value(next_result(client), 1);
    imux_close(client);
}

static bool is_readable(int descriptor)
{
    return poll(&(struct pollfd){.fd = descriptor, .events = POLLIN}, 1, 0) == 1;
}

static void *wait_for_room(void *unused)
{
    uint64_t seen = imux_progress(client);
    require(imux_submit(client, LARGE_REQUEST, NULL, NULL) == IMUX_WOULD_BLOCK);
    /* A refusal is no progress. After a wait this long, the next goes without the futex and its timeout. */
    require(imux_wait_progress(client, seen, 20, NULL) == IMUX_TIMEOUT);
    waiting_thread = gettid();
    require(imux_wait_progress(client, seen, IMUX_FOREVER, NULL) == IMUX_OK);
    return unused;
}

static void *infer_when_there_is_room(void *unused)
{
    imux_result *result;
    require(imux_infer(client, LARGE_REQUEST, 20, &result, NULL) == IMUX_TIMEOUT);
    waiting_thread = gettid();
    require(imux_infer(client, LARGE_REQUEST, IMUX_FOREVER, &result, NULL) == IMUX_OK);
    imux_result_release(result);
    return unused;
}

START_TEST(a_release_wakes_a_thread_that_waits_for_room)
{
    imux_buffer *filler = fill_the_arena();
    pthread_t thread;
    require(pthread_create(&thread, NULL, _i ? infer_when_there_is_room : wait_for_room, NULL) == 0);
    eventually(thread_is_asleep(waiting_thread));
    imux_release(filler);
    require(pthread_join(thread, NULL) == 0);
    finish();
}
END_TEST

START_TEST(a_release_makes_the_descriptor_readable_only_after_a_refusal)
{
    imux_buffer *filler = fill_the_arena();
    int descriptor;
    require(imux_descriptor(client, &descriptor, NULL) == IMUX_OK);
    imux_release(alloc_like(client, FLOATS("x", 1), IMUX_HOST).buffer);
    ck_assert(!is_readable(descriptor));
    require(imux_submit(client, LARGE_REQUEST, NULL, NULL) == IMUX_WOULD_BLOCK);
    ck_assert(!is_readable(descriptor));
    imux_release(filler);
    ck_assert(is_readable(descriptor));
    assert_no_result(client);
    ck_assert(!is_readable(descriptor));
    finish();
}
END_TEST

static void *infer_behind_the_gate(void *unused)
{
    expect_value(infer(client, SCRIPTED(.gate = 1, .value = 1)), 1);
    return unused;
}

START_TEST(the_end_of_another_threads_call_makes_room_in_the_window)
{
    client = serve_scripted("{name: narrow, window: 1}");
    int descriptor;
    pthread_t thread;
    require(imux_descriptor(client, &descriptor, NULL) == IMUX_OK);
    require(pthread_create(&thread, NULL, infer_behind_the_gate, NULL) == 0);
    gate_await(1);
    uint64_t seen = imux_progress(client);
    require(imux_submit(client, SCRIPTED(.value = 2), NULL, NULL) == IMUX_WOULD_BLOCK);
    gate_open(1);
    require(imux_wait_progress(client, seen, WAIT_LIMIT_MS, NULL) == IMUX_OK);
    require(pthread_join(thread, NULL) == 0);
    ck_assert(is_readable(descriptor));
    submit(client, SCRIPTED(.value = 2));
    expect_value(next_result(client), 2);
    imux_close(client);
}
END_TEST

START_TEST(a_result_ends_the_wait_even_if_it_has_been_collected)
{
    client = serve_scripted("");
    submit(client, SCRIPTED(.value = 1));
    require(imux_wait_progress(client, imux_progress(client), WAIT_LIMIT_MS, NULL) == IMUX_OK);
    uint64_t seen = imux_progress(client);
    ck_assert_int_eq(imux_wait_progress(client, seen, 0, NULL), IMUX_OK);
    expect_value(next_result(client), 1);
    ck_assert_int_eq(imux_wait_progress(client, seen, 0, NULL), IMUX_OK);
    seen = imux_progress(client);
    expect_value(infer(client, SCRIPTED(.value = 2)), 2);
    ck_assert_int_eq(imux_wait_progress(client, seen, 0, NULL), IMUX_TIMEOUT);
    imux_close(client);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite_in_every_lane("room", &tests);
    tcase_add_loop_test(tests, a_release_wakes_a_thread_that_waits_for_room, 0, 2);
    tcase_add_test(tests, a_release_makes_the_descriptor_readable_only_after_a_refusal);
    tcase_add_test(tests, the_end_of_another_threads_call_makes_room_in_the_window);
    tcase_add_test(tests, a_result_ends_the_wait_even_if_it_has_been_collected);
    return suite;
}
