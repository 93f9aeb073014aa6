/* A client stops, and is then killed, at each stage of its life. */
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "tests/fixtures/support/device.h"
#include "tests/fixtures/support/footprint.h"
#include "tests/fixtures/support/plain_client.h"

enum { NEVER_OPENS = 1, CHILDREN_EXIT = 2 };

static const struct wire_hello hello = {.version = WIRE_VERSION};

static void open_the_control_socket(void)
{
    plain_control();
}

static void say_half_a_hello(void)
{
    send_hello(&hello, sizeof hello / 2);
}

static void leave_the_welcome_unread(void)
{
    require(poll(&(struct pollfd){send_hello(&hello, sizeof hello), POLLIN, 0}, 1, WAIT_LIMIT_MS) == 1);
}

static void take_the_welcome(void)
{
    plain_welcome(&(struct wire_welcome){0});
}

static void send_half_a_greeting(void)
{
    take_the_welcome();
    plain_write(plain_dial(), plain_greeting, sizeof plain_greeting / 2);
}

static void send_half_a_bind(void)
{
    take_the_welcome();
    plain_start_frame(plain_pipe(), sizeof(struct bind_record));
}

static void send_half_a_record(void)
{
    struct wire_welcome welcome;
    plain_welcome(&welcome);
    int lane = plain_pipe();
    plain_bind(lane, welcome.token);
    plain_start_frame(lane, WIRE_MAX_RECORD);
    plain_write(lane, &hello, sizeof hello);
}

static void write_half_a_record_in_the_ring(void)
{
    struct raw_client client = raw_connect();
    by_nng(&client, submission(&client, 0, 0, (struct directives){.value = 1}));
    expect_completion(&client, 0, 1);
    memset(client.shm->submissions.bytes, 0xff, 40);
}

static void hold_an_input(void)
{
    alloc_like(client_connect(), FLOATS("x", 0), IMUX_HOST);
}

static void have_a_chain_running_and_waiting(void)
{
    imux_error error;
    imux_id first;
    imux_client *client = client_connect();
    assert_ok(imux_submit(client, SCRIPTED(.gate = NEVER_OPENS), &first, &error));
    submit(client, &REQUEST("scripted", INPUTS(DIRECTIVES(0)), .links = &(imux_link){"x", first, "y"},
                            .link_count = 1));
    submit(client, SCRIPTED(.filler_size = MIB));
    gate_await(NEVER_OPENS);
}

static void leave_results_uncollected(void)
{
    imux_client *client = client_connect();
    for (int i = 0; i < 20; i++)
        submit(client, SCRIPTED(.filler_size = 1000));
    infer(client, SCRIPTED(.filler_size = MIB));
}

static void lend_a_file(void)
{
    imux_error error;
    int file = memfd_create("lent", 0);
    require(ftruncate(file, MIB) == 0);
    void *data = mmap(NULL, MIB, PROT_READ, MAP_SHARED, file, 0);
    assert_ok(imux_lend_file(client_connect(), file, data, MIB, &(imux_buffer *){0}, &error));
}

static void hold_a_device_input(void)
{
    copy_into(client_connect(), IMUX_DEVICE, FLOATS("x", 1));
}

static void hold_device_outputs(void)
{
    imux_client *client = client_connect();
    const imux_request *request = &REQUEST("gpu", INPUTS(FLOATS("x", 1)), .output_memory = IMUX_DEVICE);
    require(infer(client, request)->outputs[0].memory == IMUX_DEVICE);
    submit(client, request);
}

static void (*const stages[])(void) = {
    open_the_control_socket,
    say_half_a_hello,
    leave_the_welcome_unread,
    take_the_welcome,
    send_half_a_greeting,
    send_half_a_bind,
    send_half_a_record,
    write_half_a_record_in_the_ring,
    hold_an_input,
    have_a_chain_running_and_waiting,
    leave_results_uncollected,
    lend_a_file,
    hold_a_device_input,
    hold_device_outputs,
};

static void stop_at(void *stage)
{
    stages[*(size_t *)stage]();
    raise(SIGSTOP);
}

static pid_t start_and_await_stop(void (*body)(void *), void *argument)
{
    int status;
    pid_t child = process_fork(body, argument);
    require(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
    return child;
}

static void assert_all_reclaimed(struct footprint baseline)
{
    eventually(report_number("resources.classes.0.clients.connected") == 1);
    ck_assert_int_eq(report_number("resources.classes.0.device_arenas.leased"), 0);
    ck_assert_int_eq(report_number("status.requests.in_flight"), 0);
    ck_assert_int_eq(process_mappings(broker_pid, "memfd:lent"), 0);
    eventually(broker_is_within(baseline));
}

/* The handshake's deadline must not be what cleans up. */
#define LONG_HANDSHAKE "handshake_seconds: 3600\n"

START_TEST(at_each_stage_a_stopped_client_delays_nobody_and_a_killed_one_leaves_nothing)
{
    char config[1024];
    use_gpu();
    snprintf(config, sizeof config, LONG_HANDSHAKE "%s", gpu_config(TWO_ARENAS));
    broker_serve(config);
    imux_client *bystander = client_connect();
    assert_gpu_answers(bystander, IMUX_HOST);
    struct footprint baseline = resting_footprint();
    for (size_t stage = 0; stage < COUNT_OF(stages); stage++) {
        pid_t victim = start_and_await_stop(stop_at, &stage);
        imux_client *newcomer = client_connect();
        assert_scripted_answers(newcomer);
        assert_gpu_answers(bystander, IMUX_HOST);
        imux_close(newcomer);
        process_kill(victim);
        assert_all_reclaimed(baseline);
    }
    imux_close(bystander);
}
END_TEST

/* Unlike fork, the bare system call runs no fork handlers. */
static void leave_a_child(void)
{
    if (syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) != 0)
        return;
    gate_pass(CHILDREN_EXIT, NULL);
    _exit(0);
}

static int wait_at_the_gate(void *unused)
{
    (void)unused;
    return !gate_pass(CHILDREN_EXIT, NULL);
}

static void stop_with_a_child(void *stage)
{
    stages[*(size_t *)stage]();
    leave_a_child();
    raise(SIGSTOP);
}

/* As vfork does, but with a stack for the child, which never gets as far as exec. */
static void be_suspended_by_vfork(void *unused)
{
    static _Alignas(64) char stack[256 * KIB];
    (void)unused;
    hold_an_input();
    clone(wait_at_the_gate, stack + sizeof stack, CLONE_VM | CLONE_VFORK | SIGCHLD, NULL);
}

START_TEST(a_child_that_inherits_the_sockets_keeps_nothing_once_its_parent_is_dead)
{
    imux_client *bystander = serve_scripted("");
    struct footprint baseline = resting_footprint();
    for (size_t stage = 0; stages[stage] != hold_a_device_input; stage++) {
        /* Before the hello and within nng's greeting, only the deadlines end a connection. */
        if (stages[stage] == open_the_control_socket || stages[stage] == send_half_a_greeting)
            continue;
        process_kill(start_and_await_stop(stop_with_a_child, &stage));
        assert_all_reclaimed(baseline);
    }
    gate_open(CHILDREN_EXIT);
    imux_close(bystander);
}
END_TEST

START_TEST(a_child_of_vfork_keeps_nothing_either)
{
    imux_client *bystander = serve_scripted("");
    struct footprint baseline = resting_footprint();
    pid_t parent = process_fork(be_suspended_by_vfork, NULL);
    gate_await(CHILDREN_EXIT);
    process_kill(parent);
    assert_all_reclaimed(baseline);
    gate_open(CHILDREN_EXIT);
    imux_close(bystander);
}
END_TEST

START_TEST(closing_frees_the_slot_while_a_child_still_has_the_sockets)
{
    imux_client *client = serve_scripted("{name: single, clients: 1}");
    leave_a_child();
    imux_close(client);
    imux_close(client_connect());
    gate_open(CHILDREN_EXIT);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite_in_every_lane("client_kill", &tests);
    tcase_add_test(tests, at_each_stage_a_stopped_client_delays_nobody_and_a_killed_one_leaves_nothing);
    tcase_add_test(tests, a_child_that_inherits_the_sockets_keeps_nothing_once_its_parent_is_dead);
    add_test_unless(tests, a_child_of_vfork_keeps_nothing_either, needs_no_sanitizer());
    tcase_add_test(tests, closing_frees_the_slot_while_a_child_still_has_the_sockets);
    return suite;
}
