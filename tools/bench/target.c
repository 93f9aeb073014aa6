#include "tools/bench/target.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <wordexp.h>

#include "client/infermux.h"
#include "shared/util/error.h"
#include "shared/util/util.h"

enum { MAX_OPTION_WORDS = 20 };

static bool is_config(const char *path)
{
    const char *extension = strrchr(path, '.');
    return extension && (strcmp(extension, ".yaml") == 0 || strcmp(extension, ".yml") == 0);
}

static imux_status start_broker(struct endpoint *endpoint, const char *lane, const char *path,
                                imux_error *error)
{
    char served[PATH_MAX + sizeof "--config="];
    snprintf(served, sizeof served, "%s=%s", is_config(path) ? "--config" : "model", path);
    const char *arguments[4 + MAX_OPTION_WORDS] = {"--lane", lane, served};
    wordexp_t words;
    if (wordexp(endpoint->options, &words, WRDE_NOCMD) != 0)
        return error_set(error, IMUX_INVALID_ARGUMENT, "--options: cannot split '%s' into words",
                         endpoint->options);
    for (size_t i = 0; i < MIN(words.we_wordc, MAX_OPTION_WORDS); i++)
        arguments[3 + i] = words.we_wordv[i];
    imux_status status =
        words.we_wordc <= MAX_OPTION_WORDS
            ? private_broker_start(&endpoint->own, arguments, error)
            : error_set(error, IMUX_INVALID_ARGUMENT, "--options takes at most %d words", MAX_OPTION_WORDS);
    wordfree(&words);
    endpoint->socket = endpoint->own.socket;
    return status;
}

static imux_status start_brokers(struct target *target, const struct options *options, imux_error *error)
{
    if (access(options->model, R_OK) != 0)
        return error_from_errno(error, "cannot read '%s' (to measure a served model, add --socket)",
                                options->model);
    if (options->lanes.count * options->broker_options_count > MAX_VALUES)
        return error_set(error, IMUX_INVALID_ARGUMENT, "--lanes and --options ask for over %d brokers",
                         MAX_VALUES);
    for (size_t lane = 0; lane < options->lanes.count; lane++)
        for (size_t i = 0; i < options->broker_options_count; i++) {
            struct endpoint *endpoint = &target->endpoints[target->endpoint_count++];
            endpoint->options = options->broker_options[i];
            TRY(start_broker(endpoint, lane_names[options->lanes.items[lane]], options->model, error));
        }
    return IMUX_OK;
}

/* A broker of our own is measured with its first model. */
static imux_status choose_name(struct target *target, const struct options *options, imux_error *error)
{
    json_t *models = NULL;
    if (!options->socket)
        TRY(report_fetch(target->endpoints[0].socket, "models", BROKER_TIMEOUT_MS, &models, error));
    snprintf(target->name, sizeof target->name, "%s",
             models ? report_text(json_array_get(models, 0), "name") : options->model);
    json_decref(models);
    return IMUX_OK;
}

static imux_status describe(struct target *target, imux_error *error)
{
    const char *socket = target->endpoints[0].socket;
    imux_client *client;
    TRY(imux_connect(&(imux_options){.socket = socket}, BROKER_TIMEOUT_MS, &client, error));
    imux_status status = imux_describe(client, target->name, BROKER_TIMEOUT_MS, &target->signature, error);
    imux_close(client);
    TRY(status);
    return report_fetch_model(socket, target->name, BROKER_TIMEOUT_MS, &target->model, error);
}

static void note_processes(struct endpoint *endpoint)
{
    for (const char *const *key = (const char *const[]){"pid", "supervisor_pid", NULL}; *key; key++) {
        json_int_t pid = json_integer_value(report_get(endpoint->status, *key));
        if (pid)
            endpoint->pids.items[endpoint->pids.count++] = pid;
    }
}

imux_status target_open(struct target *target, const struct options *options, imux_error *error)
{
    *target = (struct target){.endpoint_count = 0};
    if (options->socket)
        target->endpoints[target->endpoint_count++] =
            (struct endpoint){.socket = options->socket, .options = ""};
    else
        TRY(start_brokers(target, options, error));
    for (size_t i = 0; i < target->endpoint_count; i++) {
        struct endpoint *endpoint = &target->endpoints[i];
        TRY(report_fetch(endpoint->socket, "status", BROKER_TIMEOUT_MS, &endpoint->status, error));
        if (!options->socket)
            note_processes(endpoint);
    }
    if (options->memory == IMUX_DEVICE && !report_text(target->endpoints[0].status, "device.uuid"))
        return error_set(error, IMUX_UNSUPPORTED, "--memory device needs a broker that has a GPU");
    TRY(choose_name(target, options, error));
    return describe(target, error);
}

void target_close(struct target *target)
{
    for (size_t i = 0; i < target->endpoint_count; i++) {
        private_broker_stop(&target->endpoints[i].own);
        json_decref(target->endpoints[i].status);
    }
    json_decref(target->model);
    imux_free(target->signature);
}
