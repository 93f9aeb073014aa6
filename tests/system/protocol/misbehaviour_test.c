/* Clients that scribble over what they share with the broker, or name what is not theirs. */
#include <pthread.h>

#include "tests/fixtures/support/plain_client.h"
#include "tests/fixtures/support/scheduling.h"

static void scribble(void *bytes, size_t size, uint64_t *seed)
{
    for (size_t i = 0; i < size; i++)
        ((volatile uint8_t *)bytes)[i] = (uint8_t)test_random(seed, 256);
}

static struct record echo(const struct raw_client *client, uint64_t number, imux_tensor x)
{
    return encode((struct draft){number,
                                 {.slot = (uint16_t)number},
                                 .directives = {client->welcome.arena.input.offset + KIB, 0},
                                 .model = "echo",
                                 .input = &x,
                                 .output = "y"});
}

/* It names the echo plugin, for which any bytes will do. */
static struct record damaged_echo(const struct raw_client *client, uint64_t number, uint64_t *seed)
{
    struct record record = echo(client, number, FLOATS("x", 1, 2, 3));
    if (test_random(seed, 2))
        scribble(&record.bytes[test_random(seed, record.size)], 1, seed);
    return record;
}

/* A duplicate makes the broker read the ring. It may have hung up already, and then libnng would wait. */
static void prod(const struct raw_client *client)
{
    struct record duplicate = cancellation(0, 0);
    require(nng_socket_set_ms(client->lane, NNG_OPT_SENDTIMEO, 10) == 0);
    while (poll(&(struct pollfd){client->control, POLLRDHUP, 0}, 1, 0) == 0 &&
           !try_to_send(client->lane, duplicate.bytes, duplicate.size))
        continue;
}

static void scribble_during_a_run(void *seed)
{
    struct raw_client client = raw_connect();
    int64_t gate = (int64_t) * (uint64_t *)seed;
    by_nng(&client,
           submission(&client, 0, 0,
                      (struct directives){.gate = gate, .uninterruptible = true, .filler_size = 999}));
    gate_await(gate);
    for (uint64_t number = 1; number < 8; number++)
        by_ring(&client, damaged_echo(&client, number, seed));
    prod(&client);
    scribble(client.arena + client.welcome.arena.input.offset, 8 * KIB, seed);
    scribble(client.arena + client.welcome.arena.output.offset, 8 * KIB, seed);
    for (size_t slot = 0; slot < 8; slot++)
        scribble(client.arena + wire_body_offset(slot), 256, seed);
    scribble(client.shm, sizeof *client.shm, seed);
    gate_open(gate);
    prod(&client);
    require(poll(&(struct pollfd){client.control, POLLRDHUP, 0}, 1, WAIT_LIMIT_MS) == 1);
}

START_TEST(a_client_that_scribbles_over_its_ring_and_arena_is_alone_in_being_disconnected)
{
    imux_client *bystander = serve_models(3, "{path: plugins/scripted.so}, {path: plugins/echo.so}", "");
    imux_result *kept = infer(bystander, SCRIPTED(.value = 5));
    for (uint64_t round = 1; round <= 12; round++) {
        pid_t scribbler = process_fork(scribble_during_a_run, &round);
        for (int i = 0; i < 20; i++)
            expect_output(infer(bystander, &REQUEST("echo", INPUTS(FLOATS("x", (float)i)))),
                          FLOATS("y", (float)i));
        process_join(scribbler);
    }
    eventually(report_number("status.clients") == 1);
    ck_assert_int_eq(report_number("status.requests.in_flight"), 0);
    expect_value(kept, 5);
    imux_close(bystander);
}
END_TEST

enum { MASK_SIZE = 16384 };

static atomic_bool is_done;

static void *flip_the_mask(void *mask)
{
    for (int fill = 0; !is_done; fill = ~fill, sched_yield())
        memset(mask, fill, MASK_SIZE);
    return NULL;
}

START_TEST(an_input_that_changes_during_its_run_does_not_crash_the_runtime)
{
    pthread_t thread;
    imux_client *client = serve_models(2, "{path: models/nonzero.onnx, " ONE_THREAD "}", "");
    imux_tensor mask =
        alloc_like(client, TENSOR("x", IMUX_FLOAT32, NULL, MASK_SIZE / sizeof(float)), IMUX_HOST);
    require(pthread_create(&thread, NULL, flip_the_mask, mask.data) == 0);
    for (int i = 0; i < 100; i++)
        imux_result_release(infer(client, &REQUEST("nonzero", INPUTS(mask))));
    is_done = true;
    pthread_join(thread, NULL);
    imux_release(mask.buffer);
    imux_close(client);
}
END_TEST

#define FORGED(type, bytes, ...)                                                                             \
    {                                                                                                        \
        .name = "x", .dtype = (type), .size = (bytes), .rank = 2, .shape = { __VA_ARGS__ }                   \
    }

static const imux_tensor forgeries[] = {
    FORGED(IMUX_FLOAT32, 0, INT64_C(1) << 62, 1),        /* its bytes wrap to 0 */
    FORGED(IMUX_FLOAT32, 16, (INT64_C(1) << 62) + 1, 4), /* its elements wrap to 4 */
    FORGED(IMUX_FLOAT32, 16, -2, -2),
    FORGED(IMUX_FLOAT32, 4, 1000, 1000),
    FORGED(IMUX_FLOAT32, SIZE_MAX - 3, (INT64_C(1) << 62) - 1, 1), /* its end wraps to before its start */
    FORGED(255, 4, 1, 1),
    {.name = "x", .dtype = IMUX_FLOAT32, .memory = IMUX_DEVICE, .size = 4},
};

static void send_forgeries(void *unused)
{
    (void)unused;
    struct raw_client client = raw_connect();
    for (uint32_t i = 0; i < COUNT_OF(forgeries); i++) {
        by_nng(&client, echo(&client, i, forgeries[i]));
        expect_failed_completion(&client, i, IMUX_INVALID_ARGUMENT, "'x'");
    }
    by_nng(&client, submission(&client, COUNT_OF(forgeries), 0, (struct directives){.value = 3}));
    expect_completion(&client, 0, 3);
}

START_TEST(a_size_that_overflows_or_lies_fails_that_request_alone)
{
    broker_start(LIST("plugins/scripted.so", "plugins/echo.so"));
    process_join(process_fork(send_forgeries, NULL));
}
END_TEST

static void release(const struct raw_client *client, uint64_t number, uint32_t id)
{
    struct __attribute__((packed)) {
        struct wire_header header;
        uint32_t id;
    } record = {{WIRE_RELEASE, 1, number}, id};
    send_bytes(client->lane, &record, sizeof record);
}

static void name_anothers_output(struct raw_client *holder)
{
    by_nng(holder, submission(holder, 0, 1, (struct directives){.value = 8}));
    uint32_t id = expect_completion(holder, 1, 8);
    const uint32_t ids[] = {id, 0, UINT32_MAX};
    for (size_t i = 0; i < COUNT_OF(ids); i++) {
        struct raw_client other = raw_connect();
        by_nng(&other, linked(&other, 0, 1));
        ck_assert_int_ne(wire_get_outcome((struct wire_reader[]){next_completion(&other, 0)}, NULL), IMUX_OK);
        release(&other, 1, ids[i]);
        expect_close_reason(other.control, IMUX_PROTOCOL_ERROR, "does not hold");
        nng_close(other.lane);
    }
    release(holder, 1, id);
    by_nng(holder, submission(holder, 2, 0, (struct directives){.value = 9}));
    expect_completion(holder, 0, 9);
}

START_TEST(another_clients_output_can_be_neither_linked_to_nor_released)
{
    with_libnng(name_anothers_output);
}
END_TEST

START_TEST(a_token_works_once_and_only_while_its_connection_lasts)
{
    struct wire_welcome used, ended, fresh;
    broker_start(LIST("plugins/scripted.so"));
    int sockets[2] = {plain_welcome(&used)};
    plain_bind(sockets[1] = plain_pipe(), used.token);
    close(plain_welcome(&ended));
    eventually(report_number("status.clients") == 1);
    const uint64_t tokens[] = {used.token, ended.token, 0};
    for (size_t i = 0; i < COUNT_OF(tokens); i++) {
        int control = plain_welcome(&fresh), lane = plain_pipe();
        plain_send_bind(lane, tokens[i]);
        ck_assert(hangs_up(lane));
        close(control);
        eventually(report_number("status.clients") == 1);
    }
    close(sockets[0]);
    close(sockets[1]);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite_in_every_lane("misbehaviour", &tests);
    tcase_add_test(tests, a_client_that_scribbles_over_its_ring_and_arena_is_alone_in_being_disconnected);
    tcase_add_test(tests, an_input_that_changes_during_its_run_does_not_crash_the_runtime);
    tcase_add_test(tests, a_size_that_overflows_or_lies_fails_that_request_alone);
    tcase_add_test(tests, another_clients_output_can_be_neither_linked_to_nor_released);
    tcase_add_test(tests, a_token_works_once_and_only_while_its_connection_lasts);
    return suite;
}
