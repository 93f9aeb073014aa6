/*
 * A model with WEIGHT_COUNT weights, named w0, w1 and so on, each a pair of int64 that starts as zeros.
 * Output `weights` is all of them, read half before and half after the gate that the input names. They are
 * plain memory, so an update that overlaps a run shows as a mixture, and to ThreadSanitizer.
 */
#include "tests/plugins/weighted.h"

#include <stdlib.h>

#include "tests/plugins/gate.h"
#include "tests/plugins/plugin.h"

struct model {
    char names[WEIGHT_COUNT][16];
    imux_tensor_spec specs[WEIGHT_COUNT];
    int64_t values[WEIGHT_COUNT][2];
};

static const imux_tensor_spec input = {.name = "gate", .dtype = IMUX_INT64, .rank = 1, .shape = {1}};
static const imux_tensor_spec output = {
    .name = "weights", .dtype = IMUX_INT64, .rank = 2, .shape = {WEIGHT_COUNT, 2}};

static imux_status load(const imux_model_config *config, void **loaded, imux_error *error)
{
    (void)config;
    struct model *model = *loaded = calloc(1, sizeof *model);
    if (!model)
        return FAIL(error, IMUX_OUT_OF_MEMORY, "out of memory");
    for (int i = 0; i < WEIGHT_COUNT; i++) {
        snprintf(model->names[i], sizeof model->names[i], "w%d", i);
        model->specs[i] =
            (imux_tensor_spec){.name = model->names[i], .dtype = IMUX_INT64, .rank = 1, .shape = {2}};
    }
    return IMUX_OK;
}

static void describe(void *model, imux_signature *signature)
{
    (void)model;
    *signature = (imux_signature){&input, 1, &output, 1, IMUX_HOST};
}

static imux_status run(void *loaded, const imux_batch *batch, imux_error *error)
{
    const struct model *model = loaded;
    size_t half = sizeof model->values / 2;
    void *seen;
    imux_status status = batch->allocate_output(batch, 0, 2, output.shape, &seen, error);
    if (status != IMUX_OK)
        return status;
    memcpy(seen, model->values, half);
    gate_pass(*(const int64_t *)batch->inputs[0].data, NULL);
    memcpy((char *)seen + half, (const char *)model->values + half, half);
    return IMUX_OK;
}

static size_t list_weights(void *loaded, const imux_tensor_spec **specs)
{
    *specs = ((struct model *)loaded)->specs;
    return WEIGHT_COUNT;
}

static imux_status update_weights(void *loaded, const imux_tensor *weights, size_t count, imux_error *error)
{
    struct model *model = loaded;
    for (size_t i = 0; i < count; i++)
        if (*(const int64_t *)weights[i].data < 0)
            return FAIL(error, IMUX_EXECUTION_FAILED, "a negative weight");
    for (size_t i = 0; i < count; i++)
        memcpy(model->values[strtol(weights[i].name + 1, NULL, 10)], weights[i].data, weights[i].size);
    return IMUX_OK;
}

const imux_backend *imux_backend_entry(void)
{
    static const imux_backend backend = {.struct_size = sizeof backend,
                                         .name = "weighted",
                                         .load = load,
                                         .describe = describe,
                                         .run = run,
                                         .unload = free,
                                         .list_weights = list_weights,
                                         .update_weights = update_weights};
    return &backend;
}
