#include "tools/gateway/stats.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "shared/util/clock.h"
#include "tools/common/metrics.h"
#include "tools/common/report.h"
#include "tools/gateway/dispatch.h"
#include "tools/gateway/peers.h"
#include "tools/gateway/settings.h"
#include "tools/gateway/statuses.h"

enum { TIMEOUT_MS = 3000 };

/* One report at a time, so that remote callers cannot starve the broker's administrators. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* Returns the time that is left. */
static int lock_reports(void)
{
    int64_t deadline = clock_deadline(TIMEOUT_MS);
    pthread_mutex_lock(&lock);
    int left = clock_ms_until(deadline);
    return MAX(left, 1);
}

/* A name that ends in _total is a counter's. */
static void write_series(struct bytes *out, const char *name, const char *help, uint64_t value)
{
    char text[512];
    snprintf(text, sizeof text, "# HELP %s %s\n# TYPE %s %s\n%s %" PRIu64 "\n", name, help, name,
             strstr(name, "_total") ? "counter" : "gauge", name, value);
    bytes_add_text(out, text);
}

void stats_write_own_metrics(struct answer *answer)
{
    answer->type = METRICS_CONTENT_TYPE;
    statuses_write_metrics(&answer->body);
    write_series(&answer->body, "infermux_gateway_connections", "Open HTTP connections.", peers_count());
    write_series(&answer->body, "infermux_gateway_requests_in_flight", "Requests that the broker has.",
                 dispatch_in_flight());
    write_series(&answer->body, "infermux_gateway_requests_waiting",
                 "Requests that wait for room in the window or an arena.", inferences_waiting());
    write_series(&answer->body, "infermux_gateway_reruns_total",
                 "Times that a request was run again, after it failed for lack of memory.",
                 dispatch_reruns());
}

imux_status stats_add_brokers_metrics(struct bytes *out, imux_error *error)
{
    char *text;
    imux_error failure;
    bool is_fetched = metrics_fetch(settings.socket, lock_reports(), &text, &failure) == IMUX_OK;
    pthread_mutex_unlock(&lock);
    write_series(out, "infermux_gateway_has_broker_metrics", "1 if the broker's series follow.", is_fetched);
    if (is_fetched) {
        bytes_add_text(out, text);
        free(text);
    } else {
        bytes_add_text(out, "# The broker's are missing: ");
        bytes_add_text(out, failure.message);
        bytes_add_text(out, "\n");
    }
    return bytes_check(out, error);
}

static imux_status fetch_counters(json_t **counters, imux_error *error)
{
    imux_status status = report_fetch(settings.socket, "counters", lock_reports(), counters, error);
    pthread_mutex_unlock(&lock);
    return status;
}

bool stats_are_offered(void)
{
    json_t *counters;
    if (fetch_counters(&counters, &(imux_error){IMUX_OK}) != IMUX_OK)
        return false;
    json_decref(counters);
    return true;
}

static json_t *duration(json_int_t count, json_int_t time)
{
    return json_pack("{sI sI}", "count", count, "ns", time);
}

/* The broker does not tell copying in from copying out. perf_analyzer needs every entry, even the cache's. */
static json_t *durations(json_t *model)
{
    int64_t count = report_integer(model, "succeeded"), queued = report_integer(model, "queued_ns");
    int64_t copying = report_integer(model, "copy_ns"), running = report_integer(model, "run_ns");
    return json_pack("{so so so so so so so so}", "success", duration(count, queued + copying + running),
                     "fail", duration(report_integer(model, "failed"), 0), "queue", duration(count, queued),
                     "compute_input", duration(count, copying), "compute_infer", duration(count, running),
                     "compute_output", duration(count, 0), "cache_hit", duration(0, 0), "cache_miss",
                     duration(0, 0));
}

static json_t *statistics_of(json_t *model)
{
    return json_pack("{sO so sO sO so}", "name", report_get(model, "name"), "version",
                     json_sprintf("%" PRId64, report_integer(model, "version")), "inference_count",
                     report_get(model, "batch_rows"), "execution_count", report_get(model, "batches"),
                     "inference_stats", durations(model));
}

static imux_status list_statistics(json_t *models, const struct route *route, json_t **statistics,
                                   imux_error *error)
{
    json_t *named = report_find(models, route->model);
    if (route->model[0] && !named)
        return error_set(error, IMUX_NOT_FOUND, "there is no model '%s'", route->model);
    TRY(route_check_version(route, (uint64_t)report_integer(named, "version"), error));
    json_t *list = json_array();
    report_for_each(model, models)
        if (!named || model == named)
            json_array_append_new(list, statistics_of(model));
    *statistics = json_pack("{so}", "model_stats", list);
    return IMUX_OK;
}

imux_status stats_fetch_statistics(const struct route *route, json_t **statistics, imux_error *error)
{
    json_t *counters;
    TRY(fetch_counters(&counters, error));
    imux_status status = list_statistics(report_get(counters, "models"), route, statistics, error);
    json_decref(counters);
    return status;
}
