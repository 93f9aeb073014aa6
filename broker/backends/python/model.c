#include "broker/backends/python/model.h"

#include <stdlib.h>

#include "shared/util/clock.h"
#include "shared/util/error.h"
#include "shared/util/log.h"

#define FIRST_PAUSE (100 * MILLISECOND)
#define LONGEST_PAUSE (30 * SECOND)

/* With -c, Python looks for modules in the working directory first, where anything may lie. */
#define BOOTSTRAP                                                                                            \
    "import sys; sys.path[:] = filter(None, sys.path); from infermux._runner import main; main()"

static const char *interpreter_of(const struct model_config *settings)
{
    const char *usual = getenv("INFERMUX_PYTHON");
    return settings->python ?: usual && usual[0] ? usual : "python3";
}

/* Keeps the first description, and holds every later process to it. */
static imux_status read_description(void *context, const struct runner_message *reply,
                                    struct runner_channel *channel, imux_error *error)
{
    struct python_model *model = context;
    json_t *description = json_loads(reply->text, 0, NULL);
    int is_batched, takes_weights;
    (void)channel;
    if (model->description) {
        bool is_same = json_equal(description, model->description);
        json_decref(description);
        return is_same ? IMUX_OK
                       : error_set(error, IMUX_INVALID_STATE,
                                   "its inputs or outputs have changed since it was loaded; reload it");
    }
    model->description = description;
    if (json_unpack(description, "{so so sb sb}", "inputs", &model->inputs.entries, "outputs",
                    &model->outputs.entries, "batched", &is_batched, "takes_weights", &takes_weights) != 0)
        return error_set(error, IMUX_PROTOCOL_ERROR, "its process sent a malformed description");
    model->is_batched = is_batched;
    model->takes_weights = takes_weights;
    TRY(json_specs_read(&model->inputs, error));
    return json_specs_read(&model->outputs, error);
}

static imux_status start(struct python_instance *instance, imux_error *error)
{
    struct python_model *model = instance->model;
    const struct model_config *settings = model->config->settings;
    const char *command[] = {interpreter_of(settings), "-u", "-c", BOOTSTRAP, settings->name, NULL};
    imux_tensor source = {.name = "source",
                          .dtype = IMUX_UINT8,
                          .rank = 1,
                          .shape = {(int64_t)model->source.size},
                          .data = model->source.bytes,
                          .size = model->source.size};
    TRY(error_within(runner_start(&instance->runner, settings->name, (char *const *)command, error), error,
                     "%s", "its interpreter, which the model's key 'python' names"));
    imux_status status =
        runner_call(&instance->runner, &(struct runner_message){RUNNER_LOAD, model->settings, &source, 1},
                    settings->load_time, read_description, model, error);
    if (status != IMUX_BROKER_LOST)
        return status;
    error->status = IMUX_EXECUTION_FAILED;
    return error_within(error->status, error, "with '%s'", command[0]);
}

imux_status python_instance_send_weights(struct python_instance *instance, const imux_tensor *weights,
                                         size_t count, imux_error *error)
{
    return runner_call(&instance->runner, &(struct runner_message){RUNNER_UPDATE, NULL, weights, count},
                       instance->model->config->settings->load_time, NULL, NULL, error);
}

static imux_status restart(struct python_instance *instance, imux_error *error)
{
    const struct weights_file *saved = instance->model->config->saved_weights;
    imux_error end = {IMUX_OK};
    runner_process_stop(&instance->runner.process, 0, &end);
    if (end.status != IMUX_OK)
        log_line("model '%s': %s", instance->model->config->config.name, end.message);
    runner_stop(&instance->runner);
    TRY(start(instance, error));
    return saved && saved->header.count
               ? python_instance_send_weights(instance, saved->tensors, saved->header.count, error)
               : IMUX_OK;
}

imux_status python_instance_revive(struct python_instance *instance, imux_error *error)
{
    if (runner_is_alive(&instance->runner))
        return IMUX_OK;
    if (clock_now() < instance->retry_at)
        return error_copy(error, &instance->start_error);
    if (restart(instance, error) == IMUX_OK) {
        instance->pause = 0;
        return IMUX_OK;
    }
    runner_stop(&instance->runner);
    error_write(&instance->start_error, IMUX_EXECUTION_FAILED, "it cannot be started again: %s",
                error->message);
    log_line("model '%s': %s", instance->model->config->config.name, instance->start_error.message);
    instance->pause = MIN(MAX(2 * instance->pause, FIRST_PAUSE), LONGEST_PAUSE);
    instance->retry_at = clock_now() + instance->pause;
    return error_copy(error, &instance->start_error);
}

static imux_status write_settings(struct python_model *model, imux_error *error)
{
    const struct model_config *settings = model->config->settings;
    json_t *options = json_object();
    bool is_whole = options;
    for (size_t i = 0; i < settings->option_count; i++)
        is_whole &= json_object_set_new(options, settings->options[i].key,
                                        json_string(settings->options[i].value)) == 0;
    json_t *all = json_pack("{ss ss? so}", "path", settings->path, "attribute", settings->attribute,
                            "options", options);
    model->settings = is_whole ? json_dumps(all, JSON_COMPACT) : NULL;
    json_decref(all);
    return model->settings
               ? IMUX_OK
               : error_set(error, IMUX_INVALID_ARGUMENT, "its path and its options must be UTF-8");
}

static imux_status fill(struct python_model *model, imux_error *error)
{
    model->source = file_read(model->config->config.path);
    if (!model->source.bytes)
        return error_set(error, IMUX_INVALID_ARGUMENT, "'%s' is empty, or cannot be read",
                         model->config->source);
    TRY(write_settings(model, error));
    for (uint32_t i = 0; i < model->instance_count; i++) {
        model->instances[i].model = model;
        TRY(start(&model->instances[i], error));
    }
    return IMUX_OK;
}

imux_status python_model_load(const imux_model_config *config, void **loaded, imux_error *error)
{
    struct python_model *model = calloc(1, sizeof *model + config->cpu_instances * sizeof *model->instances);
    if (!model)
        return error_from_errno(error, "cannot allocate a model");
    model->config = built_in_config_of(config);
    model->instance_count = config->cpu_instances;
    imux_status status = fill(model, error);
    if (status == IMUX_OK)
        *loaded = model;
    else
        python_model_unload(model);
    return status;
}

void python_model_unload(void *loaded)
{
    struct python_model *model = loaded;
    for (uint32_t i = 0; i < model->instance_count; i++)
        runner_process_hang_up(&model->instances[i].runner.process);
    for (uint32_t i = 0; i < model->instance_count; i++)
        runner_stop(&model->instances[i].runner);
    json_specs_destroy(&model->inputs);
    json_specs_destroy(&model->outputs);
    json_decref(model->description);
    free(model->settings);
    file_unmap(&model->source);
    free(model);
}
