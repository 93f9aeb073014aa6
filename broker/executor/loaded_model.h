/* A served model: its back end, its declared resources and its instances. Only the loader changes it. */
#pragma once

#include "broker/config/config.h"
#include "broker/executor/batch_rules.h"
#include "broker/executor/signature.h"
#include "broker/resources/device.h"
#include "broker/resources/manager.h"

struct loaded_model {
    const struct model_config *config;
    const struct device *device;
    struct fatal_latch *latch;
    void *library; /* the plugin's, if any */
    imux_backend backend;
    imux_model_config backend_config;
    bool is_loaded;
    enum scalar_check scalars;
    void *loaded; /* the back end's own */
    imux_signature signature;
    imux_placement placement;
    bool is_parallel;        /* one run keeps the GPU, or most of the cores, busy */
    bool can_use_one_thread; /* it can use one core a run instead, and has an instance for each */
    struct weights *weights; /* NULL unless they can be updated */
    struct batch_rules batching;
    struct resource_manager *manager;
    struct instance **instances;
    uint32_t instance_count, declared_instances;
};

/* Loads, declares, allocates and warms up. Call loaded_model_close whatever it returns. */
imux_status loaded_model_open(struct loaded_model *model, const struct model_config *config,
                              const struct device *device, struct fatal_latch *latch, imux_error *error);

/* Nothing may be running. Accepts a zeroed struct. */
void loaded_model_close(struct loaded_model *model);
