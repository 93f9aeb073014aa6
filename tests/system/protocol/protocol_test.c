/* The wire protocol, spoken through the real libnng instead of libinfermux. */
#include <stdlib.h>

#include "shared/protocol/futex.h"
#include "tests/fixtures/support/raw_client.h"
#include "tests/fixtures/support/scratch.h"

START_TEST(the_documented_libnng_client_gets_what_the_library_gets)
{
    imux_client *client = serve("models/affine.onnx");
    float x[] = {1, 2, 3, -4};
    expect_output(infer(client, &REQUEST("affine", INPUTS(TENSOR("x", IMUX_FLOAT32, x, 1, 4)))),
                  TENSOR("y", IMUX_FLOAT32, ((float[]){3, 5, 7, -7}), 1, 4));
    imux_error error;
    imux_result *result;
    imux_infer(client, &REQUEST("affine", INPUTS(TENSOR("x", IMUX_FLOAT32, x, 1, 2))), WAIT_LIMIT_MS, &result,
               &error);
    imux_close(client);

    const char *output;
    const char *example = build_path("examples/nng_client");
    const char *socket = getenv("INFERMUX_SOCKET");
    ck_assert_int_eq(process_run(LIST(example, socket, "affine", "x", "1", "2", "3", "-4"), &output), 0);
    ck_assert_str_eq(output, "y = 3 5 7 -7\n");
    ck_assert_int_eq(process_run(LIST(example, socket, "affine", "x", "1", "2"), &output), 1);
    assert_mentions(output, LIST(error.message, "[batch, 4]"));
}
END_TEST

START_TEST(the_documented_c_client_classifies_its_digit)
{
    const char *output;
    broker_start(LIST(build_path("share/infermux/demo/digits.onnx")));
    ck_assert_int_eq(process_run(LIST(build_path("examples/hello")), &output), 0);
    ck_assert_str_eq(output, "This is a 1\n");
}
END_TEST

static void finish_out_of_order(struct raw_client *client)
{
    by_nng(client, submission(client, 0, 5, (struct directives){.value = 10, .gate = 1}));
    by_nng(client, submission(client, 1, 2, (struct directives){.value = 11}));
    eventually(report_number("status.requests.succeeded") == 1);
    ck_assert_uint_eq(client->shm->completions[0], 0);
    gate_open(1);
    expect_completion(client, 5, 10);
    expect_completion(client, 2, 11);
}

START_TEST(the_broker_publishes_completions_in_submission_order)
{
    with_libnng(finish_out_of_order);
}
END_TEST

static void mix_the_lanes(struct raw_client *client)
{
    struct record records[5];
    for (uint16_t i = 0; i < 5; i++)
        records[i] = submission(client, i, i, (struct directives){.value = 20 + i});
    by_ring(client, records[0]);
    by_ring(client, records[2]); /* ahead of its turn */
    by_ring(client, records[3]);
    by_nng(client, records[1]);
    by_nng(client, records[3]); /* on both lanes */
    by_nng(client, records[4]);
    for (uint32_t i = 0; i < 5; i++)
        expect_completion(client, i, 20 + i);
    ck_assert_int_eq(report_number("status.requests.by_ring"), 3);
    ck_assert_int_eq(report_number("status.requests.by_nng"), 2);
}

START_TEST(the_lanes_merge_into_one_order_without_duplicates)
{
    with_libnng(mix_the_lanes);
}
END_TEST

static void point_outside_the_arena(struct raw_client *client)
{
    const uint64_t offsets[] = {0, wire_arena_size(&client->welcome.arena) - 8, UINT64_MAX - 8};
    for (uint64_t i = 0; i < COUNT_OF(offsets); i++) {
        by_nng(client, submission_at(i, 0, offsets[i]));
        expect_failed_completion(client, 0, IMUX_INVALID_ARGUMENT, "outside");
    }
    by_nng(client, submission(client, COUNT_OF(offsets), 0, (struct directives){.value = 3}));
    expect_completion(client, 0, 3);
}

START_TEST(an_input_outside_the_arena_fails_alone)
{
    with_libnng(point_outside_the_arena);
}
END_TEST

static void skip_a_number(struct raw_client *client)
{
    by_nng(client, submission(client, 1, 0, (struct directives){0}));
}

static void use_a_slot_twice(struct raw_client *client)
{
    by_nng(client, submission(client, 0, 0, (struct directives){.gate = 1}));
    by_nng(client, submission(client, 1, 0, (struct directives){.gate = 1}));
}

static void use_a_slot_past_the_window(struct raw_client *client)
{
    by_nng(client, submission(client, 0, (uint16_t)client->welcome.window, (struct directives){0}));
}

static void cut_a_record_short(struct raw_client *client)
{
    struct record record = submission(client, 0, 0, (struct directives){0});
    record.size -= 10;
    by_nng(client, record);
}

static void add_bytes_to_a_record(struct raw_client *client)
{
    struct record record = submission(client, 0, 0, (struct directives){0});
    record.bytes[record.size++] = 0;
    by_nng(client, record);
}

static void send_an_empty_record(struct raw_client *client)
{
    send_bytes(client->lane, "", 0);
}

static void release_twice(struct raw_client *client)
{
    by_nng(client, submission(client, 0, 0, (struct directives){.value = 1}));
    uint32_t id = expect_completion(client, 0, 1);
    struct {
        struct wire_header header;
        uint32_t ids[2];
    } release = {{WIRE_RELEASE, 2, 1}, {id, id}};
    send_bytes(client->lane, &release, sizeof release);
}

static void corrupt_the_ring(struct raw_client *client)
{
    client->shm->submissions.head = 2 * RING_CAPACITY;
    by_nng(client, submission(client, 0, 0, (struct directives){0}));
}

static void send_an_oversized_record(struct raw_client *client)
{
    static const char bytes[WIRE_MAX_RECORD + 1];
    send_bytes(client->lane, bytes, sizeof bytes);
}

static void ask_for_unknown_memory(struct raw_client *client)
{
    by_nng(client, encode((struct draft){.submit.output_memory = WIRE_MODEL_MEMORY + 1}));
}

static void cut_a_link_short(struct raw_client *client)
{
    struct record record = linked(client, 0, 1);
    record.size -= 3;
    by_nng(client, record);
}

static void cancel_past_the_window(struct raw_client *client)
{
    by_nng(client, cancellation(0, (uint32_t)client->welcome.window));
}

static void cut_a_cancellation_short(struct raw_client *client)
{
    struct record record = cancellation(0, 0);
    record.size--;
    by_nng(client, record);
}

static void send_an_unknown_control_request(struct raw_client *client)
{
    require(packet_send(client->control, &(struct wire_control_request){.action = WIRE_CONTROL_ACTIONS},
                        sizeof(struct wire_control_request), NO_FILES));
}

static void cut_a_control_request_short(struct raw_client *client)
{
    require(packet_send(client->control, &(struct wire_control_request){0},
                        sizeof(struct wire_control_request) - 1, NO_FILES));
}

static const struct {
    void (*commit)(struct raw_client *client);
    imux_status status;
    const char *words;
} breaches[] = {
    {skip_a_number, IMUX_PROTOCOL_ERROR, "skipped record 0"},
    {use_a_slot_twice, IMUX_PROTOCOL_ERROR, "overran its window"},
    {use_a_slot_past_the_window, IMUX_PROTOCOL_ERROR, "overran its window"},
    {cut_a_record_short, IMUX_PROTOCOL_ERROR, "malformed submission"},
    {add_bytes_to_a_record, IMUX_PROTOCOL_ERROR, "malformed submission"},
    {send_an_empty_record, IMUX_PROTOCOL_ERROR, "malformed record"},
    {release_twice, IMUX_PROTOCOL_ERROR, "does not hold"},
    {corrupt_the_ring, IMUX_PROTOCOL_ERROR, "malformed ring"},
    {send_an_oversized_record, IMUX_BROKER_LOST, "pipe was closed"},
    {ask_for_unknown_memory, IMUX_PROTOCOL_ERROR, "malformed submission"},
    {cut_a_link_short, IMUX_PROTOCOL_ERROR, "malformed submission"},
    {cancel_past_the_window, IMUX_PROTOCOL_ERROR, "malformed cancellation"},
    {cut_a_cancellation_short, IMUX_PROTOCOL_ERROR, "malformed cancellation"},
    {send_an_unknown_control_request, IMUX_BROKER_LOST, "closed the connection"},
    {cut_a_control_request_short, IMUX_BROKER_LOST, "closed the connection"},
};

static int chosen;

static void commit_a_breach(struct raw_client *client)
{
    breaches[chosen].commit(client);
    expect_close_reason(client->control, breaches[chosen].status, breaches[chosen].words);
    gate_open(1);
}

START_TEST(a_breach_ends_that_connection_alone)
{
    chosen = _i;
    with_libnng(commit_a_breach);
}
END_TEST

START_TEST(a_bad_hello_is_told_why)
{
    imux_close(serve_scripted(""));
    int control = send_hello(&(struct wire_hello){.version = 99}, sizeof(struct wire_hello));
    expect_close_reason(control, IMUX_UNSUPPORTED, "protocol 99");
    close(control);
    control = send_hello(&(struct wire_hello){.version = WIRE_VERSION}, 10);
    expect_close_reason(control, IMUX_PROTOCOL_ERROR, "malformed hello");
    close(control);
}
END_TEST

static void nap(struct raw_client *client)
{
    int64_t start = clock_now();
    client->shm->futex_waiting = 1;
    by_nng(client, submission(client, 0, 0, (struct directives){.value = 7, .delay_us = 20000}));
    futex_wait(&client->shm->futex_waiting, 1, WAIT_LIMIT_MS * MILLISECOND);
    ck_assert_msg(clock_now() - start < WAIT_LIMIT_MS * MILLISECOND, "the nap was not ended");
    ck_assert(!client->shm->futex_waiting);
    expect_completion(client, 0, 7);
}

START_TEST(a_completion_ends_a_nap)
{
    with_libnng(nap);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite_in_every_lane("protocol", &tests);
    tcase_add_test(tests, the_documented_libnng_client_gets_what_the_library_gets);
    tcase_add_test(tests, the_documented_c_client_classifies_its_digit);
    tcase_add_test(tests, the_broker_publishes_completions_in_submission_order);
    tcase_add_test(tests, the_lanes_merge_into_one_order_without_duplicates);
    tcase_add_test(tests, an_input_outside_the_arena_fails_alone);
    tcase_add_loop_test(tests, a_breach_ends_that_connection_alone, 0, COUNT_OF(breaches));
    tcase_add_test(tests, a_bad_hello_is_told_why);
    tcase_add_test(tests, a_completion_ends_a_nap);
    return suite;
}
