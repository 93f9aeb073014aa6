/* Cancellations, links and loans that libinfermux would never send. */
#include <sys/mman.h>

#include "tests/fixtures/support/raw_client.h"

static void cancel_idle_and_busy_slots(struct raw_client *client)
{
    by_nng(client, cancellation(0, 3));
    by_nng(client, submission(client, 1, 3, (struct directives){.value = 5}));
    expect_completion(client, 3, 5);
    by_nng(client, submission(client, 2, 3, (struct directives){.gate = 1}));
    by_nng(client, cancellation(3, 3));
    expect_failed_completion(client, 3, IMUX_CANCELLED, "cancelled");
}

START_TEST(a_cancellation_applies_to_the_request_that_is_in_its_slot)
{
    with_libnng(cancel_idle_and_busy_slots);
}
END_TEST

/* A link to a finished request is resolved from its completion, which the client can rewrite. */
static void forge_completion(const struct raw_client *client, uint32_t slot, uint64_t offset)
{
    struct wire_writer writer = {client->arena + wire_body_offset(slot), WIRE_MAX_RECORD, sizeof(uint32_t)};
    wire_put_success(&writer);
    wire_put_u32(&writer, UINT32_MAX);
    wire_put_tensor(&writer, (imux_tensor[]){FLOATS("y", 0)}, (struct wire_place){offset, 1});
    *(uint32_t *)writer.bytes = (uint32_t)writer.size;
}

static void link_to_nonsense(struct raw_client *client)
{
    static const struct {
        uint32_t source;
        imux_status status;
        const char *words;
    } links[] = {
        {0, IMUX_INVALID_ARGUMENT, "no earlier request's"}, /* itself */
        {UINT32_MAX, IMUX_INVALID_ARGUMENT, "no earlier request's"},
        {1, IMUX_NOT_FOUND, "no output 'y'"}, /* never used */
        {2, IMUX_INVALID_ARGUMENT, "outside"},
        {3, IMUX_NOT_FOUND, "no output 'y'"},
    };
    forge_completion(client, 2, UINT64_MAX - 2);
    memset(client->arena + wire_body_offset(3), 0xff, 64);
    for (uint64_t i = 0; i < COUNT_OF(links); i++) {
        by_nng(client, linked(client, i, links[i].source));
        expect_failed_completion(client, 0, links[i].status, links[i].words);
    }
    forge_completion(client, 2, client->welcome.arena.input.offset);
    by_nng(client, linked(client, COUNT_OF(links), 2));
    expect_completion(client, 0, 0);
}

START_TEST(a_link_to_nonsense_fails_alone)
{
    with_libnng(link_to_nonsense);
}
END_TEST

static struct wire_control_reply ask_about_loan(const struct raw_client *client,
                                                struct wire_control_request loan, int file)
{
    int pair[2];
    struct wire_control_reply answer;
    require(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair) == 0);
    require(packet_send(client->control, &loan, sizeof loan, (struct packet_files){{pair[1], file}, false}));
    close(pair[1]);
    require(recv(pair[0], &answer, sizeof answer, 0) == sizeof answer);
    close(pair[0]);
    return answer;
}

static imux_status reclaim(const struct raw_client *client, uint32_t id)
{
    return ask_about_loan(client, (struct wire_control_request){WIRE_RECLAIM, .id = id}, -1).error.status;
}

static int file_with(struct directives directives)
{
    int file = memfd_create("directives", 0);
    require(write(file, &directives, sizeof directives) == sizeof directives);
    return file;
}

static const struct wire_control_request loan_of_directives = {WIRE_LEND_FILE,
                                                               .size = sizeof(struct directives)};

static void name_loans(struct raw_client *client)
{
    struct raw_client other = raw_connect();
    uint32_t id =
        ask_about_loan(client, loan_of_directives, file_with((struct directives){.value = 9, .gate = 1})).id;
    const struct wire_place places[] = {{0, id + 1}, {0, UINT32_MAX}, {8, id}, {UINT64_MAX - 8, id}};
    for (uint64_t i = 0; i < COUNT_OF(places); i++) {
        by_nng(client, encode((struct draft){i, .directives = places[i]}));
        expect_failed_completion(client, 0, IMUX_INVALID_ARGUMENT,
                                 "outside the memory that the client has lent");
    }
    by_nng(&other, encode((struct draft){0, .directives = {0, id}}));
    expect_failed_completion(&other, 0, IMUX_INVALID_ARGUMENT, "outside the memory that the client has lent");
    ck_assert_int_eq(reclaim(&other, id), IMUX_NOT_FOUND);
    nng_close(other.lane);

    by_nng(client, encode((struct draft){COUNT_OF(places), .directives = {0, id}}));
    gate_await(1);
    ck_assert_int_eq(reclaim(client, id), IMUX_WOULD_BLOCK);
    gate_open(1);
    expect_completion(client, 0, 9);
    ck_assert_int_eq(reclaim(client, id), IMUX_OK);
    ck_assert_int_eq(reclaim(client, id), IMUX_NOT_FOUND);
}

START_TEST(a_loan_serves_only_its_lender_and_within_its_bounds)
{
    with_libnng(name_loans);
}
END_TEST

static void lend_badly(struct raw_client *client)
{
    ck_assert_int_eq(ask_about_loan(client, loan_of_directives, -1).error.status, IMUX_INVALID_ARGUMENT);
    ck_assert_int_eq(
        ask_about_loan(client, (struct wire_control_request){.action = WIRE_LEND_DEVICE}, -1).error.status,
        IMUX_UNSUPPORTED);
    /* Its answer cannot be sent. */
    int file = file_with((struct directives){0});
    require(packet_send(client->control, &loan_of_directives, sizeof loan_of_directives,
                        (struct packet_files){{file, file}, false}));
    ck_assert_int_eq(reclaim(client, 0), IMUX_NOT_FOUND);
    ck_assert_int_eq(report_number("clients.1.lent_bytes"), 0);
    ck_assert_int_eq(process_mappings(broker_pid, "memfd:directives") +
                         process_descriptors(broker_pid, "memfd:directives"),
                     0);
}

START_TEST(a_loan_that_lacks_something_leaves_nothing_behind)
{
    with_libnng(lend_badly);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite_in_every_lane("protocol_scheduling", &tests);
    tcase_add_test(tests, a_cancellation_applies_to_the_request_that_is_in_its_slot);
    tcase_add_test(tests, a_link_to_nonsense_fails_alone);
    tcase_add_test(tests, a_loan_serves_only_its_lender_and_within_its_bounds);
    tcase_add_test(tests, a_loan_that_lacks_something_leaves_nothing_behind);
    return suite;
}
