/**
 * The interface between the infermux broker and whatever runs a model.
 *
 * A plugin is a shared object that exports imux_backend_entry. It is trusted code inside the broker.
 * For each model the broker calls load, describe, declare, create_instance (several times), then run, and
 * finally destroy_instance and unload. Different models and instances are called from different threads at
 * once; one instance has one caller at a time, `interrupt` excepted.
 *
 * A function that fails returns a status and writes `error->message`. It sets `error->fatal` after a sticky
 * CUDA error, which ends the broker.
 *
 * A plugin that was built with this header loads in every later release. Structs that start with
 * `struct_size` grow only at their end, and a new member of imux_backend is always optional. To use a member
 * that an older broker may lack, check that its struct's `struct_size` covers it.
 */
#ifndef INFERMUX_BACKEND_H
#define INFERMUX_BACKEND_H

#include "shared/abi/public_types.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct imux_option {
    const char *key;
    const char *value;
} imux_option;

/** Valid until `unload`. */
typedef struct imux_model_config {
    size_t struct_size;
    const char *name;
    const char *path;           /**< the model's file; the plugin itself if no other was named */
    const imux_option *options; /**< from the config file; refuse the keys that you do not know */
    size_t option_count;
    /**
     * NULL if the model must run on the CPU. Otherwise the GPU's primary context is current in every call
     * but `interrupt`, and this returns a driver function by its base name and the version in its
     * PFN typedef, such as ("cuLaunchKernel", 4000), or NULL if the driver lacks it.
     */
    void *(*cuda_function)(const char *name, int version);
    uint32_t cpu_instances; /**< how many there will be if it runs on the CPU */
} imux_model_config;

/** Memory that the broker allocates before the model serves, shows in its reports, and frees. */
typedef struct imux_memory_declaration {
    const char *label;
    size_t size;
    imux_memory memory;
    bool per_instance; /**< one for each instance, instead of one that all share */
} imux_memory_declaration;

enum { IMUX_MAX_DECLARATIONS = 32 };

/** Valid during `create_instance`; the memory and the stream, until `destroy_instance`. */
typedef struct imux_instance_config {
    size_t struct_size;
    uint32_t index;      /**< instances are created one after another, from 0 */
    void *const *memory; /**< a pointer for each declaration, in order; the contents are undefined */
    void *stream;        /**< this instance's CUstream, or NULL without a GPU */
    uint32_t count;      /**< how many instances there will be */
} imux_instance_config;

typedef struct imux_batch imux_batch;

/** One call's work. All tensors are in the signature's `memory`, and aligned to 16 bytes at least. */
struct imux_batch {
    size_t struct_size;
    /**
     * One for each input of the signature, in order, and checked against it. An optional input that was left
     * out has a NULL `name`. Do not write to them. A client can change, while you run, device memory and host
     * tensors of floats and 8-bit integers, outputs included; other host tensors are private copies.
     */
    const imux_tensor *inputs;
    const uint32_t *wanted; /**< indexes of the outputs to produce, each once */
    size_t wanted_count;
    void *stream; /**< the instance's stream. `run` may return with work still queued on it. */
    /**
     * Gives the memory for a wanted output, by its index in the signature. Call it once for each, and on
     * failure return its status and leave `error` as it is.
     */
    imux_status (*allocate_output)(const imux_batch *batch, uint32_t index, uint32_t rank,
                                   const int64_t *shape, void **data, imux_error *error);
    /** The same for an IMUX_STRING output, whose elements take `size` bytes with their lengths. */
    imux_status (*allocate_strings)(const imux_batch *batch, uint32_t index, uint32_t rank,
                                    const int64_t *shape, size_t size, void **data, imux_error *error);
    /** Gives back every output allocated so far, to start again with other shapes. */
    void (*discard_outputs)(const imux_batch *batch);
    /** Every core has a run of its own, so this one should use one thread. Only if the model `can_narrow`. */
    bool is_narrow;
};

/** Where a model runs, for the reports. Whatever is not known stays zero. The texts last until `unload`. */
typedef struct imux_placement {
    const char *provider;       /**< which of the back end's ways of running it, such as "tensorrt" */
    const char *why_cpu;        /**< why it runs on the CPU, although it was offered a GPU */
    size_t nodes, cpu_nodes;    /**< a GPU model's operators, and how many of them run on the CPU */
    size_t device_memory_limit; /**< the most that each instance allocates for itself, beyond `declare` */
} imux_placement;

typedef struct imux_backend {
    size_t struct_size; /**< sizeof(imux_backend) */
    const char *name;
    imux_status (*load)(const imux_model_config *config, void **model, imux_error *error);
    /** What the signature points to must last until `unload`. */
    void (*describe)(void *model, imux_signature *signature);
    /** Optional. Fills in up to IMUX_MAX_DECLARATIONS, and returns how many. */
    size_t (*declare)(void *model, imux_memory_declaration *declarations);
    /** Optional, together with `destroy_instance`. Without it, `run` receives the model as its instance. */
    imux_status (*create_instance)(void *model, const imux_instance_config *config, void **instance,
                                   imux_error *error);
    void (*destroy_instance)(void *instance);
    imux_status (*run)(void *instance, const imux_batch *batch, imux_error *error);
    /**
     * Optional, and needs `create_instance`. Asks the current `run`, whose result nobody wants, to end early.
     * It must not block. It may come just before or after that run, so forget it when the next one starts.
     */
    void (*interrupt)(void *instance);
    void (*unload)(void *model);
    /**
     * Optional. How many CPU threads one `run` uses; 1 by default. With few, the broker spreads clients over
     * several batches at once, and with most of the machine's it gathers them into one.
     */
    int (*thread_count)(void *model);
    /** Optional. Fills in what it knows. */
    void (*locate)(void *model, imux_placement *placement);
    /**
     * Optional, together with `update_weights`. Gives the weights that clients may replace, and returns how
     * many. They must last until `unload`.
     */
    size_t (*list_weights)(void *model, const imux_tensor_spec **specs);
    /**
     * Replaces some weights while no instance runs. The tensors are in host memory, valid only in this call,
     * and checked against the list, each name at most once. Work on the GPU must have ended when it returns.
     * A failure must change nothing.
     */
    imux_status (*update_weights)(void *model, const imux_tensor *weights, size_t count, imux_error *error);
    /** Optional. Whether a model with several threads heeds `is_narrow`, which gets more out of a full
     * machine. */
    bool (*can_narrow)(void *model);
    /**
     * Optional. A number above 1 declares that the rows along the first dimension do not influence each
     * other, and that a run may be repeated. The broker then merges requests, up to that many rows.
     */
    uint32_t (*max_batch)(void *model);

    /** Optional. Gives key-value pairs for clients to read, and returns how many. They must last until
     * `unload`. */
    size_t (*list_metadata)(void *model, const imux_option **pairs);
} imux_backend;

/** The one symbol that a plugin exports. The table lasts as long as the plugin is loaded. */
__attribute__((visibility("default"))) const imux_backend *imux_backend_entry(void);

#ifdef __cplusplus
}
#endif

#endif /* INFERMUX_BACKEND_H */
