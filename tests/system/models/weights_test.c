/* imux_update_weights, on the plugin `weighted`. tests/python/test_pytorch.py does the same on PyTorch. */
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "tests/fixtures/plugins/weighted.h"
#include "tests/fixtures/support/device.h"

enum { ACTORS = 64, UPDATES = 8, GATE = 1 };

#define WEIGHT(name, value) TENSOR(name, IMUX_INT64, ((int64_t[]){value, value}), 2)
#define READ(gate) (&REQUEST("m", INPUTS(TENSOR("gate", IMUX_INT64, (int64_t[]){gate}, 1))))
#define UPDATE(client, ...)                                                                                  \
    imux_update_weights(client, "m", (imux_tensor[]){__VA_ARGS__}, COUNT_OF(((imux_tensor[]){__VA_ARGS__})), \
                        WAIT_LIMIT_MS, NULL, &error)

/* The plugin ignores its model file, but the broker goes by it. */
static imux_client *serve_weighted(const char *model_file)
{
    file_write("model", model_file);
    broker_serve("{workers: 4, models: [{name: m, path: model, plugin: plugins/weighted.so}, "
                 "{path: plugins/scripted.so}]}");
    return client_connect();
}

static imux_client *restart(imux_client *client, const char *model_file)
{
    imux_close(client);
    broker_kill();
    return serve_weighted(model_file);
}

static const char *saved_path(const char *suffix)
{
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s.m.weights%s", getenv("INFERMUX_SOCKET"), suffix);
    return path;
}

static imux_status set_all(imux_client *client, int64_t value, int timeout_ms, uint64_t *version)
{
    static char names[WEIGHT_COUNT][16];
    static imux_tensor weights[WEIGHT_COUNT];
    int64_t pair[2] = {value, value};
    for (int i = 0; i < WEIGHT_COUNT; i++) {
        snprintf(names[i], sizeof names[i], "w%d", i);
        weights[i] = TENSOR(names[i], IMUX_INT64, pair, 2);
    }
    return imux_update_weights(client, "m", weights, WEIGHT_COUNT, timeout_ms, version, NULL);
}

/* Checks w0, w1 and all the rest, and releases the result. */
static void expect_weights(imux_result *result, uint64_t version, int64_t first, int64_t second, int64_t rest)
{
    const int64_t *seen = result->outputs[0].data;
    require(result->weights_version == version);
    for (int i = 0; i < 2 * WEIGHT_COUNT; i++)
        require(seen[i] == (i < 2 ? first : i < 4 ? second : rest));
    imux_result_release(result);
}

START_TEST(updates_may_be_partial_and_are_numbered)
{
    imux_error error;
    uint64_t version;
    imux_client *client = serve_weighted("a");
    expect_weights(infer(client, READ(0)), 0, 0, 0, 0);
    ck_assert_int_eq(set_all(client, 7, WAIT_LIMIT_MS, &version), IMUX_OK);
    ck_assert_uint_eq(version, 1);
    assert_ok(UPDATE(client, WEIGHT("w1", 5)));
    expect_weights(infer(client, READ(0)), 2, 7, 5, 7);
    ck_assert_int_eq(report_number("models.m.weights_version"), 2);
    imux_close(client);
}
END_TEST

START_TEST(a_bad_update_changes_nothing)
{
    imux_error error;
    imux_client *client = serve_weighted("a");
    imux_tensor good = WEIGHT("w0", 9), short_one = WEIGHT("w1", 9), nameless = WEIGHT(NULL, 9);
    short_one.size--;
    assert_ok(UPDATE(client, WEIGHT("w0", 1)));
    assert_fails(UPDATE(client, good, WEIGHT("bias", 9)), IMUX_NOT_FOUND, "unknown weight 'bias'");
    assert_fails(UPDATE(client, good, FLOATS("w1", 1, 2)), IMUX_INVALID_ARGUMENT, "expected int64");
    assert_fails(UPDATE(client, good, TENSOR("w1", IMUX_INT64, good.data, 1)), IMUX_INVALID_ARGUMENT, "[2]");
    assert_fails(UPDATE(client, good, good), IMUX_INVALID_ARGUMENT, "twice");
    assert_fails(UPDATE(client, good, short_one), IMUX_INVALID_ARGUMENT, "'w1'");
    assert_fails(UPDATE(client, good, nameless), IMUX_INVALID_ARGUMENT, "NULL");
    assert_fails(UPDATE(client, good, WEIGHT("w1", -1)), IMUX_EXECUTION_FAILED, "a negative weight");
    assert_fails(imux_update_weights(client, "m", &good, 0, 0, NULL, &error), IMUX_INVALID_ARGUMENT,
                 "0 weights");
    assert_fails(imux_update_weights(client, "absent", &good, 1, WAIT_LIMIT_MS, NULL, &error), IMUX_NOT_FOUND,
                 "absent");
    assert_fails(imux_update_weights(client, "scripted", &good, 1, WAIT_LIMIT_MS, NULL, &error),
                 IMUX_UNSUPPORTED, "no weights");
    expect_weights(infer(client, READ(0)), 1, 1, 0, 0);
    client = restart(client, "a");
    expect_weights(infer(client, READ(0)), 1, 1, 0, 0);
    imux_close(client);
}
END_TEST

START_TEST(an_update_that_cannot_be_saved_is_refused)
{
    imux_error error;
    imux_client *client = serve_weighted("a");
    ck_assert_int_eq(mkdir(saved_path(".draft"), 0700), 0);
    assert_fails(UPDATE(client, WEIGHT("w0", 1)), IMUX_SYSTEM_ERROR, "cannot save");
    expect_weights(infer(client, READ(0)), 0, 0, 0, 0);
    imux_close(client);
}
END_TEST

/* Leaves a run at the gate, and an update to 1 waiting for it. */
static imux_client *hold_an_update(void)
{
    imux_client *client = serve_weighted("a");
    submit(client, READ(GATE));
    gate_await(GATE);
    ck_assert_int_eq(set_all(client, 1, 0, NULL), IMUX_TIMEOUT);
    eventually(file_exists(saved_path(".draft")));
    return client;
}

START_TEST(an_update_waits_for_the_running_batch_while_other_models_serve)
{
    imux_client *client = hold_an_update();
    assert_scripted_answers(client);
    ck_assert_int_eq(report_number("models.m.weights_version"), 0);
    gate_open(GATE);
    expect_weights(next_result(client), 0, 0, 0, 0);
    eventually(report_number("models.m.weights_version") == 1);
    expect_weights(infer(client, READ(0)), 1, 1, 1, 1);
    imux_close(client);
}
END_TEST

START_TEST(a_waiting_update_gives_way_to_a_shutdown)
{
    imux_client *client = hold_an_update();
    kill(broker_pid, SIGTERM);
    eventually(!file_exists(saved_path(".draft")));
    gate_open(GATE);
    expect_weights(next_result(client), 0, 0, 0, 0);
    ck_assert_int_eq(broker_wait(), 0);
    ck_assert(!file_exists(saved_path("")));
    imux_close(client);
}
END_TEST

START_TEST(a_restart_keeps_the_sum_of_all_updates)
{
    imux_error error;
    imux_client *client = serve_weighted("a");
    assert_ok(UPDATE(client, WEIGHT("w0", 1), WEIGHT("w1", 1)));
    assert_ok(UPDATE(client, WEIGHT("w1", 2)));
    client = restart(client, "a");
    assert_mentions(broker_log(), LIST("model 'm' has version 2 of its weights"));
    expect_weights(infer(client, READ(0)), 2, 1, 2, 0);
    assert_ok(UPDATE(client, WEIGHT("w0", 3)));
    client = restart(client, "a");
    expect_weights(infer(client, READ(0)), 3, 3, 2, 0);
    imux_close(client);
}
END_TEST

START_TEST(another_model_file_starts_with_its_own_weights_and_says_so)
{
    imux_error error;
    imux_client *client = serve_weighted("a");
    assert_ok(UPDATE(client, WEIGHT("w0", 1)));
    client = restart(client, "b");
    assert_mentions(broker_log(), LIST("model 'm' starts with its own weights", "version 1"));
    expect_weights(infer(client, READ(0)), 0, 0, 0, 0);
    ck_assert(!file_exists(saved_path("")));
    ck_assert(file_exists(saved_path(".old")));
    imux_close(client);
}
END_TEST

START_TEST(damaged_saved_weights_stop_the_start)
{
    imux_error error;
    struct stat saved;
    imux_client *client = serve("m=plugins/weighted.so");
    assert_ok(UPDATE(client, WEIGHT("w0", 1)));
    imux_close(client);
    broker_stop();
    ck_assert_int_eq(stat(saved_path(""), &saved), 0);
    for (off_t size = saved.st_size - 1; size > 0; size -= 40) {
        ck_assert_int_eq(truncate(saved_path(""), size), 0);
        assert_start_fails(LIST("m=plugins/weighted.so"), LIST(".m.weights", "delete them", "malformed"));
    }
}
END_TEST

START_TEST(weights_may_come_from_the_device)
{
    imux_error error;
    use_gpu();
    imux_client *client = serve_weighted("a");
    imux_tensor on_device = copy_into(client, IMUX_DEVICE, WEIGHT("w1", 4));
    assert_ok(UPDATE(client, WEIGHT("w0", 3), on_device));
    imux_release(on_device.buffer);
    expect_weights(infer(client, READ(0)), 1, 3, 4, 0);
    imux_close(client);
}
END_TEST

static void run_actor(void *unused)
{
    (void)unused;
    imux_client *client = client_connect();
    gate_pass(GATE, NULL);
    for (uint64_t version = 0; version < UPDATES;) {
        imux_result *result = infer(client, READ(0));
        require(result->weights_version >= version);
        version = result->weights_version;
        expect_weights(result, version, (int64_t)version, (int64_t)version, (int64_t)version);
    }
    imux_close(client);
}

START_TEST(every_result_of_many_actors_matches_its_version)
{
    pid_t actors[ACTORS];
    imux_close(serve_weighted("a"));
    for (size_t i = 0; i < ACTORS; i++)
        actors[i] = process_fork(run_actor, NULL);
    eventually(report_number("status.clients") == ACTORS);
    gate_open(GATE);
    imux_client *trainer = client_connect();
    for (int64_t version = 1; version <= UPDATES; version++) {
        int64_t served = report_number("models.m.succeeded");
        eventually(report_number("models.m.succeeded") > served + ACTORS);
        ck_assert_int_eq(set_all(trainer, version, WAIT_LIMIT_MS, NULL), IMUX_OK);
    }
    for (size_t i = 0; i < ACTORS; i++)
        process_join(actors[i]);
    imux_close(trainer);
}
END_TEST

static void change_in_child(void *command)
{
    change_model(command);
}

START_TEST(an_update_that_waits_holds_up_no_other_model)
{
    imux_error error;
    imux_client *client = hold_an_update();
    change_model("{'command': 'load', 'model': {'name': 'n', 'path': 'plugins/weighted.so'}}");
    assert_ok(
        imux_update_weights(client, "n", (imux_tensor[]){WEIGHT("w0", 1)}, 1, WAIT_LIMIT_MS, NULL, &error));
    ck_assert_int_eq(report_number("models.m.weights_version"), 0);
    /* A reload of its own model comes after it, and so starts with its weights. */
    pid_t admin = process_fork(change_in_child, "{'command': 'reload', 'model': {'name': 'm'}}");
    gate_open(GATE);
    process_join(admin);
    imux_result_release(next_result(client));
    expect_weights(infer(client, READ(0)), 1, 1, 1, 1);
    imux_close(client);
}
END_TEST

START_TEST(an_update_does_not_wait_for_another_models_load)
{
    imux_error error;
    imux_client *client = serve_weighted("a");
    assert_ok(UPDATE(client, WEIGHT("w0", 2)));
    pid_t admin = process_fork(
        change_in_child, "{'command': 'reload', 'model': {'name': 'scripted', 'options': {'load_gate': 1}}}");
    gate_await(GATE);
    /* Nor does saving them again, which a later update would queue behind. */
    require(unlink(saved_path("")) == 0 && unlink("socket.lock") == 0);
    eventually(file_exists(saved_path("")));
    assert_ok(UPDATE(client, WEIGHT("w0", 1)));
    gate_open(GATE);
    process_join(admin);
    imux_close(client);
}
END_TEST

static imux_status change_with_ballast(const char *command, const char *name, const char *path,
                                       imux_error *error)
{
    static char text[64000];
    char *json = NULL;
    snprintf(text, sizeof text,
             "{\"command\": \"%s\", \"model\": {\"name\": \"%s\", \"path\": \"%s\", \"instances\": 1, "
             "\"host_staging\": \"64KiB\", \"options\": {\"ballast\": \"x%0*d\"}}}",
             command, name, path, strcmp(command, "load") == 0 ? 60000 : 62000, 0);
    imux_status status = imux_admin(NULL, text, WAIT_LIMIT_MS, &json, error);
    imux_free(json);
    return status;
}

/* A full journal is what can fail a reload after the new version has loaded. */
START_TEST(a_reload_that_fails_late_leaves_the_saved_weights_in_place)
{
    imux_error error = {0};
    imux_client *client = serve_weighted("a");
    assert_ok(UPDATE(client, WEIGHT("w0", 1)));
    for (int i = 0; error.status == IMUX_OK; i++) {
        char name[32];
        snprintf(name, sizeof name, "ballast%d", i);
        change_with_ballast("load", name, "plugins/scripted.so", &error);
    }
    file_write("other", "b");
    assert_fails(change_with_ballast("reload", "m", "other", &error), IMUX_OUT_OF_MEMORY, "8 MiB");
    client = restart(client, "a");
    expect_weights(infer(client, READ(0)), 1, 1, 0, 0);
    imux_close(client);
}
END_TEST

START_TEST(weights_that_were_removed_with_the_socket_are_saved_again)
{
    imux_error error;
    imux_client *client = serve_weighted("a");
    assert_ok(UPDATE(client, WEIGHT("w0", 1)));
    for (const char *const *path = LIST(saved_path(""), "socket", "socket.nng", "socket.lock"); *path; path++)
        require(unlink(*path) == 0);
    eventually(file_exists(saved_path("")));
    client = restart(client, "a");
    expect_weights(infer(client, READ(0)), 1, 1, 0, 0);
    imux_close(client);
}
END_TEST

START_TEST(a_reload_keeps_weights_whose_file_was_removed)
{
    imux_error error;
    imux_client *client = serve_weighted("a");
    assert_ok(UPDATE(client, WEIGHT("w0", 1)));
    require(unlink(saved_path("")) == 0);
    change_model("{'command': 'reload', 'model': {'name': 'm'}}");
    expect_weights(infer(client, READ(0)), 1, 1, 0, 0);
    imux_close(client);
}
END_TEST

START_TEST(an_update_whose_draft_was_removed_is_saved_later)
{
    imux_error error;
    imux_client *client = serve_weighted("a");
    assert_ok(UPDATE(client, WEIGHT("w0", 1)));
    assert_fails(imux_update_weights(client, "m", (imux_tensor[]){WEIGHT("w0", WEIGHT_THAT_WAITS)}, 1, 0,
                                     NULL, &error),
                 IMUX_TIMEOUT, "");
    gate_await(UPDATE_GATE);
    require(unlink(saved_path(".draft")) == 0);
    gate_open(UPDATE_GATE);
    change_model("{'command': 'reload', 'model': {'name': 'm'}}");
    expect_weights(infer(client, READ(0)), 2, WEIGHT_THAT_WAITS, 0, 0);
    imux_close(client);
}
END_TEST

/* The supervisor is frozen, so that the broker does not learn that the path is another's. */
START_TEST(a_broker_that_has_lost_its_path_saves_no_weights_there)
{
    imux_error error;
    imux_client *client = serve_weighted("a");
    require(kill(supervisor_pid, SIGSTOP) == 0 && rename("socket.lock", "ours.lock") == 0);
    file_write("socket.lock", "");
    file_write(saved_path(""), "another broker's");
    assert_fails(UPDATE(client, WEIGHT("w0", 1)), IMUX_UNAVAILABLE, "removed");
    ck_assert_str_eq(file_read(saved_path("")), "another broker's");
    require(rename("ours.lock", "socket.lock") == 0 && kill(supervisor_pid, SIGCONT) == 0);
    imux_close(client);
}
END_TEST

START_TEST(a_paused_model_does_not_wait_for_another_models_update)
{
    imux_error error;
    imux_client *client = hold_an_update();
    change_model("{'command': 'load', 'model': {'name': 'n', 'path': 'plugins/weighted.so'}}");
    assert_fails(imux_update_weights(client, "n", (imux_tensor[]){WEIGHT("w0", WEIGHT_THAT_WAITS)}, 1, 0,
                                     NULL, &error),
                 IMUX_TIMEOUT, "");
    gate_await(UPDATE_GATE);
    gate_open(GATE);
    imux_result_release(next_result(client));
    /* The model still serves while the draft is being written, so a request alone would not wait for it. */
    eventually(report_number("models.m.weights_version") == 1);
    expect_weights(infer(client, READ(0)), 1, 1, 1, 1);
    gate_open(UPDATE_GATE);
    imux_close(client);
}
END_TEST

START_TEST(a_load_that_gives_no_name_keeps_its_place_among_its_models_changes)
{
    imux_error error;
    broker_start(LIST("--workers", "2", "plugins/weighted.so"));
    imux_client *client = client_connect();
    submit(client, &REQUEST("weighted", INPUTS(TENSOR("gate", IMUX_INT64, (int64_t[]){GATE}, 1))));
    gate_await(GATE);
    imux_update_weights(client, "weighted", (imux_tensor[]){WEIGHT("w0", 1)}, 1, 0, NULL, NULL);
    eventually(file_exists("socket.weighted.weights.draft"));
    for (const char *const *command =
             LIST("{\"command\": \"unload\", \"name\": \"weighted\"}",
                  "{\"command\": \"load\", \"model\": {\"path\": \"plugins/weighted.so\"}}");
         *command; command++)
        assert_fails(imux_admin(NULL, *command, 500, &(char *){NULL}, &error), IMUX_TIMEOUT, "");
    gate_open(GATE);
    imux_result_release(next_result(client));
    eventually(strstr(broker_log(), ": loaded model 'weighted'"));
    imux_close(client);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite_in_every_lane("weights", &tests);
    tcase_add_test(tests, updates_may_be_partial_and_are_numbered);
    tcase_add_test(tests, a_bad_update_changes_nothing);
    tcase_add_test(tests, an_update_that_cannot_be_saved_is_refused);
    tcase_add_test(tests, an_update_waits_for_the_running_batch_while_other_models_serve);
    tcase_add_test(tests, a_waiting_update_gives_way_to_a_shutdown);
    tcase_add_test(tests, a_restart_keeps_the_sum_of_all_updates);
    tcase_add_test(tests, another_model_file_starts_with_its_own_weights_and_says_so);
    tcase_add_test(tests, damaged_saved_weights_stop_the_start);
    tcase_add_test(tests, weights_may_come_from_the_device);
    tcase_add_test(tests, every_result_of_many_actors_matches_its_version);
    tcase_add_test(tests, an_update_that_waits_holds_up_no_other_model);
    tcase_add_test(tests, an_update_does_not_wait_for_another_models_load);
    tcase_add_test(tests, a_reload_that_fails_late_leaves_the_saved_weights_in_place);
    tcase_add_test(tests, weights_that_were_removed_with_the_socket_are_saved_again);
    tcase_add_test(tests, a_reload_keeps_weights_whose_file_was_removed);
    tcase_add_test(tests, an_update_whose_draft_was_removed_is_saved_later);
    tcase_add_test(tests, a_broker_that_has_lost_its_path_saves_no_weights_there);
    tcase_add_test(tests, a_paused_model_does_not_wait_for_another_models_update);
    tcase_add_test(tests, a_load_that_gives_no_name_keeps_its_place_among_its_models_changes);
    return suite;
}
