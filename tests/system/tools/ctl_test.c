/* infermuxctl's commands. test_ctl_*.py have those that need NumPy, a terminal or a shell. */
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "shared/util/text.h"
#include "tests/fixtures/support/system.h"

#define CTL(exit_status, ...) process_expect(LIST("bin/infermuxctl", __VA_ARGS__), exit_status)
#define SPAWN_CTL(...) process_spawn("ctl.log", LIST("bin/infermuxctl", __VA_ARGS__))

START_TEST(each_report_is_printed_as_a_table_and_as_json)
{
    broker_start(LIST("models/affine.onnx", "plugins/scripted.so"));
    imux_error error;
    imux_client *client;
    assert_ok(
        imux_connect(&(imux_options){.name = "camera \"é\"\033[2J\xff"}, WAIT_LIMIT_MS, &client, &error));
    assert_mentions(CTL(0, "status"), LIST("Operational", getenv("INFERMUX_SOCKET")));
    assert_mentions(CTL(0, "models"), LIST("affine", "float32", "[batch, 4]", "optional"));
    assert_mentions(CTL(0, "clients"), LIST("camera \"é\"\\x1b[2J\\xff"));
    assert_mentions(CTL(0, "resources"), LIST("1 of 128", "stage", "strings"));
    assert_mentions(CTL(0, "client", "1"), LIST("camera", "0 of 128 in flight", "outputs", "512 MiB"));
    assert_mentions(CTL(1, "client", "2", "--json"), LIST("\"error\": \"not_found\""));
    assert_mentions(CTL(0, "top", "--interval", "0.01"), LIST("affine", "P99", "\\x1b[2J"));
    assert_mentions(CTL(0, "metrics"), LIST("infermux_class_clients{class=\"default\"} 1\n"));
    for (const char *const *command = LIST("models", "clients", "resources"); *command; command++) {
        json_t *printed = json_loads(CTL(0, *command, "--json"), 0, NULL);
        json_t *reported = report(*command);
        ck_assert_msg(json_equal(printed, reported), "%s --json differs from the report", *command);
        json_decref(printed);
        json_decref(reported);
    }
    imux_close(client);
}
END_TEST

START_TEST(mistakes_and_an_absent_broker_are_explained)
{
    assert_mentions(CTL(1, "status"), LIST("no broker", getenv("INFERMUX_SOCKET")));
    assert_mentions(CTL(1, "infer", "m"), LIST("no broker"));
    assert_mentions(CTL(1, "wait", "--timeout", "0.01"), LIST("not ready", "no broker"));
    assert_mentions(CTL(2, "statsu\033"), LIST("'statsu\\x1b'", "status"));
    assert_mentions(CTL(2, "status", "--max-batch", "2"), LIST("status does not take --max-batch"));
    assert_mentions(CTL(2, "unload"), LIST("unload takes MODEL"));
    assert_mentions(CTL(2, "evict"), LIST("either"));
    assert_mentions(CTL(2, "client", "x"), LIST("ID", "'x'"));
    assert_mentions(CTL(2, "load", "m", "--set", "instances"), LIST("KEY=VALUE"));
    assert_mentions(CTL(2, "load", "m", "--set", "warm_up.x=[1,"), LIST("warm_up.x is not JSON"));
    assert_mentions(CTL(2, "reload", "m", "--set", "name=other"), LIST("the name is given both"));
    assert_mentions(CTL(2, "load", "m", "--set", "path=other"), LIST("the path is given both"));
}
END_TEST

START_TEST(a_hung_broker_hangs_no_command_and_doctor_tells_what_it_ran)
{
    imux_client *client = serve_scripted("");
    submit(client, SCRIPTED(.gate = 1));
    gate_await(1);
    broker_pause();
    const char *const *const commands[] = {
        LIST("status"),    LIST("top"),         LIST("metrics"), LIST("client", "1"), LIST("evict", "1"),
        LIST("load", "m"), LIST("unload", "m"), LIST("drain"),   LIST("wait"),        LIST("infer", "m"),
    };
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        assert_mentions(CTL(1, "--timeout", "0.02", commands[i][0], commands[i][1]),
                        LIST("within 0.02 s", "Operational", "running 'scripted' for"));
    assert_mentions(CTL(1, "--timeout", "0.02", "doctor"),
                    LIST("stopped", "running 'scripted' for", "SIGCONT"));
    require(kill(broker_pid, SIGCONT) == 0);
    gate_open(1);
    expect_value(next_result(client), 0);
    imux_close(client);
}
END_TEST

START_TEST(models_are_loaded_changed_and_unloaded)
{
    imux_client *client = serve("models/affine.onnx");
    pid_t waiter = SPAWN_CTL("wait", "scripted");
    assert_mentions(CTL(1, "wait", "scripted", "--timeout", "0.2"), LIST("not ready"));
    require(mkdir("elsewhere", 0700) == 0 && chdir("elsewhere") == 0);
    assert_mentions(
        process_expect(
            LIST("../bin/infermuxctl", "load", "../plugins/scripted.so", "--set", "options.factor=3"), 0),
        LIST("scripted, version 1"));
    require(chdir("..") == 0);
    process_join(waiter);
    expect_value(infer(client, SCRIPTED(.value = 2)), 6);
    assert_mentions(CTL(0, "reload", "scripted", "--set", "options={\"factor\": 5}", "--json"),
                    LIST("\"version\": 2"));
    assert_mentions(CTL(1, "reload", "scripted", "--set", "options.fail=load"), LIST("scripted"));
    assert_mentions(CTL(1, "reload", "scripted", "--set", "instanses=1"), LIST("instanses"));
    expect_value(infer(client, SCRIPTED(.value = 2)), 10);
    CTL(0, "load", "a/b=models/affine.onnx", "--max-batch", "8", "--set", "warm_up.x=[1, 4]", "--set",
        "options.threads=1");
    ck_assert_int_eq(report_number("models.a/b.max_batch"), 8);
    CTL(0, "reload", "a/b", "plugins/echo.so", "--max-batch", "1", "--set", "warm_up={}", "--set",
        "options={}");
    ck_assert(report_says("models.a/b.backend", "echo"));
    assert_mentions(CTL(0, "unload", "a/b"), LIST("Unloaded a/b"));
    assert_mentions(CTL(1, "unload", "a/b"), LIST("'a/b'"));
    imux_close(client);
}
END_TEST

START_TEST(clients_are_evicted_by_id_and_by_process)
{
    imux_client *clients[] = {serve_scripted(""), client_connect(), client_connect()};
    char pid[16] = "";
    text_append(pid, sizeof pid, "%d", getpid());
    assert_mentions(CTL(0, "evict", "1"), LIST("Evicted client 1"));
    assert_scripted_answers(clients[1]);
    assert_mentions(CTL(0, "evict", "--pid", pid), LIST("client 2", "client 3"));
    eventually(report_number("clients") == 0);
    assert_mentions(CTL(1, "evict", "--pid", pid), LIST("no client has the pid"));
    for (size_t i = 0; i < COUNT_OF(clients); i++) {
        assert_infer_fails(clients[i], SCRIPTED(.value = 1), IMUX_EVICTED, LIST("evicted"));
        imux_close(clients[i]);
    }
}
END_TEST

START_TEST(drain_returns_once_the_broker_has_stopped)
{
    imux_client *client = serve_scripted("");
    submit(client, SCRIPTED(.value = 7, .gate = 1));
    gate_await(1);
    pid_t drainer = SPAWN_CTL("drain");
    eventually(report_says("status.state", "Draining"));
    assert_mentions(CTL(1, "drain", "--timeout", "0.1"), LIST("within 0.1 s", "running 'scripted'"));
    gate_open(1);
    process_join(drainer);
    ck_assert(!file_exists("socket"));
    expect_value(next_result(client), 7);
    ck_assert_int_eq(broker_wait(), 0);
    imux_close(client);
}
END_TEST

/* Its exit races with its answer. */
START_TEST(drain_succeeds_on_an_idle_broker)
{
    for (int round = 0; round < 20; round++) {
        broker_start(LIST("plugins/echo.so"));
        CTL(0, "drain");
        ck_assert(!file_exists("socket"));
        ck_assert_int_eq(broker_wait(), 0);
    }
}
END_TEST

START_TEST(a_model_that_no_longer_loads_is_shown_as_disabled)
{
    require(symlink("plugins/echo.so", "m.so") == 0 && setenv("XDG_CACHE_HOME", "/proc/no cache", 1) == 0);
    broker_start(LIST("m.so", "plugins/scripted.so"));
    require(unlink("m.so") == 0 && kill(broker_pid, SIGKILL) == 0);
    broker_await_restarts(1);
    CTL(0, "wait", "scripted");
    assert_mentions(CTL(1, "wait", "m", "--timeout", "0.2"), LIST("not ready"));
    assert_mentions(CTL(0, "models"), LIST("m is disabled", "m.so"));
    assert_mentions(CTL(0, "top", "--interval", "0.01"), LIST("quarantine", "Restarts: 1"));
    assert_mentions(CTL(0, "metrics"),
                    LIST("infermux_model_ready{model=\"m\"} 0\n", "infermux_restarts_total 1\n"));
    assert_mentions(CTL(1, "doctor"), LIST("'m'", "infermuxctl reload"));
}
END_TEST

START_TEST(doctor_needs_no_broker)
{
    assert_mentions(CTL(0, "doctor"),
                    LIST("no broker", "Remedy: start infermuxd", "ONNX Runtime 1.", "no GPU"));
    file_write("file", "");
    assert_mentions(CTL(1, "doctor", "--socket", "file", "--onnxruntime", "absent.so", "--json"),
                    LIST("\"problems\": 2", "is not a socket", "absent.so"));
    assert_mentions(CTL(1, "doctor", "--socket", "no/such/socket", "--onnxruntime", "absent.so"),
                    LIST("listen in 'no'"));
}
END_TEST

START_TEST(doctor_names_the_way_of_device_memory_and_recent_crashes)
{
    use_gpu();
    assert_mentions(CTL(0, "doctor"), LIST("GPUs: 1", "can be exported by CUDA IPC"));
    setenv("CUDA_DOUBLE_PROFILE", "jetson", true);
    assert_mentions(CTL(0, "doctor"), LIST("CUDA IPC does not work", "VMM"));
    broker_start(LIST("plugins/scripted.so"));
    require(kill(broker_pid, SIGKILL) == 0);
    broker_await_restarts(1);
    assert_mentions(CTL(0, "doctor"), LIST("opened a device arena", "exports by vmm", "crash", "signal 9"));
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite("ctl", &tests);
    tcase_add_test(tests, each_report_is_printed_as_a_table_and_as_json);
    tcase_add_test(tests, mistakes_and_an_absent_broker_are_explained);
    tcase_add_test(tests, a_hung_broker_hangs_no_command_and_doctor_tells_what_it_ran);
    tcase_add_test(tests, models_are_loaded_changed_and_unloaded);
    tcase_add_test(tests, clients_are_evicted_by_id_and_by_process);
    tcase_add_test(tests, drain_returns_once_the_broker_has_stopped);
    tcase_add_test(tests, drain_succeeds_on_an_idle_broker);
    tcase_add_test(tests, a_model_that_no_longer_loads_is_shown_as_disabled);
    tcase_add_test(tests, doctor_needs_no_broker);
    add_test_unless(tests, doctor_names_the_way_of_device_memory_and_recent_crashes, needs_double());
    return suite;
}
