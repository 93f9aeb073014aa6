/* Sixteen processes, two models, random delays and failures: one result each, its own, and in order. */
#include <stdlib.h>

#include "tests/fixtures/support/system.h"

enum { PROCESSES = 16, REQUESTS = 300, WINDOW = 12, START = 1 /* a gate */ };

enum kind { SCRIPTED_ANSWERS, SCRIPTED_REFUSES, AFFINE_ANSWERS, UNKNOWN_MODEL, WRONG_SHAPE, WRONG_SIZE };

static const enum kind kinds[] = {SCRIPTED_ANSWERS, SCRIPTED_ANSWERS, SCRIPTED_ANSWERS, SCRIPTED_ANSWERS,
                                  SCRIPTED_REFUSES, AFFINE_ANSWERS,   AFFINE_ANSWERS,   AFFINE_ANSWERS,
                                  UNKNOWN_MODEL,    WRONG_SHAPE,      WRONG_SIZE};

struct plan {
    enum kind kind;
    int64_t value; /* unique among all processes */
    int64_t delay_us;
};

static uint64_t base_seed(void)
{
    const char *seed = getenv("INFERMUX_TEST_SEED");
    return seed ? strtoull(seed, NULL, 10) * PROCESSES : 0;
}

static void draw_plans(int64_t process, struct plan *plans)
{
    uint64_t seed = base_seed() + (uint64_t)process;
    for (int64_t i = 0; i < REQUESTS; i++) {
        plans[i].kind = kinds[test_random(&seed, COUNT_OF(kinds))];
        plans[i].value = process * REQUESTS + i;
        plans[i].delay_us = test_random(&seed, 3) ? 0 : (int64_t)test_random(&seed, 1000);
    }
}

static void send_request(imux_client *client, struct plan *plan)
{
    float row[5] = {(float)plan->value};
    imux_tensor x = TENSOR("x", IMUX_FLOAT32, row, 1, plan->kind == WRONG_SHAPE ? 5 : 4);
    x.size += plan->kind == WRONG_SIZE;
    if (plan->kind > SCRIPTED_REFUSES) {
        submit(client, &REQUEST(plan->kind == UNKNOWN_MODEL ? "absent" : "affine", INPUTS(x), .user = plan));
        return;
    }
    enum fault fault = plan->kind == SCRIPTED_REFUSES ? FAULT_REFUSE_LATE : FAULT_NONE;
    submit(client,
           &REQUEST("scripted",
                    INPUTS(DIRECTIVES(.value = plan->value, .delay_us = plan->delay_us, .fault = fault)),
                    .user = plan));
}

static void receive_result(imux_client *client, const struct plan *plan)
{
    imux_result *result = next_result(client);
    require(result->user == plan);
    char refusal[32];
    snprintf(refusal, sizeof refusal, "refused %" PRId64 ".", plan->value);
    if (plan->kind == SCRIPTED_ANSWERS)
        expect_value(result, plan->value);
    else if (plan->kind == AFFINE_ANSWERS)
        expect_output(result,
                      TENSOR("y", IMUX_FLOAT32, ((float[]){2 * (float)plan->value + 1, 1, 1, 1}), 1, 4));
    else if (plan->kind == SCRIPTED_REFUSES)
        expect_failure(result, IMUX_EXECUTION_FAILED, LIST(refusal));
    else if (plan->kind == UNKNOWN_MODEL)
        expect_failure(result, IMUX_NOT_FOUND, LIST("absent"));
    else
        expect_failure(result, IMUX_INVALID_ARGUMENT, LIST("'x'"));
}

static void be_client(void *number)
{
    static struct plan plans[REQUESTS];
    draw_plans((intptr_t)number, plans);
    uint64_t seed = ~(base_seed() + (uintptr_t)number);
    imux_client *client = client_connect();
    gate_pass(START, NULL);
    for (int sent = 0, received = 0; received < REQUESTS;) {
        bool may_send = sent < REQUESTS && sent - received < WINDOW;
        if (may_send && (sent == received || test_random(&seed, 5) < 3))
            send_request(client, &plans[sent++]);
        else
            receive_result(client, &plans[received++]);
        if (test_random(&seed, 20) == 0)
            usleep((useconds_t)test_random(&seed, 2000));
    }
    require(imux_wait(client, 10, &(imux_result *){0}, NULL) == IMUX_TIMEOUT);
    imux_close(client);
}

static int64_t count_plans(enum kind kind)
{
    int64_t count = 0;
    for (int64_t process = 0; process < PROCESSES; process++) {
        struct plan plans[REQUESTS];
        draw_plans(process, plans);
        for (size_t i = 0; i < REQUESTS; i++)
            count += plans[i].kind == kind;
    }
    return count;
}

START_TEST(every_request_gets_one_result_of_its_own_in_order)
{
    broker_serve("{workers: 6, models: [{path: plugins/scripted.so}, {path: models/affine.onnx}], classes: "
                 "[{name: many, window: 12}]}");
    pid_t clients[PROCESSES];
    for (intptr_t i = 0; i < PROCESSES; i++)
        clients[i] = process_fork(be_client, (void *)i);
    eventually(report_number("status.clients") == PROCESSES);
    gate_open(START);
    for (size_t i = 0; i < PROCESSES; i++)
        process_join(clients[i]);
    ck_assert_int_eq(report_number("models.scripted.succeeded"), count_plans(SCRIPTED_ANSWERS));
    ck_assert_int_eq(report_number("models.scripted.failed"), count_plans(SCRIPTED_REFUSES));
    ck_assert_int_eq(report_number("models.affine.succeeded"), count_plans(AFFINE_ANSWERS));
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
