#include "tools/common/metrics.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "shared/util/clock.h"
#include "shared/util/error.h"
#include "tools/common/report.h"

/* The broker has four buckets for each doubling, and a dashboard is served by one. */
enum { BUCKETS_MERGED = 4 };

/* An array of them ends with an empty one. A name that ends in _total is a counter's. */
struct metric {
    const char *name;
    const char *path; /* a value in nanoseconds, whose key ends in _ns, is given in seconds */
    const char *help;
};

static const struct metric broker_metrics[] = {
    {"uptime_seconds", "uptime_seconds", "Time since the broker last started."},
    {"restarts_total", "restarts", "Restarts by the supervisor."},
    {"resident_memory_bytes", "resident_bytes",
     "The broker's resident memory, with the shared pages that it has touched."},
    {"memory_budget_bytes", "memory_budget_bytes", "The most host memory that the broker may use."},
    {"memory_used_bytes", "memory_used_bytes", "How much of the memory budget is in use."},
    {"workers", "workers", "Threads that run models."},
    {"busy_workers", "busy_workers", "Threads that are running a model."},
    {"requests_in_flight", "requests.in_flight", "Requests that have been admitted and have not ended."},
    {"ring_requests_total", "requests.by_ring", "Requests admitted from clients' rings."},
    {"nng_requests_total", "requests.by_nng", "Requests admitted from the nng socket."},
    {0},
};

static const struct metric model_metrics[] = {
    {"ready", "ready", "Whether the model takes requests."},
    {"version", "version", "The version being served: 1, and one more for each reload."},
    {"weights_version", "weights_version", "Updates of the model's weights."},
    {"queued_requests", "queued", "Requests that wait for their turn."},
    {"running_requests", "running", "Requests that are running."},
    {"instances", "instances", "Runs that can go on at once."},
    {"busy_instances", "busy_instances", "Runs that are going on."},
    {"max_batch_rows", "max_batch", "The most rows that requests are merged into."},
    {"batches_total", "batches", "Runs, of one request or several."},
    {"failed_batches_total", "failed_batches", "Batches that failed, whose requests then ran one by one."},
    {"batch_rows_total", "batch_rows", "Rows of all runs. A request that cannot share a run counts as one."},
    {"loaded", "loaded", "Whether the model is in memory."},
    {"loads_total", "loads", "Loads on demand."},
    {"memory_bytes", "memory_bytes",
     "Host memory that the model took as it was loaded, weights included. 0 while it is unloaded."},
    {"device_memory_bytes", "device_bytes", "GPU memory declared for the model."},
    {0},
};

static const struct metric class_metrics[] = {
    {"clients", "clients", "Connected clients."},
    {"max_clients", "most_clients", "The most clients that may be connected."},
    {"refused_connections_total", "turned_away", "Attempts to connect while the class was full."},
    {"device_arenas", "device_arenas", "Declared device arenas."},
    {"leased_device_arenas", "leased_arenas", "Device arenas that clients hold."},
    {"host_memory_bytes", "host_output_bytes", "Host memory of the outputs that clients hold."},
    {"device_memory_bytes", "device_output_bytes", "GPU memory of the outputs that clients hold."},
    {"lent_memory_bytes", "lent_bytes", "Memory that clients have lent."},
    {0},
};

static const struct metric tally_metrics[] = {
    {"requests_succeeded_total", "succeeded", "Requests that succeeded."},
    {"requests_failed_total", "failed", "Requests that failed, were cancelled or were replaced."},
    {"queue_seconds_total", "queued_ns", "Time that successful requests waited."},
    {"copy_seconds_total", "copy_ns", "Time that successful requests spent copying."},
    {"run_seconds_total", "run_ns", "Time that successful requests spent running."},
    {0},
};

/* The broker, its models or its classes. */
struct group {
    FILE *out;
    const char *prefix;
    const char *label; /* NULL for the broker */
    json_t *members;
};

static void write_heading(const struct group *group, const char *name, const char *type, const char *help)
{
    fprintf(group->out, "# HELP %s%s %s\n# TYPE %s%s %s\n", group->prefix, name, help, group->prefix, name,
            type);
}

/* Reports have no control characters. */
static void write_label(FILE *out, const char *before, const char *label, const char *value)
{
    fprintf(out, "%s%s=\"", before, label);
    for (; value && *value; value++) {
        if (*value == '"' || *value == '\\')
            putc('\\', out);
        putc(*value, out);
    }
    putc('"', out);
}

/* Leaves the braces open. */
static void begin_series(const struct group *group, const char *name, json_t *member)
{
    fprintf(group->out, "%s%s", group->prefix, name);
    if (group->label)
        write_label(group->out, "{", group->label, report_text(member, "name"));
}

static void write_value(const struct group *group, const char *name, json_t *member, json_t *value,
                        bool is_time)
{
    begin_series(group, name, member);
    fputs(group->label ? "} " : " ", group->out);
    int64_t whole = json_integer_value(value) + json_is_true(value);
    if (json_is_real(value))
        fprintf(group->out, "%.3f\n", json_real_value(value));
    else if (is_time)
        fprintf(group->out, "%" PRId64 ".%09" PRId64 "\n", whole / SECOND, whole % SECOND);
    else
        fprintf(group->out, "%" PRId64 "\n", whole);
}

static void write_metrics(const struct group *group, const struct metric *metrics)
{
    for (const struct metric *metric = metrics; metric->name; metric++) {
        write_heading(group, metric->name, strstr(metric->name, "_total") ? "counter" : "gauge",
                      metric->help);
        report_for_each(member, group->members)
            write_value(group, metric->name, member, report_get(member, metric->path),
                        strstr(metric->path, "_ns"));
    }
}

static void write_buckets(const struct group *group, json_t *member, json_t *bounds)
{
    json_t *counts = report_get(member, "latencies.counts");
    size_t first = (size_t)report_integer(member, "latencies.first");
    int64_t below = 0;
    for (size_t i = 0; i < json_array_size(bounds); i++) {
        below += i < first ? 0 : json_integer_value(json_array_get(counts, i - first));
        if (i % BUCKETS_MERGED != 0)
            continue;
        begin_series(group, "request_duration_seconds_bucket", member);
        fprintf(group->out, ",le=\"%.12g\"} %" PRId64 "\n",
                json_number_value(json_array_get(bounds, i)) / SECOND, below);
    }
    begin_series(group, "request_duration_seconds_bucket", member);
    fprintf(group->out, ",le=\"+Inf\"} %" PRId64 "\n", report_integer(member, "succeeded"));
}

static void write_tallies(const struct group *group, json_t *bounds)
{
    write_metrics(group, tally_metrics);
    write_heading(group, "request_duration_seconds", "histogram",
                  "Successful requests, from admission to completion.");
    report_for_each(member, group->members) {
        json_auto_t *sum = json_integer(report_integer(member, "queued_ns") +
                                        report_integer(member, "copy_ns") + report_integer(member, "run_ns"));
        write_buckets(group, member, bounds);
        write_value(group, "request_duration_seconds_sum", member, sum, true);
        write_value(group, "request_duration_seconds_count", member, report_get(member, "succeeded"), false);
    }
}

static void write_broker(FILE *out, json_t *status)
{
    json_auto_t *alone = json_pack("[O]", status);
    struct group broker = {out, "infermux_", NULL, alone};
    write_heading(&broker, "ready", "gauge", "Whether the broker is Operational.");
    write_value(&broker, "ready", status, json_boolean(report_is_operational(status)), false);
    write_heading(&broker, "build_info", "gauge",
                  "The versions of the broker and of ONNX Runtime, once that is loaded.");
    write_label(out, "infermux_build_info{", "version", report_text(status, "version"));
    write_label(out, ",", "onnxruntime", report_text(status, "onnxruntime"));
    fputs("} 1\n", out);
    write_metrics(&broker, broker_metrics);
}

static void write_model_info(const struct group *models)
{
    write_heading(models, "info", "gauge", "The model's back end, and where it runs.");
    report_for_each(model, models->members) {
        begin_series(models, "info", model);
        write_label(models->out, ",", "backend", report_text(model, "backend"));
        write_label(models->out, ",", "device", report_text(model, "device"));
        fputs("} 1\n", models->out);
    }
}

void metrics_write(FILE *out, json_t *counters)
{
    struct group models = {out, "infermux_model_", "model", report_get(counters, "models")};
    struct group classes = {out, "infermux_class_", "class", report_get(counters, "classes")};
    json_t *bounds = report_get(counters, "latency_bounds_ns");
    write_broker(out, report_get(counters, "status"));
    write_model_info(&models);
    write_metrics(&models, model_metrics);
    write_tallies(&models, bounds);
    write_metrics(&classes, class_metrics);
    write_tallies(&classes, bounds);
}

imux_status metrics_fetch(const char *socket, int timeout_ms, char **text, imux_error *error)
{
    json_auto_t *counters = NULL;
    size_t size;
    TRY(report_fetch(socket, "counters", timeout_ms, &counters, error));
    FILE *out = open_memstream(text, &size);
    if (!out)
        return error_from_errno(error, "cannot write the metrics");
    metrics_write(out, counters);
    bool has_failed = ferror(out);
    if (fclose(out) == 0 && !has_failed && *text)
        return IMUX_OK;
    free(*text);
    return error_set(error, IMUX_OUT_OF_MEMORY, "no memory for the metrics");
}
