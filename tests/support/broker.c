#include "tests/support/broker.h"

#include <ctype.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "client/infermux.h"
#include "shared/socket_path.h"
#include "shared/text.h"
#include "shared/util.h"

pid_t supervisor_pid, broker_pid;

static char log_path[NAME_MAX];

static const struct {
    const char *name;
    const char *options[3];
} settings[] = {
    [SETTING_DEFAULT] = {"default", {NULL}},
    [SETTING_NNG] = {"nng", {"--lane", "nng"}},
    [SETTING_SPIN] = {"spin", {"--spin", "600000000"}},
};

enum lane_setting lane_setting(void)
{
    const char *name = getenv("INFERMUX_TEST_LANE");
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        if (!name || strcmp(name, settings[i].name) == 0)
            return (enum lane_setting)i;
    ck_abort_msg("INFERMUX_TEST_LANE is '%s', expected default, nng or spin", name);
}

static pid_t spawn(const char *const *arguments, const char *log)
{
    const char *command[64] = {"bin/infermuxd"};
    size_t count = 1;
    for (const char *const *option = settings[lane_setting()].options; *option; option++)
        command[count++] = *option;
    for (; *arguments; arguments++) {
        require(count < COUNT_OF(command) - 1);
        command[count++] = *arguments;
    }
    return process_spawn(log, command);
}

static void name_log(char path[NAME_MAX])
{
    static int brokers;
    snprintf(path, NAME_MAX, "%s.broker-%d.log", tcase_name(), ++brokers);
}

static void assert_clean(const char *log)
{
    for (const char *const *alarm = LIST("Sanitizer", "runtime error:", "cuda double:"); *alarm; alarm++)
        if (strstr(file_read(log), *alarm))
            ck_abort_msg("'%s' is in %s", *alarm, log);
}

void broker_launch(const char *const *arguments)
{
    require(broker_pid == 0);
    name_log(log_path);
    supervisor_pid = broker_pid = spawn(arguments, log_path);
}

static bool is_operational(int64_t restarts)
{
    if (waitpid(supervisor_pid, NULL, WNOHANG) != 0)
        ck_abort_msg("the broker ended while starting: %.2000s", broker_log());
    char *json;
    if (imux_admin(NULL, "status", 0, &json, NULL) != IMUX_OK)
        return false;
    json_t *status = json_loads(json, 0, NULL);
    bool is_ready = strcmp(json_string_value(json_object_get(status, "state")), "Operational") == 0 &&
                    json_integer_value(json_object_get(status, "restarts")) == restarts;
    broker_pid = (pid_t)json_integer_value(json_object_get(status, "pid"));
    json_decref(status);
    imux_free(json);
    return is_ready;
}

void broker_await_restarts(int64_t count)
{
    eventually(is_operational(count));
}

void broker_start(const char *const *arguments)
{
    broker_launch(arguments);
    broker_await_restarts(0);
}

void broker_serve(const char *config)
{
    file_write("config.yaml", config);
    broker_start(LIST("--config", "config.yaml"));
}

int broker_wait(void)
{
    int status = process_wait(supervisor_pid);
    supervisor_pid = broker_pid = 0;
    assert_clean(log_path);
    return status;
}

void broker_stop(void)
{
    imux_error error;
    struct socket_paths paths;
    assert_ok(socket_paths_init(&paths, NULL, &error));
    char page[NAME_MAX] = "/dev/shm";
    text_append(page, sizeof page, "%s", file_read(paths.lock));
    require(supervisor_pid > 0 && kill(supervisor_pid, SIGTERM) == 0);
    ck_assert_int_eq(broker_wait(), 0);
    ck_assert_msg(!file_exists(page), "the broker left %s behind", page);
}

void broker_kill(void)
{
    pid_t orphan = broker_pid;
    require(supervisor_pid > 0 && kill(supervisor_pid, SIGKILL) == 0);
    ck_assert_int_eq(broker_wait(), 128 + SIGKILL);
    eventually(process_is_all(orphan, 'Z'));
}

void broker_pause(void)
{
    require(broker_pid > 0 && kill(broker_pid, SIGSTOP) == 0);
    eventually(process_is_all(broker_pid, 'T'));
}

const char *broker_log(void)
{
    return file_read(log_path);
}

void assert_start_fails(const char *const *arguments, const char *const *words)
{
    char log[NAME_MAX];
    name_log(log);
    int status = process_wait(spawn(arguments, log));
    assert_clean(log);
    ck_assert_msg(status > 0 && status < 126, "the broker ended with status %d, expected a refusal", status);
    assert_mentions(file_read(log), words);
}

void assert_config_fails(const char *config, const char *const *words)
{
    file_write("refused.yaml", config);
    assert_start_fails(LIST("--config", "refused.yaml"), words);
}

static json_t *part_of(json_t *whole, const char *step)
{
    size_t index;
    json_t *item;
    json_array_foreach(whole, index, item)
        if (strcmp(json_string_value(json_object_get(item, "name")) ?: "", step) == 0)
            return item;
    return isdigit(step[0]) ? json_array_get(whole, strtoul(step, NULL, 10)) : json_object_get(whole, step);
}

json_t *report(const char *path)
{
    char steps[128];
    snprintf(steps, sizeof steps, "%s", path);
    char *rest = steps, *json;
    imux_error error;
    assert_ok(imux_admin(NULL, strsep(&rest, "."), PATIENCE_MS, &json, &error));
    json_t *whole = json_loads(json, 0, NULL), *part = whole;
    for (const char *step; (step = strsep(&rest, "."));)
        part = part_of(part, step);
    if (!part)
        ck_abort_msg("no %s in %.2000s", path, json);
    imux_free(json);
    json_incref(part);
    json_decref(whole);
    return part;
}

int64_t report_number(const char *path)
{
    json_t *value = report(path);
    if (!json_is_integer(value) && !json_is_boolean(value) && !json_is_array(value))
        ck_abort_msg("%s is %s, expected a number", path, json_dumps(value, JSON_ENCODE_ANY));
    int64_t number = json_integer_value(value) + json_is_true(value) + (int64_t)json_array_size(value);
    json_decref(value);
    return number;
}

bool report_says(const char *path, const char *text)
{
    json_t *value = report(path);
    bool equal = json_is_string(value) && strcmp(json_string_value(value), text) == 0;
    json_decref(value);
    return equal;
}

void assert_lane_taken(int connections)
{
    int64_t by_ring = report_number("status.requests.by_ring");
    int64_t by_nng = report_number("status.requests.by_nng");
    /* A connection's first request has to wake the broker. */
    ck_assert_int_ge(by_nng, connections);
    if (lane_setting() == SETTING_NNG)
        ck_assert_int_eq(by_ring, 0);
    if (lane_setting() == SETTING_SPIN)
        ck_assert_int_gt(by_ring, by_nng);
}

imux_status admin_command(const char *command, json_t **answer, imux_error *error)
{
    char text[1024], *json;
    require(strlen(command) < sizeof text);
    for (size_t i = 0; i == 0 || command[i - 1]; i++)
        text[i] = (char)(command[i] == '\'' ? '"' : command[i]);
    imux_status status = imux_admin(NULL, text, PATIENCE_MS, &json, error);
    if (status == IMUX_OK && answer)
        *answer = json_loads(json, 0, NULL);
    imux_free(json);
    return status;
}

int64_t change_model(const char *command)
{
    json_t *answer = NULL;
    imux_error error;
    assert_ok(admin_command(command, &answer, &error));
    int64_t version = json_integer_value(json_object_get(answer, "version"));
    json_decref(answer);
    return version;
}
