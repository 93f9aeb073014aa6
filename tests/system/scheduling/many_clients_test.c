/* Sixteen processes, two models, random delays and failures: one result each, its own, and in order. */
#include <stdlib.h>

#include "tests/fixtures/support/system.h"

enum { PROCESSES = 16, REQUESTS = 300, WINDOW = 12, START = 1 /* a gate */ };

enum kind { SCRIPTED_ANSWERS, SCRIPTED_REFUSES, AFFINE_ANSWERS, UNKNOWN_MODEL, WRONG_SHAPE, WRONG_SIZE };

static const enum kind deck[] = {SCRIPTED_ANSWERS, SCRIPTED_ANSWERS, SCRIPTED_ANSWERS, SCRIPTED_ANSWERS,
                                 SCRIPTED_REFUSES, AFFINE_ANSWERS,   AFFINE_ANSWERS,   AFFINE_ANSWERS,
                                 UNKNOWN_MODEL,    WRONG_SHAPE,      WRONG_SIZE};

struct ticket {
    enum kind kind;
    int64_t value; /* unique among all processes */
    int64_t delay_us;
};

static uint64_t base_seed(void)
{
    const char *seed = getenv("INFERMUX_TEST_SEED");
    return seed ? strtoull(seed, NULL, 10) * PROCESSES : 0;
}

static void draw_tickets(int64_t process, struct ticket *tickets)
{
    uint64_t seed = base_seed() + (uint64_t)process;
    for (int64_t i = 0; i < REQUESTS; i++) {
        tickets[i].kind = deck[test_random(&seed, COUNT_OF(deck))];
        tickets[i].value = process * REQUESTS + i;
        tickets[i].delay_us = test_random(&seed, 3) ? 0 : (int64_t)test_random(&seed, 1000);
    }
}

static void send_ticket(imux_client *client, struct ticket *ticket)
{
    float row[5] = {(float)ticket->value};
    imux_tensor x = TENSOR("x", IMUX_FLOAT32, row, 1, ticket->kind == WRONG_SHAPE ? 5 : 4);
    x.size += ticket->kind == WRONG_SIZE;
    if (ticket->kind > SCRIPTED_REFUSES) {
        submit(client,
               &REQUEST(ticket->kind == UNKNOWN_MODEL ? "absent" : "affine", INPUTS(x), .user = ticket));
        return;
    }
    enum fault fault = ticket->kind == SCRIPTED_REFUSES ? FAULT_REFUSE_LATE : FAULT_NONE;
    submit(client,
           &REQUEST("scripted",
                    INPUTS(DIRECTIVES(.value = ticket->value, .delay_us = ticket->delay_us, .fault = fault)),
                    .user = ticket));
}

static void receive_ticket(imux_client *client, const struct ticket *ticket)
{
    imux_result *result = next_result(client);
    require(result->user == ticket);
    char refusal[32];
    snprintf(refusal, sizeof refusal, "refused %" PRId64 ".", ticket->value);
    if (ticket->kind == SCRIPTED_ANSWERS)
        expect_value(result, ticket->value);
    else if (ticket->kind == AFFINE_ANSWERS)
        expect_output(result,
                      TENSOR("y", IMUX_FLOAT32, ((float[]){2 * (float)ticket->value + 1, 1, 1, 1}), 1, 4));
    else if (ticket->kind == SCRIPTED_REFUSES)
        expect_failure(result, IMUX_EXECUTION_FAILED, LIST(refusal));
    else if (ticket->kind == UNKNOWN_MODEL)
        expect_failure(result, IMUX_NOT_FOUND, LIST("absent"));
    else
        expect_failure(result, IMUX_INVALID_ARGUMENT, LIST("'x'"));
}

static void be_client(void *number)
{
    static struct ticket tickets[REQUESTS];
    draw_tickets((intptr_t)number, tickets);
    uint64_t seed = ~(base_seed() + (uintptr_t)number);
    imux_client *client = client_connect();
    gate_pass(START, NULL);
    for (int sent = 0, received = 0; received < REQUESTS;) {
        bool may_send = sent < REQUESTS && sent - received < WINDOW;
        if (may_send && (sent == received || test_random(&seed, 5) < 3))
            send_ticket(client, &tickets[sent++]);
        else
            receive_ticket(client, &tickets[received++]);
        if (test_random(&seed, 20) == 0)
            usleep((useconds_t)test_random(&seed, 2000));
    }
    require(imux_wait(client, 10, &(imux_result *){0}, NULL) == IMUX_TIMEOUT);
    imux_close(client);
}

static int64_t count_tickets(enum kind kind)
{
    int64_t count = 0;
    for (int64_t process = 0; process < PROCESSES; process++) {
        struct ticket tickets[REQUESTS];
        draw_tickets(process, tickets);
        for (size_t i = 0; i < REQUESTS; i++)
            count += tickets[i].kind == kind;
    }
    return count;
}

START_TEST(every_request_gets_one_result_of_its_own_in_order)
{
    broker_serve("{workers: 6, models: [{path: plugins/scripted.so}, {path: models/affine.onnx}], classes: "
                 "[{name: crowd, window: 12}]}");
    pid_t clients[PROCESSES];
    for (intptr_t i = 0; i < PROCESSES; i++)
        clients[i] = process_fork(be_client, (void *)i);
    eventually(report_number("status.clients") == PROCESSES);
    gate_open(START);
    for (size_t i = 0; i < PROCESSES; i++)
        process_join(clients[i]);
    ck_assert_int_eq(report_number("models.scripted.succeeded"), count_tickets(SCRIPTED_ANSWERS));
    ck_assert_int_eq(report_number("models.scripted.failed"), count_tickets(SCRIPTED_REFUSES));
    ck_assert_int_eq(report_number("models.affine.succeeded"), count_tickets(AFFINE_ANSWERS));
    ck_assert_int_eq(report_number("status.requests.in_flight"), 0);
    assert_lane_taken(PROCESSES);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite_in_every_lane("many_clients", &tests);
    tcase_add_test(tests, every_request_gets_one_result_of_its_own_in_order);
    return suite;
}
