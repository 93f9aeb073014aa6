/* Loading, reloading and unloading while the broker serves, and the other commands that change something. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/stat.h>

#include "tests/fixtures/support/scheduling.h"

#define RELOAD(settings) "{'command': 'reload', 'model': {'name': 'scripted'" settings "}}"
#define WITH_FACTOR(factor) RELOAD(", 'options': {'factor': " #factor "}")
#define UNLOAD(name) "{'command': 'unload', 'name': '" name "'}"

enum { RELOADS = 200, LOADERS = 4 };

static void expect_version(imux_result *result, uint64_t version, int64_t value)
{
    ck_assert_uint_eq(result->model_version, version);
    expect_value(result, value);
}

static void *change_in_thread(void *command)
{
    change_model(command);
    return NULL;
}

static pthread_t start_change(const char *command)
{
    pthread_t thread;
    require(pthread_create(&thread, NULL, change_in_thread, (void *)command) == 0);
    return thread;
}

static void install(const char *from, const char *to)
{
    const char *output;
    require(process_run(LIST("/bin/cp", from, "new"), &output) == 0 && rename("new", to) == 0);
}

START_TEST(the_old_version_serves_until_the_new_one_is_ready)
{
    imux_client *client = serve_scripted("");
    pthread_t change = start_change(RELOAD(", 'options': {'factor': 2, 'load_gate': 1}"));
    gate_await(1);
    expect_version(infer(client, SCRIPTED(.value = 5)), 1, 5);
    imux_close(client_connect());
    eventually(report_number("status.clients") == 1);
    gate_open(1);
    pthread_join(change, NULL);
    expect_version(infer(client, SCRIPTED(.value = 5)), 2, 10);
    ck_assert_int_eq(model_number("scripted", "succeeded"), 2);
    imux_close(client);
}
END_TEST

static const char *const version_removals[] = {WITH_FACTOR(2), UNLOAD("scripted")};

START_TEST(a_version_ends_the_requests_that_it_has_taken)
{
    imux_client *client = serve_models(2, "{path: plugins/scripted.so, instances: 1}", "");
    imux_id first =
        start(client, &REQUEST("scripted", INPUTS(DIRECTIVES(.value = 1, .gate = 1), FLOATS("x", 8))));
    submit(client, SCRIPTED(.value = 2));
    enqueue(client, &REQUEST("scripted", INPUTS(DIRECTIVES(.value = 3)), LINKS({"x", first, "y"})));
    pthread_t change = start_change(version_removals[_i]);
    eventually(_i ? report_number("models") == 0 : model_number("scripted", "version") == 2);
    submit(client, SCRIPTED(.value = 4));
    gate_open(1);
    for (int value = 1; value <= 3; value++)
        expect_version(next_result(client), 1, value);
    if (_i)
        expect_failure(next_result(client), IMUX_NOT_FOUND, LIST("unknown model"));
    else
        expect_version(next_result(client), 2, 8);
    pthread_join(change, NULL);
    imux_close(client);
}
END_TEST

static void try_command(void *command)
{
    admin_command(command, NULL, NULL);
}

START_TEST(stopping_does_not_wait_for_an_old_version_to_drain)
{
    broker_serve("{drain_seconds: 0, models: [{path: plugins/scripted.so}]}");
    imux_client *client = client_connect();
    submit(client, SCRIPTED(.gate = 1));
    gate_await(1);
    pid_t admin = process_fork(try_command, (void *)version_removals[_i]);
    eventually(_i ? report_number("models") == 0 : model_number("scripted", "version") == 2);
    broker_stop();
    process_join(admin);
    imux_close(client);
}
END_TEST

static const struct {
    const char *command;
    imux_status status;
    const char *words;
} refusals[] = {
    {RELOAD(", 'options': {'fail': 'load'}"), IMUX_INVALID_ARGUMENT, "version 1 is still served"},
    {RELOAD(", 'options': {'fail': 'create'}"), IMUX_OUT_OF_MEMORY, "second instance"},
    {RELOAD(", 'path': 'absent.so'"), IMUX_NOT_FOUND, "absent.so"},
    {RELOAD(", 'path': 'pipe'"), IMUX_INVALID_ARGUMENT, "no regular file"},
    {RELOAD(", 'path': 'models'"), IMUX_INVALID_ARGUMENT, "a folder"},
    {RELOAD(", 'instances': 0"), IMUX_INVALID_ARGUMENT, "instances: expected"},
    {RELOAD(", 'colour': 1"), IMUX_INVALID_ARGUMENT, "unknown key 'colour'"},
    {"{'command': 'reload', 'model': {'name': 'other'}}", IMUX_NOT_FOUND, "unknown model 'other'"},
    {"{'command': 'reload', 'model': {}}", IMUX_INVALID_ARGUMENT, "'name'"},
    {"{'command': 'load', 'model': {'path': 'plugins/scripted.so'}}", IMUX_ALREADY_EXISTS, "reload it"},
    {"{'command': 'load', 'model': {'name': 'a\\n', 'path': 'plugins/rows.so'}}", IMUX_INVALID_ARGUMENT,
     "name"},
    {"{'command': 'load', 'model': {'name': 'a'}}", IMUX_INVALID_ARGUMENT, "needs a path"},
    {"{'command': 'load'}", IMUX_INVALID_ARGUMENT, "'model'"},
    {UNLOAD("other"), IMUX_NOT_FOUND, "unknown model"},
    {"{'command': 'evict', 'id': 99}", IMUX_NOT_FOUND, "99"},
    {"{'command': 'load'", IMUX_INVALID_ARGUMENT, "JSON"},
    {"{}", IMUX_INVALID_ARGUMENT, "'command'"},
};

START_TEST(a_change_that_fails_changes_nothing)
{
    imux_client *client = serve_scripted("");
    imux_error error;
    require(mkfifo("pipe", 0600) == 0);
    for (size_t i = 0; i < COUNT_OF(refusals); i++)
        assert_fails(admin_command(refusals[i].command, NULL, &error), refusals[i].status, refusals[i].words);
    expect_version(infer(client, SCRIPTED(.value = 5)), 1, 5);
    ck_assert_int_eq(change_model(RELOAD("")), 2);
    ck_assert_int_eq(report_number("models"), 1);
    imux_close(client);
}
END_TEST

START_TEST(a_restart_replays_the_changes)
{
    imux_client *client =
        serve_models(2, "{path: plugins/scripted.so, instances: 3}, {path: plugins/rows.so}", "");
    change_model(WITH_FACTOR(2));
    change_model(RELOAD(", 'host_staging': '1MiB'"));
    change_model(UNLOAD("rows"));
    install("plugins/scripted.so", "copy.so");
    change_model("{'command': 'load', 'model': {'path': 'copy.so', 'options': {'factor': 3}}}");
    change_model(
        "{'command': 'load', 'model': {'name': 'gone', 'path': 'config.yaml', 'plugin': 'copy.so'}}");
    install("plugins/rows.so", "copy.so");
    require(unlink("config.yaml") == 0 && kill(broker_pid, SIGKILL) == 0);
    broker_await_restarts(1);
    expect_version(infer(client, SCRIPTED(.value = 5)), 3, 10);
    ck_assert_int_eq(model_number("scripted", "instances"), 3);
    expect_version(infer(client, &REQUEST("copy", INPUTS(DIRECTIVES(.value = 5)))), 1, 15);
    assert_infer_fails(client, &REQUEST("rows", ROW(1, 0)), IMUX_NOT_FOUND, LIST("unknown model"));
    assert_infer_fails(client, &REQUEST("gone", INPUTS(DIRECTIVES(0))), IMUX_QUARANTINED,
                       LIST("config.yaml"));
    change_model(UNLOAD("gone"));
    ck_assert_int_eq(report_number("models"), 2);
    imux_close(client);
}
END_TEST

START_TEST(a_plugin_that_was_replaced_runs_its_new_code)
{
    broker_serve("models: []");
    imux_client *client = client_connect();
    install("plugins/rows.so", "scripted.so");
    change_model("{'command': 'load', 'model': {'path': 'scripted.so'}}");
    expect_answers(infer(client, &REQUEST("scripted", ROW(1, 0))), 1);
    install("plugins/scripted.so", "scripted.so");
    change_model(RELOAD(""));
    assert_scripted_answers(client);
    change_model(RELOAD(", 'path': 'plugins/rows.so'"));
    expect_answers(infer(client, &REQUEST("scripted", ROW(1, 0))), 1);
    imux_close(client);
}
END_TEST

START_TEST(a_request_may_insist_on_a_version)
{
    imux_client *client = serve_scripted("");
    imux_model_info info;
    imux_error error;
    change_model(RELOAD(""));
    assert_ok(imux_inspect(client, "scripted", WAIT_LIMIT_MS, &info, &error));
    ck_assert(info.version == 2 && info.is_ready && info.window == 128 &&
              strcmp(info.backend, "scripted") == 0);
    assert_infer_fails(client, &REQUEST("scripted", INPUTS(DIRECTIVES(0)), .model_version = 1),
                       IMUX_NOT_FOUND, LIST("at version 2, not 1"));
    expect_version(infer(client, &REQUEST("scripted", INPUTS(DIRECTIVES(.value = 1)), .model_version = 2)), 2,
                   1);
    imux_close(client);
}
END_TEST

/* The plugin's delay is a lower bound that holds on any machine. */
START_TEST(a_completion_tells_where_its_time_went)
{
    imux_client *client = serve_models(2, "{path: plugins/scripted.so, instances: 1}", "");
    int64_t began = clock_now();
    submit(client, SCRIPTED(.gate = 1, .delay_us = 20000));
    enqueue(client, SCRIPTED(.fault = FAULT_REFUSE));
    gate_open(1);
    imux_result *slow = next_result(client), *behind = next_result(client);
    ck_assert(slow->run_ns >= 20 * MILLISECOND && slow->copy_ns > 0);
    ck_assert(behind->queued_ns >= 20 * MILLISECOND && behind->model_version == 1);
    ck_assert_uint_le(slow->queued_ns + slow->copy_ns + slow->run_ns, clock_now() - began);
    imux_result_release(slow);
    imux_result_release(behind);
    imux_close(client);
}
END_TEST

START_TEST(an_evicted_client_stays_away)
{
    imux_client *client = serve_scripted(""), *other = client_connect();
    imux_error error;
    submit(client, SCRIPTED(.gate = 1));
    gate_await(1);
    assert_ok(admin_command("{'command': 'evict', 'id': 1}", NULL, &error));
    expect_failure(next_result(client), IMUX_EVICTED, LIST("evicted"));
    assert_infer_fails(client, SCRIPTED(0), IMUX_EVICTED, LIST("evicted"));
    assert_scripted_answers(other);
    imux_close(client);
    imux_close(other);
}
END_TEST

static atomic_bool is_over;

/* Odd versions are the model that doubles and adds 1, and even ones the model that negates. */
static void *keep_inferring(void *unused)
{
    imux_client *client = client_connect();
    uint64_t version = 1;
    for (int i = 0; !is_over; i = (i + 1) % 1000, usleep(50)) {
        float x = (float)i;
        imux_result *result;
        require(imux_infer(client,
                           &REQUEST("m", INPUTS(TENSOR("x", IMUX_FLOAT32, ((float[]){x, x, x, x}), 1, 4))),
                           WAIT_LIMIT_MS, &result, NULL) == IMUX_OK);
        require(result->model_version >= version);
        version = result->model_version;
        require(((float *)result->outputs[0].data)[3] == (version % 2 ? 2 * x + 1 : -x));
        imux_result_release(result);
    }
    require(version > 1);
    imux_close(client);
    return unused;
}

struct footprint {
    int64_t memory;
    int descriptors, threads;
};

static struct footprint measure(void)
{
    eventually(process_descriptors(broker_pid, "pidfd") == LOADERS);
    return (struct footprint){resident_memory(broker_pid), process_descriptors(broker_pid, "/"),
                              process_threads(broker_pid)};
}

/* Returns how much the broker's resident memory grew after the first quarter of the reloads. */
static int64_t reload_under_load(int reloads)
{
    static const char reload[] = "{'command': 'reload', 'model': {'name': 'm'}}";
    pthread_t loaders[LOADERS];
    struct footprint settled = {0};
    imux_error error;
    install("models/affine.onnx", "m.onnx");
    broker_serve("models: [{path: m.onnx, " ONE_THREAD "}]");
    for (int i = 0; i < LOADERS; i++)
        require(pthread_create(&loaders[i], NULL, keep_inferring, NULL) == 0);
    eventually(report_number("status.clients") == LOADERS);
    for (int done = 1; done <= reloads; done++) {
        if (done == reloads / 2) {
            file_write("m.onnx", "corrupt");
            ck_assert_int_ne(admin_command(reload, NULL, &error), IMUX_OK);
        }
        install(done % 2 ? "models/any_rank.onnx" : "models/affine.onnx", "m.onnx");
        ck_assert_int_eq(change_model(reload), done + 1);
        if (done == reloads / 4)
            settled = measure();
    }
    struct footprint last = measure();
    is_over = true;
    for (int i = 0; i < LOADERS; i++)
        pthread_join(loaders[i], NULL);
    ck_assert_int_eq(report_number("status.requests.failed"), 0);
    ck_assert(last.descriptors == settled.descriptors && last.threads == settled.threads);
    return last.memory - settled.memory;
}

START_TEST(reloads_under_load_lose_nothing)
{
    reload_under_load(8);
}
END_TEST

/* This is a test of its own because a sanitizer holds back freed memory. */
START_TEST(many_reloads_under_load_leave_memory_flat)
{
    ck_assert_int_lt(reload_under_load(RELOADS), MIB);
}
END_TEST

START_TEST(a_newer_frame_replaces_one_that_waits_for_the_old_version)
{
    imux_client *client = serve_models(2, "{path: plugins/scripted.so, instances: 1}", "");
    submit(client, SCRIPTED(.value = 1, .gate = 1));
    gate_await(1);
    enqueue(client, &REQUEST("scripted", INPUTS(DIRECTIVES(.value = 2)), .latest_only = 1));
    pthread_t change = start_change(WITH_FACTOR(2));
    eventually(model_number("scripted", "version") == 2);
    expect_version(infer(client, &REQUEST("scripted", INPUTS(DIRECTIVES(.value = 3)), .latest_only = 1)), 2,
                   6);
    gate_open(1);
    expect_version(next_result(client), 1, 1);
    expect_failure(next_result(client), IMUX_REPLACED, LIST("newer"));
    pthread_join(change, NULL);
    ck_assert_int_eq(report_number("status.restarts"), 0);
    imux_close(client);
}
END_TEST

START_TEST(a_version_that_is_draining_holds_up_no_other_change)
{
    imux_client *client = serve_scripted("");
    submit(client, SCRIPTED(.value = 1, .gate = 1));
    gate_await(1);
    pthread_t change = start_change(version_removals[_i]);
    eventually(_i ? report_number("models") == 0 : model_number("scripted", "version") == 2);
    ck_assert_int_eq(change_model("{'command': 'load', 'model': {'path': 'plugins/rows.so'}}"), 1);
    ck_assert_int_eq(change_model("{'command': 'reload', 'model': {'name': 'rows'}}"), 2);
    change_model(UNLOAD("rows"));
    /* Not even one of the same model. */
    change_model(_i ? "{'command': 'load', 'model': {'path': 'plugins/scripted.so'}}" : RELOAD(""));
    expect_version(infer(client, SCRIPTED(.value = 5)), _i ? 1 : 3, _i ? 5 : 10);
    gate_open(1);
    expect_version(next_result(client), 1, 1);
    pthread_join(change, NULL);
    imux_close(client);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite_in_every_lane("reload", &tests);
    tcase_add_test(tests, the_old_version_serves_until_the_new_one_is_ready);
    tcase_add_loop_test(tests, a_version_ends_the_requests_that_it_has_taken, 0, COUNT_OF(version_removals));
    tcase_add_loop_test(tests, stopping_does_not_wait_for_an_old_version_to_drain, 0,
                        COUNT_OF(version_removals));
    tcase_add_test(tests, a_change_that_fails_changes_nothing);
    tcase_add_test(tests, a_restart_replays_the_changes);
    tcase_add_test(tests, a_plugin_that_was_replaced_runs_its_new_code);
    tcase_add_test(tests, a_request_may_insist_on_a_version);
    tcase_add_test(tests, a_completion_tells_where_its_time_went);
    tcase_add_test(tests, an_evicted_client_stays_away);
    tcase_add_test(tests, reloads_under_load_lose_nothing);
    add_test_unless(tests, many_reloads_under_load_leave_memory_flat, needs_no_sanitizer());
    tcase_add_test(tests, a_newer_frame_replaces_one_that_waits_for_the_old_version);
    tcase_add_loop_test(tests, a_version_that_is_draining_holds_up_no_other_change, 0,
                        COUNT_OF(version_removals));
    return suite;
}
