/*
 * Owns every model and version, and keeps the journal from which the next broker serves the same ones. Only
 * the loader calls these, and without the lock unless it says otherwise.
 */
#pragma once

#include "broker/engine/workers.h"
#include "broker/executor/weights.h"
#include "broker/models/journal.h"
#include "broker/models/journal_entry.h"

struct registry {
    const struct config *config;
    struct engine *engine;
    struct worker_pool *workers;
    struct task_queue *tasks;
    const struct device *device;
    struct journal *journal;
    const struct crash_history *crash_history;
    struct weights_place weights_place;

    json_t *entries;      /* the journal's */
    struct list versions; /* all that there are, the oldest first */
    pthread_t loader;

    /* From allocations that wait for the loader to evict models. The engine's lock guards it. */
    struct room_request {
        size_t bytes;     /* the most that any of them needs, or 0 */
        uint64_t rounds;  /* how often their wait has ended */
        bool is_given_up; /* the loader has been busy for too long, and still is */
    } room_request;
};

/* The caller has set the first group of fields. */
void registry_init(struct registry *registry);

/* No request is left. */
void registry_close(struct registry *registry);

/* Works out a version's settings. `name` finds the model in the config file, if the entry says it is there.
 */
imux_status registry_create_version(const struct registry *registry, const char *name,
                                    const struct journal_entry *entry, struct model_version **version,
                                    imux_error *error);

/* It has its files. Evicts idle models to make room, loads it, warms it up and restores its weights. It
 * leaves the saved weights as they are. */
imux_status registry_load_version(struct registry *registry, struct model_version *version,
                                  enum activity_kind activity, imux_error *error);

/* Sends the model's new requests to this version, which is in the journal. If it is loaded, so do its
 * deferred ones. */
void registry_switch(struct registry *registry, struct model *model, struct model_version *version,
                     const struct journal_entry *entry);

/* No request refers to it. The last version of a model that has been unloaded takes the model with it. */
void registry_drop_version(struct registry *registry, struct model_version *version);

/* Starts as many workers as the models that are loaded, and `more`, call for. */
imux_status registry_start_workers(const struct registry *registry, size_t more, imux_error *error);

/* The caller frees the model until it is in the core's table. */
imux_status registry_create_model(const char *name, struct model **model, imux_error *error);

/* Journals this entry, or removes the name if it is NULL. A failure changes nothing. */
imux_status registry_commit(struct registry *registry, const char *name, const struct journal_entry *entry,
                            imux_error *error);
