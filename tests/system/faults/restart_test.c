/* The supervisor, and clients that outlive a broker. quarantine_test.c has what follows from many crashes. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "tests/fixtures/support/device.h"
#include "tests/fixtures/support/scheduling.h"

#define SCRIPTED_MODEL "{path: plugins/scripted.so, options: {journal: journal}}"

#define DIVIDE(a, b)                                                                                         \
    (&REQUEST("divide",                                                                                      \
              INPUTS(TENSOR("a", IMUX_INT32, &(int32_t){a}, 1), TENSOR("b", IMUX_INT32, &(int32_t){b}, 1))))

static void kill_and_await(int64_t restarts)
{
    require(kill(broker_pid, SIGKILL) == 0);
    broker_await_restarts(restarts);
}

static size_t count_in(const char *text, const char *words)
{
    size_t count = 0;
    for (; (text = strstr(text, words)); text++)
        count++;
    return count;
}

static const char *needs_trapping_division(void)
{
#ifdef __x86_64__
    return NULL;
#else
    return "division does not trap on this processor";
#endif
}

START_TEST(a_runtime_crash_fails_what_is_in_flight_and_service_returns)
{
    setenv("ASAN_OPTIONS", "handle_sigfpe=0", 1);
    setenv("TSAN_OPTIONS", "handle_sigfpe=0 atexit_sleep_ms=0", 1);
    imux_client *offender = serve_models(4, SCRIPTED_MODEL ", {path: models/divide.onnx}", "");
    imux_client *bystander = client_connect();
    imux_result *held =
        infer(bystander, &REQUEST("scripted", INPUTS(DIRECTIVES(.value = 7), FLOATS("x", 1, 2))));
    submit(bystander, SCRIPTED(.gate = 1));
    gate_await(1);
    assert_infer_fails(offender, DIVIDE(INT32_MIN, -1), IMUX_BROKER_LOST, LIST("broker"));
    expect_failure(next_result(bystander), IMUX_BROKER_LOST, LIST("broker"));
    expect_output(infer(offender, DIVIDE(6, 3)), TENSOR("quotient", IMUX_INT32, &(int32_t){2}, 1));
    imux_tensor x = *imux_output(held, "y");
    x.name = "x";
    expect_output(infer(bystander, &REQUEST("scripted", INPUTS(DIRECTIVES(0), x))), FLOATS("y", 1, 2));
    expect_output(held, FLOATS("y", 1, 2));
    broker_await_restarts(1);
    assert_mentions(broker_log(), LIST("crashed with signal 8", "while running model 'divide' for pid"));
    imux_close(offender);
    imux_close(bystander);
}
END_TEST

START_TEST(no_request_runs_twice_and_results_keep_their_order)
{
    imux_client *client = serve_models(1, JOURNALED(""), "");
    submit(client, &REQUEST("rows", ROW(1, 0)));
    submit(client, &REQUEST("rows", ROW(2, .gate = 1)));
    enqueue(client, &REQUEST("rows", ROW(3, 0)));
    gate_await(1);
    kill_and_await(1);
    gate_open(1);
    char before[256];
    snprintf(before, sizeof before, "%s4\n", file_read("runs"));
    submit(client, &REQUEST("rows", ROW(4, 0)));
    expect_answers(next_result(client), 1);
    for (int i = 0; i < 2; i++)
        expect_failure(next_result(client), IMUX_BROKER_LOST, LIST("broker"));
    expect_answers(next_result(client), 4);
    assert_no_result(client);
    assert_runs(before);
    ck_assert(count_in(before, "2\n") == 1 && count_in(before, "3\n") == 0);
    imux_close(client);
}
END_TEST

START_TEST(an_idle_client_never_notices)
{
    imux_client *client = serve_scripted("");
    imux_tensor x = alloc_like(client, FLOATS("x", 0), IMUX_HOST);
    *(float *)x.data = 5;
    for (int restarts = 1; restarts <= 3; restarts++) {
        for (int i = 0; i < 3; i++)
            expect_output(infer(client, &REQUEST("scripted", INPUTS(DIRECTIVES(0), x))), FLOATS("y", 5));
        kill_and_await(restarts);
    }
    assert_scripted_answers(client);
    ck_assert_int_eq(process_mappings(getpid(), ARENA_NAME), 2);
    imux_release(x.buffer);
    ck_assert_int_eq(process_mappings(getpid(), ARENA_NAME), 1);
    imux_close(client);
}
END_TEST

START_TEST(readiness_drops_and_calls_wait_while_models_load_again)
{
    gate_open(1);
    broker_serve("{hang_seconds: 1, models: [{path: plugins/scripted.so, options: {load_gate: 1}}]}");
    imux_client *client = client_connect();
    require(unlink("gate-1.open") == 0 && unlink("gate-1.reached") == 0 && kill(broker_pid, SIGKILL) == 0);
    gate_await(1);
    ck_assert(report_says("status.state", "Initialization"));
    imux_error error;
    imux_request impatient = REQUEST("scripted", INPUTS(DIRECTIVES(0)), .no_wait = true);
    assert_fails(imux_submit(client, &impatient, NULL, &error), IMUX_UNAVAILABLE, "starting");
    /* It waits for longer than a run may take, since slow loading must not count as a hang. */
    assert_fails(imux_infer(client, SCRIPTED(0), 2000, &(imux_result *){0}, &error), IMUX_UNAVAILABLE, "");
    gate_open(1);
    assert_scripted_answers(client);
    broker_await_restarts(1);
    imux_close(client);
}
END_TEST

static void *open_gate_later(void *unused)
{
    usleep(300000);
    gate_open(1);
    return unused;
}

START_TEST(a_call_with_no_timeout_waits_for_a_starting_broker_and_not_for_an_absent_one)
{
    imux_client *client;
    imux_result *result;
    imux_error error;
    pthread_t opener;
    broker_start(LIST("plugins/scripted.so"));
    assert_ok(imux_connect(NULL, 0, &client, &error));
    broker_stop();
    usleep(5000);
    assert_fails(imux_infer(client, SCRIPTED(0), IMUX_FOREVER, &result, &error), IMUX_UNAVAILABLE,
                 "no broker");
    file_write("slow.yaml", "models: [{path: plugins/scripted.so, options: {load_gate: 1}}]");
    broker_launch(LIST("--config", "slow.yaml"));
    gate_await(1);
    require(pthread_create(&opener, NULL, open_gate_later, NULL) == 0);
    assert_ok(imux_infer(client, SCRIPTED(.value = 3), IMUX_FOREVER, &result, &error));
    expect_value(result, 3);
    pthread_join(opener, NULL);
    imux_close(client);
}
END_TEST

START_TEST(a_hung_run_is_interrupted_or_else_ends_the_broker)
{
    broker_serve("{workers: 4, models: [{path: plugins/scripted.so, hang_seconds: 1}]}");
    imux_client *client = client_connect();
    submit(client, &REQUEST("scripted", INPUTS(DIRECTIVES(.gate = 1))));
    submit(client, &REQUEST("scripted", INPUTS(DIRECTIVES(.gate = 2, .uninterruptible = true))));
    expect_failure(next_result(client), IMUX_DEADLINE_EXCEEDED, LIST("hang_seconds"));
    expect_failure(next_result(client), IMUX_BROKER_LOST, LIST("broker"));
    assert_scripted_answers(client);
    broker_await_restarts(1);
    assert_mentions(broker_log(), LIST("hung", "model 'scripted'"));
    imux_close(client);
}
END_TEST

static const char *needs_tracing(void)
{
    static const char scope[] = "/proc/sys/kernel/yama/ptrace_scope";
    int level = 0;
    FILE *file = fopen(scope, "re");
    if (file) {
        level = fgetc(file) - '0';
        fclose(file);
    }
    return level > 1 ? "processes may not be traced" : NULL;
}

static void hold_like_a_debugger(pid_t process)
{
    require(ptrace(PTRACE_SEIZE, process, NULL, NULL) == 0);
    require(ptrace(PTRACE_INTERRUPT, process, NULL, NULL) == 0 && waitpid(process, NULL, 0) == process);
}

START_TEST(a_broker_in_a_debugger_is_left_alone)
{
    broker_serve("{models: [{path: plugins/scripted.so, hang_seconds: 1}]}");
    imux_client *client = client_connect();
    submit(client, SCRIPTED(.gate = 1, .uninterruptible = true));
    gate_await(1);
    hold_like_a_debugger(broker_pid);
    /* This is longer than a run may take. */
    sleep(2);
    gate_open(1);
    require(ptrace(PTRACE_DETACH, broker_pid, NULL, NULL) == 0);
    imux_result_release(next_result(client));
    ck_assert_int_eq(report_number("status.restarts"), 0);
    imux_close(client);
}
END_TEST

START_TEST(device_tensors_and_links_from_before_are_lost)
{
    imux_client *client = serve_gpu(TWO_ARENAS);
    imux_tensor x = copy_into(client, IMUX_DEVICE, FLOATS("x", 1));
    imux_result *source = infer(client, &REQUEST("gpu", INPUTS(x), .output_memory = IMUX_DEVICE));
    kill_and_await(1);
    imux_error error;
    assert_infer_fails(client, &REQUEST("gpu", INPUTS(x)), IMUX_STATE_LOST, LIST("device memory"));
    assert_infer_fails(client, &REQUEST("gpu", LINKS({"x", source->id, "y"})), IMUX_STATE_LOST,
                       LIST("restart"));
    assert_fails(imux_copy(client, &(imux_tensor){.data = &(float){0}, .size = sizeof(float)},
                           source->outputs, &error),
                 IMUX_STATE_LOST, "device memory");
    assert_gpu_answers(client, IMUX_DEVICE);
    imux_result_release(source);
    imux_release(x.buffer);
    imux_close(client);
}
END_TEST

START_TEST(killing_the_supervisor_leaves_no_orphan)
{
    imux_client *client = serve_scripted("");
    submit(client, SCRIPTED(.gate = 1, .uninterruptible = true));
    gate_await(1);
    ck_assert_int_ne(broker_pid, supervisor_pid);
    broker_kill();
    expect_failure(next_result(client), IMUX_BROKER_LOST, LIST("broker"));
    broker_start(LIST("plugins/scripted.so"));
    assert_scripted_answers(client);
    imux_close(client);
}
END_TEST

/* As a terminal's Ctrl-C and a service manager do. */
START_TEST(a_signal_to_both_processes_counts_once)
{
    imux_client *client = serve_scripted("");
    submit(client, SCRIPTED(.value = 3, .gate = 1));
    gate_await(1);
    require(kill(broker_pid, SIGINT) == 0 && kill(supervisor_pid, SIGINT) == 0);
    eventually(report_says("status.state", "Draining"));
    if (_i)
        require(kill(supervisor_pid, SIGTERM) == 0);
    else
        gate_open(1);
    ck_assert_int_eq(broker_wait(), _i);
    ck_assert_int_eq(file_exists("socket") + file_exists("socket.lock"), 0);
    imux_result *result = next_result(client);
    ck_assert_int_eq(result->error.status, _i ? IMUX_BROKER_LOST : IMUX_OK);
    imux_result_release(result);
    imux_close(client);
}
END_TEST

START_TEST(without_a_supervisor_a_crash_is_the_end)
{
    broker_start(LIST("--no-supervisor", "plugins/rows.so"));
    imux_client *client = client_connect();
    ck_assert_int_eq(broker_pid, supervisor_pid);
    assert_infer_fails(client, &REQUEST("rows", ROW(1, .refuse = ROW_CRASH)), IMUX_BROKER_LOST,
                       LIST("broker"));
    ck_assert_int_eq(broker_wait(), 128 + SIGABRT);
    imux_close(client);
}
END_TEST

static void expect_notice(int manager, const char *words)
{
    char notice[128] = "";
    ck_assert_int_gt(recv(manager, notice, sizeof notice - 1, 0), 0);
    assert_mentions(notice, LIST(words));
}

START_TEST(a_service_manager_hears_of_each_step)
{
    struct sockaddr_un address = {AF_UNIX, "notify"};
    int manager = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    require(bind(manager, (struct sockaddr *)&address, sizeof address) == 0);
    setenv("NOTIFY_SOCKET", address.sun_path, 1);
    broker_launch(LIST("plugins/scripted.so"));
    broker_await_restarts(0);
    expect_notice(manager, "READY=1");
    kill_and_await(1);
    expect_notice(manager, "STATUS=Restarting");
    expect_notice(manager, "READY=1");
    broker_stop();
    expect_notice(manager, "STOPPING=1");
    close(manager);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite_in_every_lane("restart", &tests);
    add_test_unless(tests, a_runtime_crash_fails_what_is_in_flight_and_service_returns,
                    needs_trapping_division());
    tcase_add_test(tests, no_request_runs_twice_and_results_keep_their_order);
    tcase_add_test(tests, an_idle_client_never_notices);
    tcase_add_test(tests, readiness_drops_and_calls_wait_while_models_load_again);
    tcase_add_test(tests, a_call_with_no_timeout_waits_for_a_starting_broker_and_not_for_an_absent_one);
    tcase_add_test(tests, a_hung_run_is_interrupted_or_else_ends_the_broker);
    add_test_unless(tests, a_broker_in_a_debugger_is_left_alone, needs_tracing());
    tcase_add_test(tests, device_tensors_and_links_from_before_are_lost);
    tcase_add_test(tests, killing_the_supervisor_leaves_no_orphan);
    tcase_add_loop_test(tests, a_signal_to_both_processes_counts_once, 0, 2);
    tcase_add_test(tests, without_a_supervisor_a_crash_is_the_end);
    tcase_add_test(tests, a_service_manager_hears_of_each_step);
    return suite;
}
