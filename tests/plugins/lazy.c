/*
 * Allocates y, an int64 [n, 4] as x is, and writes nothing. With the option `device: yes` it is on the GPU.
 * A run stops at the gate numbered n / 100.
 */
#include "tests/plugins/gate.h"
#include "tests/plugins/plugin.h"

static imux_status load(const imux_model_config *config, void **loaded, imux_error *error)
{
    (void)error;
    *loaded = (void *)config;
    return IMUX_OK;
}

static void describe(void *config, imux_signature *signature)
{
    static const imux_tensor_spec x = {.name = "x", .dtype = IMUX_INT64, .rank = 2, .shape = {IMUX_ANY, 4}};
    static const imux_tensor_spec y = {.name = "y", .dtype = IMUX_INT64, .rank = 2, .shape = {IMUX_ANY, 4}};
    bool on_device = strcmp(option_text(config, "device", "no"), "yes") == 0;
    *signature = (imux_signature){&x, 1, &y, 1, on_device ? IMUX_DEVICE : IMUX_HOST};
}

static imux_status run(void *config, const imux_batch *batch, imux_error *error)
{
    (void)config;
    gate_pass(batch->inputs[0].shape[0] / 100, NULL);
    return batch->allocate_output(batch, 0, 2, batch->inputs[0].shape, &(void *){NULL}, error);
}

static void unload(void *config)
{
    (void)config;
}

const imux_backend *imux_backend_entry(void)
{
    static const imux_backend backend = {.struct_size = sizeof backend,
                                         .name = "lazy",
                                         .load = load,
                                         .describe = describe,
                                         .run = run,
                                         .unload = unload};
    return &backend;
}
