/* Device arenas are few: who gets one, and when it comes back. */
#include <pthread.h>

#include "tests/fixtures/support/device.h"

#define ONE_ARENA "{name: single, device_arena: {count: 1, input: 2MiB, output: 2MiB}}"

/* Gates. An interrupt at the second shows that the broker knows of a client's end. */
enum { HOLDING = 1, OBSERVER = 2 };

static int64_t leased(void)
{
    return report_number("resources.classes.0.device_arenas.leased");
}

static uint8_t bytes[2 * MIB];

static imux_tensor whole_part(void)
{
    return TENSOR("x", IMUX_UINT8, bytes, sizeof bytes);
}

/* Fills the input part, and the start of the output part. */
static void scribble_and_hold(void *unused)
{
    (void)unused;
    imux_client *client = client_connect();
    memset(bytes, 0x5a, sizeof bytes);
    imux_tensor x = copy_into(client, IMUX_DEVICE, whole_part());
    imux_result *result = infer(
        client, &REQUEST("scripted", INPUTS(DIRECTIVES(.filler_size = 10000)), .output_memory = IMUX_DEVICE));
    gate_pass(HOLDING, NULL);
    imux_release(x.buffer);
    imux_result_release(result);
    imux_close(client);
    pause();
}

static pid_t start_holder(void)
{
    pid_t holder = process_fork(scribble_and_hold, NULL);
    gate_await(HOLDING);
    return holder;
}

/* The output part follows the input part, so a client can see both from its first allocation. */
static void assert_arena_is_zeroed(imux_client *client)
{
    imux_tensor part = alloc_like(client, whole_part(), IMUX_DEVICE), fetched = whole_part();
    for (int half = 0; half < 2; half++) {
        imux_tensor view = TENSOR("x", IMUX_UINT8, (char *)part.data + half * sizeof bytes, sizeof bytes);
        view.memory = IMUX_DEVICE;
        imux_error error;
        memset(bytes, 1, sizeof bytes);
        assert_ok(imux_copy(client, &fetched, &view, &error));
        for (size_t i = 0; i < sizeof bytes; i++)
            require(bytes[i] == 0);
    }
    imux_release(part.buffer);
}

START_TEST(a_fresh_arena_is_zeroed)
{
    imux_client *client = serve_gpu(ONE_ARENA);
    assert_arena_is_zeroed(client);
    ck_assert_int_eq(report_number("clients.0.device_arena"), 0);
    imux_close(client);
}
END_TEST

START_TEST(an_arena_is_zeroed_and_reused_after_its_holder_closes_or_is_killed)
{
    imux_client *client = serve_gpu(ONE_ARENA);
    pid_t holder = start_holder();
    ck_assert_int_eq(leased(), 1);
    ck_assert_int_ge(report_number("clients.1.device_output_bytes"), 10000);
    if (_i)
        process_kill(holder);
    else
        gate_open(HOLDING);
    eventually(leased() == 0);
    assert_arena_is_zeroed(client);
    assert_gpu_answers(client, IMUX_DEVICE);
    imux_close(client);
    if (!_i)
        process_kill(holder);
}
END_TEST

START_TEST(an_evicted_holder_gives_its_arena_back_by_closing_it)
{
    imux_client *holder = serve_gpu(ONE_ARENA), *client = client_connect();
    imux_tensor x = copy_into(holder, IMUX_DEVICE, FLOATS("x", 1));
    imux_error error;
    char *answer;
    assert_ok(imux_admin(NULL, "{\"command\": \"evict\", \"id\": 1}", WAIT_LIMIT_MS, &answer, &error));
    imux_free(answer);
    assert_infer_fails(holder, SCRIPTED(0), IMUX_EVICTED, LIST("evicted"));
    imux_close(holder);
    ck_assert_int_eq(leased(), 1);
    imux_release(x.buffer);
    eventually(leased() == 0 && report_number("status.clients") == 1);
    assert_arena_is_zeroed(client);
    imux_close(client);
}
END_TEST

START_TEST(with_every_arena_taken_inputs_are_refused_and_outputs_go_to_the_host)
{
    imux_client *holder = serve_gpu(ONE_ARENA), *client = client_connect();
    assert_gpu_answers(holder, IMUX_DEVICE);
    imux_error error;
    imux_tensor x = FLOATS("x", 1);
    x.memory = IMUX_DEVICE;
    assert_fails(imux_alloc(client, &x, &error), IMUX_OUT_OF_MEMORY, "device_arena.count");
    expect_output(infer(client, &REQUEST("gpu", INPUTS(FLOATS("x", 1)), .output_memory = IMUX_DEVICE)),
                  FLOATS("y", 2));
    imux_close(holder);
    eventually(leased() == 0);
    assert_gpu_answers(client, IMUX_DEVICE);
    imux_close(client);
}
END_TEST

START_TEST(a_full_arena_refuses_inputs_and_sends_outputs_to_the_host)
{
    imux_client *client = serve_gpu(ONE_ARENA);
    imux_tensor all = alloc_like(client, whole_part(), IMUX_DEVICE), more = all;
    imux_error error;
    assert_fails(imux_alloc(client, &more, &error), IMUX_OUT_OF_MEMORY, "device");
    const imux_request *request = &REQUEST("scripted", INPUTS(DIRECTIVES(.filler_size = 900000)),
                                           OUTPUTS("filler"), .output_memory = IMUX_DEVICE);
    imux_result *results[3];
    for (size_t i = 0; i < COUNT_OF(results); i++)
        results[i] = infer(client, request);
    for (size_t i = 0; i < 900000; i++)
        bytes[i] = filler_byte(i);
    for (size_t i = 0; i < COUNT_OF(results); i++)
        expect_output_in(client, results[i], i < 2 ? IMUX_DEVICE : IMUX_HOST,
                         TENSOR("filler", IMUX_UINT8, bytes, 900000));
    expect_output_in(client, infer(client, request), IMUX_DEVICE,
                     TENSOR("filler", IMUX_UINT8, bytes, 900000));
    imux_release(all.buffer);
    imux_close(client);
}
END_TEST

START_TEST(a_device_result_outlives_its_client_and_keeps_the_arena)
{
    imux_client *client = serve_gpu(TWO_ARENAS), *other = client_connect();
    imux_result *result =
        infer(client, &REQUEST("gpu", INPUTS(FLOATS("x", 1, 2)), .output_memory = IMUX_DEVICE));
    imux_close(client);
    assert_gpu_answers(other, IMUX_DEVICE);
    ck_assert_int_eq(leased(), 2);
    expect_output_in(other, result, IMUX_DEVICE, FLOATS("y", 2, 3));
    eventually(leased() == 1);
    imux_close(other);
}
END_TEST

static void die_in_mid_request(void *unused)
{
    (void)unused;
    imux_client *client = client_connect();
    imux_tensor x = copy_into(client, IMUX_DEVICE, FLOATS("x", 1, 2));
    submit(client, SCRIPTED(.gate = OBSERVER));
    submit(client, &REQUEST("gpu", INPUTS(x, tensor_of("gate", IMUX_INT64, &(int64_t){HOLDING}, 0, NULL)),
                            .output_memory = IMUX_DEVICE));
    pause();
}

START_TEST(an_arena_is_not_reused_while_a_dead_clients_request_runs)
{
    imux_client *client = serve_gpu(ONE_ARENA);
    pid_t victim = process_fork(die_in_mid_request, NULL);
    gate_await(HOLDING);
    gate_await(OBSERVER);
    process_kill(victim);
    eventually(gate_was_interrupted(OBSERVER));
    assert_scripted_answers(client);
    ck_assert_int_eq(leased(), 1);
    gate_open(HOLDING);
    eventually(leased() == 0);
    assert_arena_is_zeroed(client);
    imux_close(client);
}
END_TEST

static void use_device_and_close(void *client)
{
    for (int i = 0; i < 10; i++)
        assert_gpu_answers(client, IMUX_DEVICE);
    imux_close(client);
}

START_TEST(children_of_a_parent_that_left_cuda_alone_get_arenas)
{
    imux_client *client = serve_gpu(TWO_ARENAS);
    assert_gpu_answers(client, IMUX_HOST);
    pid_t children[] = {process_fork(use_device_and_close, client),
                        process_fork(use_device_and_close, client)};
    for (size_t i = 0; i < COUNT_OF(children); i++)
        process_join(children[i]);
    eventually(leased() == 0);
    imux_close(client);
}
END_TEST

static imux_result *inherited;

static void get_by_on_the_host(void *client)
{
    imux_error error;
    imux_tensor x = FLOATS("x", 1);
    x.memory = IMUX_DEVICE;
    assert_fails(imux_alloc(client, &x, &error), IMUX_UNSUPPORTED, "fork");
    imux_result_release(inherited);
    assert_gpu_answers(client, IMUX_HOST);
    imux_close(client);
}

START_TEST(a_child_of_a_parent_that_used_cuda_is_told_why_it_cannot)
{
    imux_client *client = serve_gpu(TWO_ARENAS);
    inherited = infer(client, &REQUEST("gpu", INPUTS(FLOATS("x", 1)), .output_memory = IMUX_DEVICE));
    process_join(process_fork(get_by_on_the_host, client));
    eventually(leased() == 1);
    expect_output_in(client, inherited, IMUX_DEVICE, FLOATS("y", 2));
    imux_close(client);
}
END_TEST

static pthread_barrier_t starting_line;

static void *use_device_at_once(void *client)
{
    pthread_barrier_wait(&starting_line);
    assert_gpu_answers(client, IMUX_DEVICE);
    return NULL;
}

START_TEST(threads_that_ask_together_share_one_arena)
{
    imux_client *client = serve_gpu(TWO_ARENAS);
    pthread_t threads[32];
    pthread_barrier_init(&starting_line, NULL, COUNT_OF(threads));
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        require(pthread_create(&threads[i], NULL, use_device_at_once, client) == 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        pthread_join(threads[i], NULL);
    ck_assert_int_eq(leased(), 1);
    imux_close(client);
}
END_TEST

/* Freeing memory that another process has open is undefined, and the double would say so. */
START_TEST(the_broker_stops_cleanly_while_an_arena_is_open)
{
    imux_client *client = serve_gpu(TWO_ARENAS);
    imux_tensor x = copy_into(client, IMUX_DEVICE, FLOATS("x", 1));
    broker_stop();
    imux_error error;
    assert_fails(imux_infer(client, &REQUEST("gpu", INPUTS(x)), 0, &(imux_result *){0}, &error),
                 IMUX_UNAVAILABLE, "broker");
    imux_release(x.buffer);
    imux_close(client);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite_in_every_lane("device_arena", &tests);
    tcase_add_test(tests, a_fresh_arena_is_zeroed);
    tcase_add_test(tests, an_evicted_holder_gives_its_arena_back_by_closing_it);
    tcase_add_loop_test(tests, an_arena_is_zeroed_and_reused_after_its_holder_closes_or_is_killed, 0, 2);
    tcase_add_test(tests, with_every_arena_taken_inputs_are_refused_and_outputs_go_to_the_host);
    tcase_add_test(tests, a_full_arena_refuses_inputs_and_sends_outputs_to_the_host);
    tcase_add_test(tests, a_device_result_outlives_its_client_and_keeps_the_arena);
    tcase_add_test(tests, an_arena_is_not_reused_while_a_dead_clients_request_runs);
    tcase_add_test(tests, children_of_a_parent_that_left_cuda_alone_get_arenas);
    tcase_add_test(tests, a_child_of_a_parent_that_used_cuda_is_told_why_it_cannot);
    tcase_add_test(tests, threads_that_ask_together_share_one_arena);
    tcase_add_test(tests, the_broker_stops_cleanly_while_an_arena_is_open);
    return suite;
}
