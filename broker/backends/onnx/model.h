/* A model that ONNX Runtime has loaded, and where it runs. */
#pragma once

#include <stdatomic.h>

#include "broker/backends/onnx/metadata.h"
#include "broker/backends/onnx/proof/proof.h"
#include "broker/backends/onnx/provider.h"
#include "broker/backends/onnx/signature.h"
#include "broker/cache/cache.h"

struct onnx_model {
    struct onnx_options options;
    struct onnx_target target;
    OrtSession *session;               /* on the CPU, where all instances share it */
    OrtSession *single_thread_session; /* a second session, with one thread, or NULL */
    OrtMemoryInfo *memory;             /* of the tensors that it is given */
    struct onnx_signature signature;
    struct onnx_metadata metadata;
    struct cache_entry prepared; /* open if the sessions run from it */
    size_t mapped_bytes;         /* of weights in files */
    imux_placement placement;
    imux_error why_cpu;
    atomic_bool shapes_unreliable; /* it has produced another shape than it declares */
};

imux_status onnx_model_load(const imux_model_config *config, void **loaded, imux_error *error);
void onnx_model_describe(void *loaded, imux_signature *signature);
void onnx_model_locate(void *loaded, imux_placement *placement);
size_t onnx_model_list_metadata(void *loaded, const imux_option **pairs);
void onnx_model_unload(void *loaded);

/* For the proof. `file` is the status of the user's file from before the load. NULL, with the reason, on
 * failure. */
struct onnx_graph *onnx_model_read_graph(const struct onnx_model *model, const struct stat *file,
                                         struct refusal *refusal);

size_t onnx_model_mapped_bytes(const struct onnx_model *model);

/* The two tensors that stand for one have no rows. */
bool onnx_model_has_sequence(const struct onnx_model *model);
