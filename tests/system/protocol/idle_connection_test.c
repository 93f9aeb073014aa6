/* Connections that say nothing, that never read, or that are merely many. */
#include <sys/ioctl.h>
#include <sys/resource.h>

#include "tests/fixtures/support/footprint.h"
#include "tests/fixtures/support/plain_client.h"

enum { CROWD = 1000, MOST_SILENT = 128 };

static void assert_newcomer_is_served(void)
{
    imux_error error;
    imux_client *client;
    assert_ok(imux_connect(NULL, 0, &client, &error));
    assert_scripted_answers(client);
    imux_close(client);
}

static void close_all(const int *sockets, size_t count)
{
    for (size_t i = 0; i < count; i++)
        close(sockets[i]);
}

static void knock_and_wait(void *unused)
{
    (void)unused;
    int control = plain_control();
    gate_pass(1, NULL);
    plain_write(control, &(struct wire_hello){.version = WIRE_VERSION}, sizeof(struct wire_hello));
    require(recv(control, NULL, 0, MSG_TRUNC) == sizeof(struct wire_welcome));
}

#define PATIENT_BROKER "{handshake_seconds: 3600, models: [{path: plugins/scripted.so}]}"

START_TEST(a_thousand_silent_connections_take_few_descriptors_and_nobodys_place)
{
    static int sockets[CROWD];
    broker_serve(PATIENT_BROKER);
    struct footprint baseline = resting_footprint();
    pid_t slow = process_fork(knock_and_wait, NULL);
    gate_await(1);
    for (size_t i = 0; i < CROWD; i++)
        sockets[i] = plain_control();
    expect_close_reason(sockets[CROWD - MOST_SILENT], IMUX_UNAVAILABLE, "yet to say hello");
    eventually(broker_footprint().descriptors <= baseline.descriptors + MOST_SILENT);
    assert_newcomer_is_served();
    gate_open(1);
    process_join(slow);
    close_all(sockets, CROWD);
    eventually(broker_is_within(baseline));
}
END_TEST

START_TEST(a_welcome_lets_in_two_of_a_thousand_connections_to_the_nng_socket)
{
    static int sockets[CROWD];
    broker_serve(PATIENT_BROKER);
    struct footprint baseline = resting_footprint();
    int control = plain_welcome(&(struct wire_welcome){0}), invited[] = {plain_dial(), plain_dial()};
    for (size_t i = 0; i < CROWD; i++)
        sockets[i] = plain_dial();
    for (size_t i = 0; i < CROWD; i++)
        require(hangs_up(sockets[i]));
    eventually(broker_footprint().descriptors <= baseline.descriptors + 5);
    assert_newcomer_is_served();
    close_all((int[]){control, invited[0], invited[1]}, 3);
    eventually(broker_is_within(baseline));
}
END_TEST

START_TEST(a_handshake_has_a_deadline_and_a_connected_client_has_none)
{
    broker_serve("{handshake_seconds: 1, models: [{path: plugins/scripted.so}]}");
    struct wire_welcome welcome;
    int patient = plain_welcome(&welcome), bound = plain_pipe();
    plain_bind(bound, welcome.token);
    struct footprint baseline = resting_footprint();
    int silent = plain_control(), welcomed = plain_welcome(&welcome), unbound = plain_pipe();
    expect_close_reason(silent, IMUX_UNAVAILABLE, "handshake_seconds");
    expect_close_reason(welcomed, IMUX_UNAVAILABLE, "handshake_seconds");
    ck_assert(hangs_up(unbound));
    eventually(broker_is_within(baseline));
    ck_assert_int_eq(poll((struct pollfd[]){{patient, POLLIN, 0}, {bound, POLLIN, 0}}, 2, 0), 0);
    close_all((int[]){patient, bound, silent, welcomed}, 4);
}
END_TEST

START_TEST(one_process_may_finish_its_handshakes_in_any_order)
{
    struct wire_welcome first, second;
    broker_serve(PATIENT_BROKER);
    int controls[] = {plain_welcome(&first), plain_welcome(&second)};
    int second_lane = plain_pipe();
    plain_bind(second_lane, second.token);
    int first_lane = plain_pipe();
    plain_bind(first_lane, first.token);
    close(controls[0]);
    ck_assert(hangs_up(first_lane));
    ck_assert_int_eq(poll(&(struct pollfd){second_lane, POLLIN, 0}, 1, 0), 0);
    close(second_lane);
    expect_close_reason(controls[1], IMUX_BROKER_LOST, "pipe was closed");
    close(controls[1]);
}
END_TEST

START_TEST(a_handshake_that_is_abandoned_harms_no_other_of_its_process)
{
    struct wire_welcome welcomes[2];
    int kept = _i % 2, abandoned = 1 - kept;
    broker_serve(PATIENT_BROKER);
    int controls[] = {plain_welcome(&welcomes[0]), plain_welcome(&welcomes[1])};
    int first_lane = plain_pipe();
    close(controls[abandoned]);
    eventually(report_number("status.clients") == 1);
    /* The broker cannot know which of the two that dial was for. */
    int lane = _i < 2 ? first_lane : plain_pipe();
    plain_bind(lane, welcomes[kept].token);
    close_all((int[]){controls[kept], first_lane, lane}, _i < 2 ? 2 : 3);
}
END_TEST

START_TEST(a_broker_that_ran_out_of_descriptors_serves_on_and_accepts_again)
{
    struct rlimit usual;
    imux_client *bystander = serve_scripted("");
    resting_footprint();
    require(prlimit(broker_pid, RLIMIT_NOFILE, NULL, &usual) == 0);
    require(prlimit(broker_pid, RLIMIT_NOFILE, &(struct rlimit){3, usual.rlim_max}, NULL) == 0);
    int waiting = send_hello(&(struct wire_hello){.version = WIRE_VERSION}, sizeof(struct wire_hello));
    eventually(strstr(broker_log(), "cannot accept a connection: Too many open files"));
    assert_scripted_answers(bystander);
    require(prlimit(broker_pid, RLIMIT_NOFILE, &usual, NULL) == 0);
    require(recv(waiting, NULL, 0, MSG_TRUNC) == sizeof(struct wire_welcome));
    close(waiting);
    imux_close(bystander);
}
END_TEST

/* More than a socket holds. */
enum { UNREAD = 2000 };

START_TEST(a_client_that_never_reads_its_replies_delays_nobody)
{
    struct wire_welcome welcome;
    imux_client *bystander = serve_scripted("");
    struct footprint baseline = resting_footprint();
    int control = plain_welcome(&welcome), lane = plain_pipe();
    plain_bind(lane, welcome.token);
    for (int i = 0; i < UNREAD; i++) {
        plain_start_frame(lane, sizeof(struct wire_header));
        plain_write(lane, &(struct wire_header){.type = WIRE_LIST}, sizeof(struct wire_header));
    }
    assert_scripted_answers(bystander);
    assert_newcomer_is_served();
    close_all((int[]){control, lane}, 2);
    eventually(broker_is_within(baseline));
    imux_close(bystander);
}
END_TEST

static void sleep_through_every_wake_up(struct raw_client *client)
{
    for (uint64_t i = 0; i < UNREAD / 4; i++) {
        client->shm->socket_waiting = 1;
        by_nng(client, submission(client, i, 0, (struct directives){.value = (int64_t)i}));
        expect_completion(client, 0, (int64_t)i);
    }
    int unread;
    require(ioctl(client->control, FIONREAD, &unread) == 0);
    ck_assert_msg(unread < UNREAD / 4 - 1, "the control socket never filled up");
}

START_TEST(a_client_that_never_reads_its_wake_ups_delays_nobody)
{
    with_libnng(sleep_through_every_wake_up);
}
END_TEST

START_TEST(a_thousand_clients_are_served_and_leave_nothing_behind)
{
    static imux_client *clients[CROWD];
    imux_close(serve_scripted("{name: many, clients: 1001, window: 2}"));
    eventually(report_number("status.clients") == 0);
    struct footprint baseline = resting_footprint();
    for (int64_t i = 0; i < CROWD; i++)
        submit(clients[i] = client_connect(), SCRIPTED(.value = i));
    ck_assert_int_eq(report_number("status.clients"), CROWD);
    for (int64_t i = 0; i < CROWD; i++) {
        expect_value(next_result(clients[i]), i);
        imux_close(clients[i]);
    }
    eventually(report_number("status.clients") == 0);
    eventually(broker_is_within(baseline));
}
END_TEST

static const char *needs_descriptors(void)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    return limit.rlim_max > 4 * CROWD && setrlimit(RLIMIT_NOFILE, &limit) == 0 ? NULL
                                                                               : "it needs 4,000 descriptors";
}

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite_in_every_lane("idle_connection", &tests);
    const char *skip_reason = needs_descriptors();
    add_test_unless(tests, a_thousand_silent_connections_take_few_descriptors_and_nobodys_place, skip_reason);
    add_test_unless(tests, a_welcome_lets_in_two_of_a_thousand_connections_to_the_nng_socket, skip_reason);
    tcase_add_test(tests, a_handshake_has_a_deadline_and_a_connected_client_has_none);
    tcase_add_test(tests, one_process_may_finish_its_handshakes_in_any_order);
    tcase_add_loop_test(tests, a_handshake_that_is_abandoned_harms_no_other_of_its_process, 0, 4);
    tcase_add_test(tests, a_broker_that_ran_out_of_descriptors_serves_on_and_accepts_again);
    tcase_add_test(tests, a_client_that_never_reads_its_replies_delays_nobody);
    tcase_add_test(tests, a_client_that_never_reads_its_wake_ups_delays_nobody);
    add_test_unless(tests, a_thousand_clients_are_served_and_leave_nothing_behind, skip_reason);
    return suite;
}
