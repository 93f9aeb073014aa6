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

static void copy_version(struct model_figures *figures, const struct version_queue *queue)
{
    const struct loaded_model *model = queue->model;
    copy_name(figures->backend, model->backend->name);
    figures->is_on_device = model->signature.memory == IMUX_DEVICE;
    figures->instances = figures->busy_instances = model->instance_count;
    list_for_each(struct instance, instance, &queue->idle_instances, idle_link)
        figures->busy_instances--;
    figures->max_batch = model->batching.max_rows;
    figures->version = queue->version;
    figures->weights_version = model->weights ? weights_version(model) : 0;
    figures->queued = queue->queued;
    figures->running = queue->running;
    manager_visit(model->manager, add_device_bytes, &figures->device_bytes);
}

static void copy_model(struct model_figures *figures, const struct engine *engine,
                       const struct service *service, int64_t now)
{
    *figures = (struct model_figures){.is_ready = service_check(service, now, NULL) == IMUX_OK,
                                      .limits = limits_of_model(engine, service, now),
                                      .batches = service->batches,
                                      .rows = service->rows,
                                      .stats = service->stats};
    copy_name(figures->name, service->name);
    if (service->queue)
        copy_version(figures, service->queue);
}

static void add_holdings(struct holdings *holdings, struct client *client)
{
    holdings->host_outputs += outputs_bytes_in_use(&client->outputs, IMUX_HOST);
    holdings->device_outputs += client->lease ? outputs_bytes_in_use(&client->outputs, IMUX_DEVICE) : 0;
    holdings->lent += client->lent_bytes;
}

static void copy_class(struct class_figures *figures, const struct client_class *class)
{
    *figures = (struct class_figures){.config = class->config,
                                      .limits = limits_of_class(class),
                                      .clients = class->connected,
                                      .arenas = class->arena_count,
                                      .leased = class->leased,
                                      .turned_away = class->turned_away,
                                      .stats = class->stats};
}

void snapshot_copy_client(struct client_figures *figures, const struct engine *engine, struct client *client,
                          int64_t now)
{
    const struct service *awaited;
    figures->limits = limits_of_client(engine, client, now, &awaited);
    copy_name(figures->name, client->name);
    copy_name(figures->awaited, awaited ? awaited->name : "");
    figures->class = client->class->config;
    figures->id = client->id;
    figures->credentials = client->credentials;
    figures->in_flight = sequencer_in_flight(&client->sequencer);
    figures->is_watched = client->watch;
    figures->arena = client->lease ? client->lease - client->class->arenas : -1;
    figures->pinned = client->pins.parts[0].pinned + client->pins.parts[1].pinned;
    figures->holdings = (struct holdings){0};
    add_holdings(&figures->holdings, client);
    figures->stats = client->stats;
}

static void copy_clients(struct snapshot *snapshot, const struct engine *engine, int64_t now)
{
    const struct core *core = &engine->core;
    list_for_each(struct client, client, &core->clients, link) {
        if (snapshot->classes)
            add_holdings(&snapshot->classes[client->class - core->classes].holdings, client);
        if (snapshot->clients)
            snapshot_copy_client(&snapshot->clients[snapshot->client_count++], engine, client, now);
    }
}

static void copy_parts(struct snapshot *snapshot, const struct engine *engine)
{
    const struct core *core = &engine->core;
    int64_t now = clock_now();
    for (size_t i = 0; i < snapshot->model_count; i++)
        copy_model(&snapshot->models[i], engine, core->scheduler.services[i], now);
    for (size_t i = 0; i < snapshot->class_count; i++)
        copy_class(&snapshot->classes[i], &core->classes[i]);
    if (snapshot->classes || snapshot->clients)
        copy_clients(snapshot, engine, now);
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
                                  .model_count = parts & SNAPSHOT_MODELS ? core->scheduler.service_count : 0,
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
    copy_parts(snapshot, admin->engine);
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
