/* The reports that are made of a snapshot's counters, outside the lock. */
#include "broker/admin/fields.h"
#include "broker/admin/limits.h"
#include "broker/admin/reports.h"

static json_t *render_limits(unsigned limits)
{
    json_t *names = json_array();
    for (enum limit limit = 1; limit < LIMIT_END; limit <<= 1)
        if (limits & limit)
            field_append(&names, json_string(limit_name(limit)));
    return names;
}

/* Without the empty buckets at both ends. */
static json_t *render_latencies(const struct request_stats *stats)
{
    size_t first = 0, end = LATENCY_BUCKETS;
    while (end > 0 && stats->latencies[end - 1] == 0)
        end--;
    while (first < end && stats->latencies[first] == 0)
        first++;
    json_t *counts = json_array();
    for (size_t i = first; i < end; i++)
        field_append(&counts, NUMBER(stats->latencies[i]));
    const struct field fields[] = {{"first", NUMBER(first)}, {"counts", counts}};
    return OBJECT(fields);
}

static json_t *render_bounds(void)
{
    json_t *bounds = json_array();
    for (size_t i = 0; i + 1 < LATENCY_BUCKETS; i++)
        field_append(&bounds, NUMBER(request_stats_bound(i)));
    return bounds;
}

static json_t *with_stats(json_t *object, const struct request_stats *stats, unsigned limits)
{
    const struct field fields[] = {
        {"limits", render_limits(limits)},      {"succeeded", NUMBER(stats->succeeded)},
        {"failed", NUMBER(stats->failed)},      {"queued_ns", NUMBER(stats->queued)},
        {"copy_ns", NUMBER(stats->copying)},    {"run_ns", NUMBER(stats->running)},
        {"latencies", render_latencies(stats)},
    };
    return EXTEND(object, fields);
}

static json_t *with_holdings(json_t *object, const struct holdings *holdings)
{
    const struct field fields[] = {
        {"host_output_bytes", NUMBER(holdings->host_outputs)},
        {"device_output_bytes", NUMBER(holdings->device_outputs)},
        {"lent_bytes", NUMBER(holdings->lent)},
    };
    return EXTEND(object, fields);
}

static json_t *render_model(const struct model_counters *model)
{
    const struct field fields[] = {
        {"name", field_text(model->name)},
        {"ready", json_boolean(model->is_ready)},
        {"version", NUMBER(model->version)},
        {"weights_version", NUMBER(model->weights_version)},
        {"backend", field_text(model->backend)},
        {"device", field_text(model->is_on_device ? "cuda" : "cpu")},
        {"loaded", json_boolean(model->is_loaded)},
        {"loads", NUMBER(model->loads)},
        {"memory_bytes", NUMBER(model->memory)},
        {"device_bytes", NUMBER(model->device_bytes)},
        {"instances", NUMBER(model->instances)},
        {"busy_instances", NUMBER(model->busy_instances)},
        {"queued", NUMBER(model->queued)},
        {"running", NUMBER(model->running)},
        {"max_batch", NUMBER(model->max_batch)},
        {"batches", NUMBER(model->batches)},
        {"failed_batches", NUMBER(model->failed_batches)},
        {"batch_rows", NUMBER(model->rows)},
    };
    return with_stats(OBJECT(fields), &model->stats, model->limits);
}

static json_t *render_models(const struct snapshot *snapshot)
{
    json_t *list = json_array();
    for (size_t i = 0; i < snapshot->model_count; i++)
        field_append(&list, render_model(&snapshot->models[i]));
    return list;
}

static json_t *render_class(const struct class_counters *class)
{
    const struct field fields[] = {
        {"name", field_text(class->config->name)},        {"clients", NUMBER(class->clients)},
        {"most_clients", NUMBER(class->config->clients)}, {"turned_away", NUMBER(class->turned_away)},
        {"device_arenas", NUMBER(class->arenas)},         {"leased_arenas", NUMBER(class->leased)},
    };
    return with_stats(with_holdings(OBJECT(fields), &class->holdings), &class->stats, class->limits);
}

json_t *render_classes(const struct snapshot *snapshot)
{
    json_t *list = json_array();
    for (size_t i = 0; i < snapshot->class_count; i++)
        field_append(&list, render_class(&snapshot->classes[i]));
    return list;
}

json_t *render_client(const struct client_counters *client)
{
    const struct field fields[] = {
        {"id", NUMBER(client->id)},
        {"pid", NUMBER(client->credentials.pid)},
        {"uid", NUMBER(client->credentials.uid)},
        {"name", field_text(client->name)},
        {"class", field_text(client->class->name)},
        {"weight", NUMBER(client->class->weight)},
        {"priority", NUMBER(client->class->priority)},
        {"window", NUMBER(client->class->window)},
        {"in_flight", NUMBER(client->in_flight)},
        {"waits_for", field_text(client->awaited[0] ? client->awaited : NULL)},
        {"watched", json_boolean(client->is_polled)},
        {"pinned_bytes", NUMBER(client->pinned)},
        {"device_arena", client->arena < 0 ? json_null() : NUMBER(client->arena)},
    };
    return with_stats(with_holdings(OBJECT(fields), &client->holdings), &client->stats, client->limits);
}

json_t *render_clients(const struct snapshot *snapshot)
{
    json_t *list = json_array();
    for (size_t i = 0; i < snapshot->client_count; i++)
        field_append(&list, render_client(&snapshot->clients[i]));
    return list;
}

json_t *render_counters(const struct snapshot *snapshot)
{
    const struct field fields[] = {
        {"status", render_status(snapshot)},
        {"models", render_models(snapshot)},
        {"classes", render_classes(snapshot)},
        {"latency_bounds_ns", render_bounds()},
    };
    return OBJECT(fields);
}

json_t *render_activity(const struct snapshot *snapshot)
{
    const struct field fields[] = {{"clients", render_clients(snapshot)}};
    return EXTEND(render_counters(snapshot), fields);
}
