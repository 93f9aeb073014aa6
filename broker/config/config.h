/* What the broker is asked to serve: defaults, then the config file, then the command line. */
#pragma once

#include "shared/abi/infermux_backend.h"

enum device_choice { DEVICE_AUTO, DEVICE_CPU, DEVICE_CUDA };

enum export_choice { EXPORT_AUTO, EXPORT_IPC, EXPORT_VMM };

enum lane_choice { LANE_AUTO, LANE_NNG };

enum batching_choice { BATCHING_AUTO, BATCHING_TRUST, BATCHING_OFF };

enum { MAX_MODELS = 1024, MAX_WORKERS = 256, MAX_BATCH_ROWS = 4096, PRIORITY_LEVELS = 8 };

/* An arena's two parts, in bytes. */
struct arena_sizes {
    size_t input, output;
};

struct id_list {
    uint32_t *ids; /* sorted */
    size_t count;
};

/* Who is admitted, besides the broker's own user. */
struct access_list {
    bool is_given;
    struct id_list users, groups;
};

struct class_config {
    const char *name;
    struct access_list access; /* the broker's unless it has its own */
    uint32_t clients;
    uint32_t window;
    uint32_t weight, priority;
    size_t lent_bytes; /* that one client may lend at once */
    struct arena_sizes host_arena;
    size_t pinned; /* the most of each part of a host arena */
    uint32_t device_arena_count;
    struct arena_sizes device_arena; /* both 0: a share of the GPU's free memory */
};

struct given_shape {
    bool is_given;
    uint32_t rank;
    int64_t lengths[IMUX_MAX_RANK];
};

struct given_numbers {
    const double *items;
    size_t count;
};

/* One input of the run that precedes serving. */
struct warm_up_input {
    const char *name;
    struct given_shape shape;
};

/* An input that may be lengthened, so that requests of different lengths share a batch. */
struct pad_input {
    const char *name;
    uint32_t dimension;
    double value;
};

/* What the batching probe feeds one input. It makes up whatever is left out. */
struct probe_input {
    const char *name;
    struct given_shape shape, max_shape;
    struct given_numbers range, values;
};

enum backend_kind { BACKEND_ONNX, BACKEND_AOTI, BACKEND_PYTHON, BACKEND_PLUGIN };

struct model_config {
    const char *name;
    const char *path;                  /* absolute */
    const char *plugin;                /* absolute; NULL for a built-in back end */
    const char *attribute;             /* which of a Python file's models, or NULL */
    const char *python;                /* a Python model's interpreter, or NULL for the usual one */
    enum backend_kind backend;         /* it follows from the files */
    enum device_choice device;         /* the broker's unless the model names its own */
    uint32_t instances, gpu_instances; /* which applies depends on where the back end puts it */
    enum batching_choice batching;
    uint32_t max_batch; /* rows; 1 is no batching, and 0 leaves it to the broker */
    int64_t hang_time;  /* nanoseconds that one run may take; 0 for no limit */
    int64_t load_time;  /* likewise: loading, unloading, or updating its weights */
    bool is_on_demand;  /* it is first loaded when it is needed */
    int64_t idle_time;  /* after which it is unloaded; 0 for never, and negative for the default */
    size_t host_staging, device_staging; /* bytes for each instance */
    const imux_option *options;
    size_t option_count;
    const struct warm_up_input *warm_up;
    size_t warm_up_count;
    const struct pad_input *pad;
    size_t pad_count;
    const struct probe_input *probe;
    size_t probe_count;
    struct access_list access;   /* every client, unless it is given */
    struct access_list updaters; /* of its weights */
};

struct config {
    const char *socket;      /* NULL for the default */
    const char *onnxruntime; /* NULL for the bundled library */
    const char *libtorch;    /* a folder, or NULL */
    enum device_choice device;
    int device_ordinal;
    enum export_choice device_export;
    size_t memory_budget;
    uint32_t threads;    /* 0 for as many as there are CPUs */
    size_t pinned_bytes; /* of all host arenas together */
    enum lane_choice lane;
    int64_t spin, drain_time; /* nanoseconds */
    struct access_list access;
    bool is_shared;         /* some class admits others than the broker's own user */
    int64_t handshake_time; /* nanoseconds */
    bool is_only_checked;   /* --check */
    uint32_t workers;       /* 0 for the default: see config_workers_for */
    bool is_supervised;
    uint32_t max_batch; /* the models' default, like the next two */
    int64_t hang_time, idle_time;
    struct model_config *models; /* with unique printable names */
    size_t model_count;
    struct class_config *classes; /* likewise, and at least one */
    size_t class_count;
    struct config_storage *storage; /* owns all that the fields point to */
};

/*
 * Reads the command line and the file that it names, and fills in every default. After --help, --version
 * or --check it has printed the answer and sets `*done`. Call config_destroy whatever it returns.
 */
imux_status config_load(struct config *config, int argc, char **argv, bool *done, imux_error *error);

/*
 * Makes a config like `config` with one model: `base`, or the defaults if that is NULL, with the changes in a
 * YAML mapping. It points into both. Call config_destroy whatever it returns.
 */
imux_status config_derive_model(struct config *derived, const struct config *config,
                                const struct model_config *base, const char *changes, imux_error *error);

uint32_t config_workers_for(const struct config *config, size_t model_count);

/* How long a model stays loaded without a request. 0 if that has no limit. */
int64_t config_idle_time(const struct model_config *model);

/* Whether the broker may unload it by itself. */
static inline bool config_is_evictable(const struct model_config *model)
{
    return model->is_on_demand || model->idle_time > 0;
}

void config_destroy(struct config *config);

/* The name that a model has unless it is given one: `*length` bytes of its file's path. */
const char *config_file_stem(const char *path, int *length);
