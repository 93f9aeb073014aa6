#include "broker/config/config.h"

#include <stdio.h>

#include "broker/config/check.h"
#include "broker/config/command_line.h"
#include "broker/config/defaults.h"
#include "broker/config/schema.h"
#include "broker/config/storage.h"
#include "shared/util/cpus.h"

static imux_status combine(struct config *config, struct config_file *file, const struct command_line *line,
                           imux_error *error)
{
    if (file->path)
        TRY(schema_read_settings(file, error));
    TRY(command_line_apply_settings(line, config, error));
    cpu_set_limit((int)config->threads);
    if (file->path)
        TRY(schema_read_entries(file, error));
    return command_line_add_models(line, config, error);
}

static imux_status complete(struct config *config, const char *file, bool lists_models, imux_error *error)
{
    if (config->model_count == 0 && file && !lists_models)
        return error_set(
            error, IMUX_INVALID_ARGUMENT,
            "%s: no models; expected at least one under 'models', or 'models: []' to load them later", file);
    if (config->model_count == 0 && !file)
        return error_set(error, IMUX_INVALID_ARGUMENT,
                         "no models; expected a model file or --config FILE, see --help");
    if (config->class_count == 0)
        TRY(defaults_add_class(config, defaults_for_class(), error));
    defaults_warn_of_unused_lists(config);
    for (size_t i = 0; i < config->model_count; i++)
        TRY(defaults_check_access(config, &config->models[i], error));
    return IMUX_OK;
}

static imux_status finish_check(const struct config *config, struct command_line *line, imux_error *error)
{
    char verdict[80];
    TRY(check_broker_files(config, error));
    snprintf(verdict, sizeof verdict, "the configuration is valid (models: %zu, classes: %zu)\n",
             config->model_count, config->class_count);
    return command_line_answer(line, verdict, error);
}

imux_status config_load(struct config *config, int argc, char **argv, bool *done, imux_error *error)
{
    *done = false;
    struct command_line line = {.config = config};
    TRY(defaults_init(config, error));
    TRY(command_line_parse(&line, argc, argv, error));
    *done = line.answered;
    if (*done)
        return IMUX_OK;
    struct config_file file = {.config = config, .path = line.file};
    imux_status status = combine(config, &file, &line, error);
    document_destroy(&file.document);
    TRY(status);
    TRY(complete(config, line.file, file.lists_models, error));
    *done = config->is_only_checked;
    return *done ? finish_check(config, &line, error) : IMUX_OK;
}

imux_status config_derive_model(struct config *derived, const struct config *config,
                                const struct model_config *base, const char *changes, imux_error *error)
{
    *derived = *config;
    derived->storage = NULL;
    derived->model_count = 0;
    if (!(derived->models = storage_allocate(derived, sizeof *derived->models, error)))
        return IMUX_OUT_OF_MEMORY;
    struct config_file file = {.config = derived};
    imux_status status = schema_read_changes(&file, base, changes, error);
    document_destroy(&file.document);
    return status == IMUX_OK ? defaults_check_access(derived, derived->models, error) : status;
}

void config_destroy(struct config *config)
{
    storage_free(config);
    *config = (struct config){0};
}
