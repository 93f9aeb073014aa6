/* The models that are served, by name, and their versions. */
#pragma once

#include "broker/core/quarantine.h"
#include "broker/core/request_stats.h"
#include "broker/scheduler/scheduler.h"

/* A name that is served, through all of its versions. The engine's lock guards it. */
struct model {
    struct model_version *current; /* NULL if it could not be loaded after a restart */

    /* Its last load, after a restart or on demand, if that failed. */
    imux_error load_error;
    int64_t load_failed_at;
    int64_t failed_stamp;    /* of the files */
    int64_t evicts_again_at; /* until then, those files are tried only if there is room */

    bool is_wanted;       /* the loader is to load it */
    bool awaits_drain;    /* for which another model must go first */
    uint64_t wanted_turn; /* its place among the wanted */
    int64_t last_wanted;

    struct list deferred; /* requests that are not bound yet */
    size_t deferred_count;
    uint64_t loads;          /* on demand */
    uint64_t batches;        /* runs of the back end */
    uint64_t failed_batches; /* those whose members had to run again, one by one */
    uint64_t rows;           /* of all batches; a request that cannot share one counts as 1 */
    int64_t total_run_time;
    struct request_stats stats;
    char name[IMUX_MAX_NAME + 1];
};

enum version_state {
    VERSION_UNLOADED,
    VERSION_LOADED,
    VERSION_DRAINING /* it defers new requests, and is unloaded once the others have ended */
};

/* What one load or reload made. After it has been replaced, it still runs the requests that it has taken. */
struct model_version {
    /* The loader sets these before the version takes a request. Only unloading changes one, `loaded`. */
    struct model *model;
    uint64_t number;
    struct config settings; /* of its one model */
    struct model_copy copy;
    struct loaded_model loaded;
    size_t memory; /* as measured at its load */
    struct quarantine quarantine;

    /* The engine's lock guards these. */
    enum version_state state;
    int64_t last_used; /* 0 until the loader has first looked at it */
    size_t references; /* requests that have not ended */
    struct version_queue queue;

    struct list link;               /* the loader's, in the registry's `versions` */
    _Atomic int64_t next_batch_log; /* the workers'; limits how often a failed batch is logged */
};

static inline struct model_version *version_of(const struct version_queue *queue)
{
    return CONTAINER_OF(queue, struct model_version, queue);
}

static inline const struct model_config *version_config(const struct model_version *version)
{
    return &version->settings.models[0];
}

/* Whether it has requests that are queued or running, or will be without another load. */
static inline bool version_is_busy(const struct model_version *version)
{
    return version->references > (version == version->model->current ? version->model->deferred_count : 0);
}

/* Starts zeroed. */
struct model_table {
    size_t count;
    struct model *models[MAX_MODELS]; /* sorted by name */
};

/* The caller owns the model. There is room for it, and no other has its name. */
void model_table_add(struct model_table *table, struct model *model);
void model_table_remove(struct model_table *table, const struct model *model);

imux_status model_table_find(const struct model_table *table, const char *name, struct model **model,
                             imux_error *error);

/* Finds the version that takes the model's new requests. */
imux_status model_table_find_version(const struct model_table *table, const char *name,
                                     struct model_version **version, imux_error *error);

/* Sends the model's new requests to this version. */
void model_switch_version(struct model *model, struct model_version *version);

/* Gives IMUX_QUARANTINED while the model is disabled. */
imux_status model_check_enabled(const struct model *model, int64_t now, imux_error *error);
