/* Counters copied under the engine's lock, so that requests go on while a report is made of them. */
#pragma once

#include "broker/admin/admin.h"

enum { SNAPSHOT_STATUS = 1, SNAPSHOT_MODELS = 2, SNAPSHOT_CLASSES = 4, SNAPSHOT_CLIENTS = 8 };

struct model_counters {
    char name[IMUX_MAX_NAME + 1], backend[IMUX_MAX_NAME + 1];
    bool is_ready, is_loaded, is_on_device;
    unsigned limits;
    uint32_t instances, busy_instances, max_batch;
    uint64_t version, weights_version, queued, running, batches, failed_batches, rows, loads;
    size_t memory, device_bytes;
    struct request_stats stats;
};

struct holdings {
    size_t host_outputs, device_outputs, lent;
};

struct class_counters {
    const struct class_config *config;
    unsigned limits;
    uint32_t clients, arenas, leased;
    uint64_t turned_away;
    struct holdings holdings;
    struct request_stats stats;
};

struct client_counters {
    char name[IMUX_MAX_NAME + 1], awaited[IMUX_MAX_NAME + 1]; /* a model, or "" */
    const struct class_config *class;
    uint64_t id;
    struct ucred credentials;
    unsigned limits;
    uint32_t in_flight;
    bool is_polled;
    ptrdiff_t arena; /* -1 without a lease */
    size_t pinned;
    struct holdings holdings;
    struct request_stats stats;
};

typedef json_t *snapshot_renderer(const struct snapshot *snapshot);

/* A part that was not asked for is empty. */
struct snapshot {
    snapshot_renderer *render;
    json_t *status;
    struct model_counters *models;
    struct class_counters *classes;
    struct client_counters *clients;
    size_t model_count, class_count, client_count;
};

/* NULL if memory is short. */
struct snapshot *snapshot_take(const struct admin *admin, unsigned parts, snapshot_renderer *render);
void snapshot_destroy(struct snapshot *snapshot);

void snapshot_copy_client(struct client_counters *counters, const struct admin *admin, struct client *client,
                          int64_t now);
