/* A served model: its back end, its declared resources and its instances. Only the loader changes it. */
#pragma once

#include "broker/backends/built_in.h"
#include "broker/config/config.h"
#include "broker/executor/batch_rules.h"
#include "broker/executor/model_copy.h"
#include "broker/resources/device.h"
#include "broker/resources/manager.h"

struct loaded_model {
    const struct model_config *config;
    const struct device *device;
    struct fatal_latch *latch;
    void *library; /* the plugin's, if any */
    imux_backend backend;
    struct built_in_config backend_config;
    const char *content_path; /* the file whose hash saved weights carry */
    bool is_loaded;

    void *loaded;        /* the back end's own */
    size_t mapped_bytes; /* outside the broker's private memory: files, and runners */

    /* These stay after loaded_model_unload, as do `weights` and the verdict in `batching`. */
    void *record; /* owns what they point to. NULL if it has never been loaded. */
    imux_signature signature;
    const imux_tensor_spec **inputs_by_name;
    const imux_option *metadata;
    size_t metadata_count;
    imux_placement placement;

    bool is_parallel;        /* one run keeps the GPU, or most of the cores, busy */
    bool can_use_one_thread; /* it can use one core a run instead, and has an instance for each */
    struct weights *weights; /* NULL unless they can be updated */
    struct batch_rules batching;
    struct resource_manager *manager;
    struct instance **instances;
    uint32_t instance_count, declared_instances;
};

/* What the supervisor is to allow one of a model's activities. A runner that overruns is killed by itself. */
static inline int64_t loaded_model_watched_time(const struct model_config *config, int64_t limit)
{
    return config->backend == BACKEND_PYTHON ? 0 : limit;
}

/* Describes a model that has not been loaded. */
void loaded_model_init(struct loaded_model *model, const struct model_config *config);

/* IMUX_OK if its file is there, and of a kind that can be loaded. */
imux_status loaded_model_check_file(const struct model_config *config, struct stat *file, imux_error *error);

/* Loads, declares, allocates and warms up. Call loaded_model_close whatever it returns. */
imux_status loaded_model_open(struct loaded_model *model, const struct model_copy *copy,
                              const struct device *device, struct fatal_latch *latch, imux_error *error);

/* Releases what running it takes. Nothing may be running. */
void loaded_model_unload(struct loaded_model *model);

/* The same, and then the rest. */
void loaded_model_close(struct loaded_model *model);
