#include "broker/admin/snapshot.h"

#include <stdlib.h>

#include "broker/admin/limits.h"
#include "broker/admin/reports.h"
#include "broker/executor/weights.h"

static void copy_name(char to[IMUX_MAX_NAME + 1], const char *from)
{
    *(char *)mempcpy(to, from, strnlen(from, IMUX_MAX_NAME)) = '\0';
}

static void add_device_bytes(void *total, const struct resource_row *row)
{
    if (strcmp(row->kind, resource_kind_name(RESOURCE_DEVICE)) == 0)
        *(size_t *)total += row->size;
}

static void copy_version(struct model_counters *counters, const struct model_version *version)
{
    const struct version_queue *queue = &version->queue;
    const struct loaded_model *model = queue->model;
    copy_name(counters->backend, model->backend.name);
    counters->is_on_device = model->signature.memory == IMUX_DEVICE;

    counters->max_batch = model->batching.max_rows;
    counters->version = version->number;
    counters->weights_version = model->weights ? weights_version(model) : 0;
    counters->queued = queue->queued + version->model->deferred_count;
    counters->running = queue->running;
    if (!(counters->is_loaded = version->state != VERSION_UNLOADED))
        return;
    counters->memory = version->memory;
    counters->instances = counters->busy_instances = model->instance_count;
    list_for_each(struct instance, instance, &queue->idle_instances, idle_link)
        counters->busy_instances--;
    manager_visit(model->manager, add_device_bytes, &counters->device_bytes);
}

static void copy_model(struct model_counters *counters, const struct admin *admin, const struct model *model,
                       int64_t now)
{
    *counters = (struct model_counters){.is_ready = model_check_enabled(model, now, NULL) == IMUX_OK,
                                        .limits = limits_of_model(admin, model, now),
                                        .batches = model->batches,
                                        .failed_batches = model->failed_batches,
                                        .rows = model->rows,
                                        .loads = model->loads,
                                        .stats = model->stats};
    copy_name(counters->name, model->name);
    if (model->current)
        copy_version(counters, model->current);
}

static void add_holdings(struct holdings *holdings, struct client *client)
{
    holdings->host_outputs += outputs_bytes_in_use(&client->outputs, IMUX_HOST);
    holdings->device_outputs +=
        client->memory.lease ? outputs_bytes_in_use(&client->outputs, IMUX_DEVICE) : 0;
    holdings->lent += client->memory.lent_bytes;
}

static void copy_class(struct class_counters *counters, const struct client_class *class)
{
    *counters = (struct class_counters){.config = class->config,
                                        .limits = limits_of_class(class),
                                        .clients = class->connected,
                                        .arenas = class->device_arenas.count,
                                        .leased = class->device_arenas.leased,
                                        .turned_away = class->turned_away,
                                        .stats = class->stats};
}

void snapshot_copy_client(struct client_counters *counters, const struct admin *admin, struct client *client,
                          int64_t now)
{
    const struct model *awaited;
    counters->limits = limits_of_client(admin, client, now, &awaited);
    copy_name(counters->name, client->name);
    copy_name(counters->awaited, awaited ? awaited->name : "");
    counters->class = client->class->config;
    counters->id = client->id;
    counters->credentials = client->credentials;
    counters->in_flight = sequencer_in_flight(&client->window.sequencer);
    counters->is_polled = client->intake.polled;
    counters->arena = client->memory.lease ? client->memory.lease - client->class->device_arenas.arenas : -1;
    counters->pinned = client->pins.parts[0].pinned + client->pins.parts[1].pinned;
    counters->holdings = (struct holdings){0};
    add_holdings(&counters->holdings, client);
    counters->stats = client->stats;
}

static void copy_clients(struct snapshot *snapshot, const struct admin *admin, int64_t now)
{
    const struct core *core = admin->core;
    list_for_each(struct client, client, &core->clients, lifetime.link) {
        if (snapshot->classes)
            add_holdings(&snapshot->classes[client->class - core->classes].holdings, client);
        if (snapshot->clients)
            snapshot_copy_client(&snapshot->clients[snapshot->client_count++], admin, client, now);
    }
}

static void copy_parts(struct snapshot *snapshot, const struct admin *admin)
{
    const struct core *core = admin->core;
    int64_t now = clock_now();
    for (size_t i = 0; i < snapshot->model_count; i++)
        copy_model(&snapshot->models[i], admin, core->models.models[i], now);
    for (size_t i = 0; i < snapshot->class_count; i++)
        copy_class(&snapshot->classes[i], &core->classes[i]);
    if (snapshot->classes || snapshot->clients)
        copy_clients(snapshot, admin, now);
}

/* Those that have left count until they are destroyed, so this is at least the length of the list. */
static size_t count_clients(const struct core *core)
{
    size_t count = 0;
    for (size_t i = 0; i < core->class_count; i++)
        count += core->classes[i].connected;
    return count;
}

/* NULL for no items. */
static void *allocate(size_t count, size_t size, bool *is_short)
{
    void *items = count ? malloc(count * size) : NULL;
    *is_short |= count && !items;
    return items;
}

struct snapshot *snapshot_take(const struct admin *admin, unsigned parts, snapshot_renderer *render)
{
    const struct core *core = admin->core;
    struct snapshot *snapshot = malloc(sizeof *snapshot);
    if (!snapshot)
        return NULL;
    *snapshot = (struct snapshot){.render = render,
                                  .status = parts & SNAPSHOT_STATUS ? report_status(admin) : NULL,
                                  .model_count = parts & SNAPSHOT_MODELS ? core->models.count : 0,
                                  .class_count = parts & SNAPSHOT_CLASSES ? core->class_count : 0};
    bool is_short = false;
    snapshot->models = allocate(snapshot->model_count, sizeof *snapshot->models, &is_short);
    snapshot->classes = allocate(snapshot->class_count, sizeof *snapshot->classes, &is_short);
    snapshot->clients =
        allocate(parts & SNAPSHOT_CLIENTS ? count_clients(core) : 0, sizeof *snapshot->clients, &is_short);
    if (is_short) {
        snapshot_destroy(snapshot);
        return NULL;
    }
    copy_parts(snapshot, admin);
    return snapshot;
}

void snapshot_destroy(struct snapshot *snapshot)
{
    json_decref(snapshot->status);
    free(snapshot->models);
    free(snapshot->classes);
    free(snapshot->clients);
    free(snapshot);
}
