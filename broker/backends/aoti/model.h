/* A loaded package: one container, which holds the weights once and can run every instance at once. */
#pragma once

#include "broker/backends/aoti/package.h"
#include "broker/backends/aoti/signature.h"
#include "broker/backends/aoti/torch.h"
#include "shared/abi/infermux_backend.h"

struct aoti_constant {
    const char *name;
    torch_tensor *tensor;
};

/* What the model's shared object exports, in the order of aoti_model.c's names. */
struct aoti_functions {
    int32_t (*create)(void **container, size_t instances, const char *device, const char *kernel_folder);
    int32_t (*destroy)(void *container);
    int32_t (*input_count)(void *container, size_t *count);
    int32_t (*output_count)(void *container, size_t *count);
    /* Takes the inputs and clears their slots. The outputs are the caller's. */
    int32_t (*run)(void *container, torch_tensor **inputs, size_t input_count, torch_tensor **outputs,
                   size_t output_count, void *stream, void *proxy_executor);
    int32_t (*constant_count)(void *container, size_t *count);
    int32_t (*constant_name)(void *container, size_t index, const char **name);
    int32_t (*constant_origin)(void *container, size_t index, const char **name_in_module);
    int32_t (*constant_kind)(void *container, size_t index, int32_t *kind);
    /* Borrows the tensors. */
    int32_t (*replace_constants)(void *container, const struct aoti_constant *constants, size_t count,
                                 bool inactive, bool require_all);
};

struct aoti_model {
    struct aoti_package package;
    struct aoti_signature signature;
    struct torch_device device;
    struct aoti_functions call;
    void *container;
    torch_tensor **updated; /* for each weight, what stands in for the package's, or NULL */
};

imux_status aoti_model_load(const imux_model_config *config, void **loaded, imux_error *error);
void aoti_model_describe(void *loaded, imux_signature *signature);
void aoti_model_unload(void *loaded);

/* Creates the container, and with it the weights. */
imux_status aoti_model_start(struct aoti_model *model, uint32_t instances, imux_error *error);

/* Waits for what torch has queued outside any instance's stream: the copies of weights. */
imux_status aoti_model_settle(const struct aoti_model *model, imux_error *error);
