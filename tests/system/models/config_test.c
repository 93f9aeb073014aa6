/* What the broker is asked to serve, and what it refuses to start with. */
#include <sys/stat.h>

#include "tests/fixtures/support/system.h"

static void assert_refused_model(const char *model, const char *const *words)
{
    assert_start_fails(LIST("plugins/scripted.so", model), words);
    ck_assert(!file_exists("socket") && !file_exists("socket.lock"));
}

START_TEST(a_missing_model_is_refused)
{
    assert_refused_model("absent.onnx", LIST("absent.onnx", "No such file"));
    assert_refused_model("absent.so", LIST("absent.so", "No such file"));
    assert_start_fails(LIST(NULL), LIST("no models"));
}
END_TEST

START_TEST(a_corrupt_model_is_refused)
{
    file_write("noise.onnx", "This is no model.");
    assert_refused_model("noise.onnx", LIST("'noise'", "noise.onnx", "parsing failed"));
    file_write("empty.onnx", "");
    assert_refused_model("empty.onnx", LIST("'empty'", "graph"));
    file_write("noise.so", "This is no plugin.");
    assert_refused_model("noise.so", LIST("'noise'", "noise.so"));
    require(mkdir("folder.onnx", 0700) == 0);
    assert_refused_model("folder.onnx", LIST("'folder.onnx'", "folder has no"));
}
END_TEST

START_TEST(a_model_that_the_runtime_cannot_serve_is_refused)
{
    assert_refused_model("models/unknown_operator.onnx", LIST("'unknown_operator'", "Imaginary"));
    assert_refused_model("models/optional.onnx", LIST("'optional'", "'maybe'", "OptionalGetElement"));
}
END_TEST

START_TEST(a_typo_is_named_with_its_line_and_the_alternatives)
{
    assert_config_fails("models:\n  - path: models/affine.onnx\n    instanses: 2\n",
                        LIST("refused.yaml:3", "'instanses'", "instances"));
    assert_config_fails("workers: many\n", LIST("refused.yaml:1", "workers", "'many'", "expected"));
    assert_config_fails("models: [{path: models/affine.onnx, options: {treads: 2}}]",
                        LIST("'affine'", "'treads'", "threads"));
    assert_config_fails("models: [{path: models/affine.onnx, warm_up: {z: [1, 4]}}]",
                        LIST("'affine'", "warm_up", "'z'", "'x'"));
    assert_config_fails("models: [{path: models/affine.onnx, warm_up: {x: [1, 5]}}]",
                        LIST("warm_up", "[1, 5]", "[batch, 4]"));
    assert_config_fails("models: [", LIST("refused.yaml", "invalid YAML"));
    assert_start_fails(LIST("--config", "absent.yaml"), LIST("absent.yaml", "No such file"));
    assert_start_fails(LIST("--lane", "ring", "models/affine.onnx"), LIST("--lane", "'ring'", "nng"));
    assert_start_fails(LIST("--sokcet", "s", "models/affine.onnx"), LIST("--sokcet"));
}
END_TEST

START_TEST(a_check_validates_beside_a_running_broker_and_loads_nothing)
{
    const char *output;
    imux_client *client = serve("plugins/scripted.so");
    file_write("new.yaml", "models:\n  - {path: plugins/scripted.so, options: {journal: calls}}\n");
    ck_assert_int_eq(process_run(LIST("bin/infermuxd", "--check", "--config", "new.yaml"), &output), 0);
    ck_assert_str_eq(output, "the configuration is valid (models: 1, classes: 1)\n");
    ck_assert(!file_exists("calls"));
    file_write("new.yaml", "models:\n  - path: plugins/scripted.so\n  - path: absent.onnx\n");
    ck_assert_int_eq(process_run(LIST("bin/infermuxd", "--check", "--config", "new.yaml"), &output), 2);
    assert_mentions(output, LIST("new.yaml:3: models: path:", "absent.onnx", "No such file"));
    assert_scripted_answers(client);
    imux_close(client);
    imux_close(client_connect());
}
END_TEST

START_TEST(a_config_and_a_command_line_combine)
{
    require(mkdir("etc", 0700) == 0 && symlink("../models/no_inputs.onnx", "etc/modèle un.onnx") == 0);
    file_write("etc/config.yaml",
               "workers: 3\n"
               "models:\n"
               "  - {path: modèle un.onnx}\n"
               "  - {name: triple, plugin: ../plugins/scripted.so, instances: 2, options: {factor: 3}}\n"
               "  - {path: ../models/affine.onnx, warm_up: {x: [1, 4]}}\n");
    broker_start(LIST("--workers", "5", "--config", "etc/config.yaml", "plugins/scripted.so"));
    ck_assert_int_eq(report_number("status.workers"), 5);
    ck_assert_int_eq(report_number("models"), 4);
    ck_assert_int_eq(report_number("models.triple.instances"), 2);
    imux_client *client = client_connect();
    expect_output(infer(client, &REQUEST("modèle un")), FLOATS("y", 3, 4));
    expect_value(infer(client, &REQUEST("triple", INPUTS(DIRECTIVES(.value = 5)))), 15);
    assert_scripted_answers(client);
    imux_close(client);
}
END_TEST

START_TEST(instances_bound_how_many_requests_run_at_once)
{
    broker_serve(
        "{workers: 4, models: [{path: plugins/scripted.so, instances: 2}, {path: plugins/echo.so}]}");
    imux_client *client = client_connect();
    for (int64_t i = 0; i < 5; i++)
        submit(client, SCRIPTED(.value = i, .gate = 1));
    eventually(report_number("models.scripted.running") == 2 && report_number("models.scripted.queued") == 3);
    expect_output(infer(client, &REQUEST("echo", INPUTS(FLOATS("x", 1)))), FLOATS("y", 1));
    ck_assert_int_eq(report_number("models.scripted.running"), 2);
    gate_open(1);
    for (int64_t i = 0; i < 5; i++)
        expect_value(next_result(client), i);
    imux_close(client);
}
END_TEST

#define TWO_CLASSES "{name: first, clients: 2, window: 1}, {name: second, clients: 1, window: 2}"

START_TEST(each_class_has_its_own_limits)
{
    imux_client *first = serve_scripted(TWO_CLASSES), *second = client_connect_as("second");
    ck_assert(report_says("clients.0.class", "first") && report_says("clients.1.class", "second"));
    submit(first, SCRIPTED(0));
    submit(second, SCRIPTED(0));
    ck_assert_int_eq(imux_submit(first, SCRIPTED(0), NULL, NULL), IMUX_WOULD_BLOCK);
    ck_assert_int_eq(imux_submit(second, SCRIPTED(0), NULL, NULL), IMUX_OK);
    imux_error error;
    imux_client *refused;
    assert_fails(imux_connect(&(imux_options){.class_name = "second"}, 0, &refused, &error), IMUX_UNAVAILABLE,
                 "'second'");
    imux_close(client_connect_as("first"));
    assert_fails(imux_connect(&(imux_options){.class_name = "third"}, WAIT_LIMIT_MS, &refused, &error),
                 IMUX_NOT_FOUND, "");
    assert_mentions(error.message, LIST("'third'", "first", "second"));
    imux_close(first);
    imux_close(second);
}
END_TEST

static void wait_for_a_slot(void *unused)
{
    (void)unused;
    ck_assert_int_eq(imux_connect(NULL, 0, &(imux_client *){0}, NULL), IMUX_UNAVAILABLE);
    gate_mark(1, "reached");
    assert_scripted_answers(client_connect());
}

START_TEST(connecting_waits_for_a_free_slot_and_reports_need_none)
{
    imux_client *client = serve_scripted("{name: single, clients: 1}");
    pid_t waiter = process_fork(wait_for_a_slot, NULL);
    gate_await(1);
    ck_assert_int_eq(report_number("resources.classes.0.clients.connected"), 1);
    imux_close(client);
    process_join(waiter);
}
END_TEST

START_TEST(the_default_class_takes_128_clients)
{
    broker_start(LIST("plugins/scripted.so"));
    imux_client *clients[128];
    for (size_t i = 0; i < COUNT_OF(clients); i++) {
        clients[i] = client_connect();
        submit(clients[i], SCRIPTED(.value = i));
    }
    imux_error error;
    assert_fails(imux_connect(NULL, 0, &(imux_client *){0}, &error), IMUX_UNAVAILABLE, "128");
    for (size_t i = 0; i < COUNT_OF(clients); i++) {
        expect_value(next_result(clients[i]), i);
        imux_close(clients[i]);
    }
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite("config", &tests);
    tcase_add_test(tests, a_missing_model_is_refused);
    tcase_add_test(tests, a_corrupt_model_is_refused);
    tcase_add_test(tests, a_model_that_the_runtime_cannot_serve_is_refused);
    tcase_add_test(tests, a_typo_is_named_with_its_line_and_the_alternatives);
    tcase_add_test(tests, a_check_validates_beside_a_running_broker_and_loads_nothing);
    tcase_add_test(tests, a_config_and_a_command_line_combine);
    tcase_add_test(tests, instances_bound_how_many_requests_run_at_once);
    tcase_add_test(tests, each_class_has_its_own_limits);
    tcase_add_test(tests, connecting_waits_for_a_free_slot_and_reports_need_none);
    tcase_add_test(tests, the_default_class_takes_128_clients);
    return suite;
}
