/* A Python model and its instances, whose processes it starts, and starts again when they have died. */
#pragma once

#include "broker/backends/built_in.h"
#include "broker/backends/json_specs.h"
#include "broker/backends/runner/runner.h"
#include "shared/util/files.h"

struct python_instance {
    struct python_model *model;
    struct runner runner;

    /* After a start that failed */
    imux_error start_error;
    int64_t retry_at, pause;
};

struct python_model {
    const struct built_in_config *config;
    struct mapped_file source; /* as it was at the load, for every process */
    char *settings;            /* JSON */
    json_t *description;       /* the first process's answer */
    struct json_specs inputs, outputs;
    bool is_batched, takes_weights;
    uint32_t instance_count;
    struct python_instance instances[];
};

imux_status python_model_load(const imux_model_config *config, void **loaded, imux_error *error);
void python_model_unload(void *loaded);

/* Makes sure that it has a process, with the model's current weights. */
imux_status python_instance_revive(struct python_instance *instance, imux_error *error);

imux_status python_instance_send_weights(struct python_instance *instance, const imux_tensor *weights,
                                         size_t count, imux_error *error);
