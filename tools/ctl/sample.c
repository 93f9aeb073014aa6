#include "tools/ctl/sample.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "shared/util/clock.h"
#include "tools/common/report.h"

const char *const order_names[] = {"limit", "rate", "p99", "queue", "memory", "name", NULL};

struct interval {
    double seconds;
    json_t *bounds; /* of the latency buckets */
};

/* One model, class or client at both ends. `before` is NULL for a newcomer. */
struct pair {
    json_t *before, *after;
};

static double growth(struct pair pair, const char *key)
{
    return (double)(report_integer(pair.after, key) - report_integer(pair.before, key));
}

static json_t *ratio(double amount, double whole)
{
    return whole > 0 ? json_real(amount / whole) : json_null();
}

static int64_t bucket_count(json_t *latencies, int64_t bucket)
{
    return json_integer_value(json_array_get(json_object_get(latencies, "counts"),
                                             (size_t)(bucket - report_integer(latencies, "first"))));
}

/* In microseconds. It takes a bucket's requests to be evenly spread, and the last one's to be at its start.
 */
static json_t *percentile(const struct interval *interval, struct pair pair, double fraction)
{
    json_t *before = report_get(pair.before, "latencies"), *after = report_get(pair.after, "latencies");
    double wanted = fraction * growth(pair, "succeeded");
    int64_t first = report_integer(after, "first"),
            end = first + (int64_t)json_array_size(report_get(after, "counts"));
    for (int64_t bucket = first; wanted > 0 && bucket < end; bucket++) {
        double count = (double)(bucket_count(after, bucket) - bucket_count(before, bucket));
        double low = json_number_value(json_array_get(interval->bounds, (size_t)bucket - 1));
        double high = json_number_value(json_array_get(interval->bounds, (size_t)bucket));
        if (wanted <= count)
            return json_real((low + (high > low ? (high - low) * wanted / count : 0)) / MICROSECOND);
        wanted -= count;
    }
    return json_null();
}

static void replace_tally(json_t *row, const struct interval *interval, struct pair pair)
{
    static const char *const times[][2] = {
        {"queued_ns", "mean_queued_us"}, {"copy_ns", "mean_copy_us"}, {"run_ns", "mean_run_us"}};
    double succeeded = growth(pair, "succeeded");
    json_object_set_new(row, "requests_per_second", ratio(succeeded, interval->seconds));
    json_object_set_new(row, "failures_per_second", ratio(growth(pair, "failed"), interval->seconds));
    json_object_set_new(row, "p50_us", percentile(interval, pair, 0.5));
    json_object_set_new(row, "p99_us", percentile(interval, pair, 0.99));
    json_object_del(row, "latencies");
    for (size_t i = 0; i < sizeof times / sizeof *times; i++) {
        json_object_set_new(row, times[i][1], ratio(growth(pair, times[i][0]) / MICROSECOND, succeeded));
        json_object_del(row, times[i][0]);
    }
}

static json_t *make_row(const struct interval *interval, struct pair pair)
{
    /* A model that was unloaded and loaded again counts from zero. */
    if (growth(pair, "succeeded") < 0 || growth(pair, "failed") < 0)
        pair.before = NULL;
    json_t *row = json_copy(pair.after);
    replace_tally(row, interval, pair);
    if (report_get(row, "batches"))
        json_object_set_new(row, "batch_fill", ratio(growth(pair, "batch_rows"), growth(pair, "batches")));
    return row;
}

struct key {
    char text[24];
};

static const char *key_of(json_t *item, struct key *key)
{
    snprintf(key->text, sizeof key->text, "%" PRId64, report_integer(item, "id"));
    return report_get(item, "id") ? key->text : report_text(item, "name");
}

static json_t *make_rows(const struct interval *interval, struct pair reports, const char *section)
{
    json_auto_t *earlier = json_object();
    json_t *rows = json_array();
    struct key key;
    report_for_each(item, report_get(reports.before, section))
        json_object_set(earlier, key_of(item, &key), item);
    report_for_each(item, report_get(reports.after, section))
        json_array_append_new(
            rows, make_row(interval, (struct pair){json_object_get(earlier, key_of(item, &key)), item}));
    return rows;
}

static double seconds_between(struct pair reports)
{
    return report_real(reports.after, "status.uptime_seconds") -
           report_real(reports.before, "status.uptime_seconds");
}

bool sample_is_continuous(json_t *before, json_t *after)
{
    struct pair reports = {before, after};
    return before && growth(reports, "status.pid") == 0 && growth(reports, "status.restarts") == 0 &&
           seconds_between(reports) > 0;
}

json_t *sample_take(json_t *before, json_t *after)
{
    struct pair reports = {before, after};
    struct interval interval = {seconds_between(reports), report_get(after, "latency_bounds_ns")};
    return json_pack(
        "{sf so so sO so so so}", "seconds", interval.seconds, "requests_per_second",
        ratio(growth(reports, "status.requests.succeeded"), interval.seconds), "failures_per_second",
        ratio(growth(reports, "status.requests.failed"), interval.seconds), "status",
        report_get(after, "status"), "models", make_rows(&interval, reports, "models"), "classes",
        make_rows(&interval, reports, "classes"), "clients", make_rows(&interval, reports, "clients"));
}

struct ranked {
    bool is_held;
    double weight;
    size_t place;
    json_t *row;
};

static int compare(const void *first, const void *second, void *order)
{
    const struct ranked *a = first, *b = second;
    int difference = b->is_held - a->is_held;
    if (*(enum order *)order == ORDER_NAME)
        difference = strverscmp(report_text(a->row, "name"), report_text(b->row, "name"));
    else if (!difference)
        difference = (a->weight < b->weight) - (a->weight > b->weight);
    return difference ? difference : (a->place > b->place) - (a->place < b->place);
}

/* Takes a reference to the row. */
static struct ranked rank(json_t *row, size_t place, enum order order)
{
    static const char *const keys[ORDER_END][4] = {
        [ORDER_LIMIT] = {"requests_per_second", "failures_per_second"},
        [ORDER_RATE] = {"requests_per_second", "failures_per_second"},
        [ORDER_P99] = {"p99_us"},
        [ORDER_QUEUE] = {"queued", "in_flight"},
        [ORDER_MEMORY] = {"host_output_bytes", "device_output_bytes", "device_bytes"},
    };
    bool is_held = order == ORDER_LIMIT && json_array_size(report_get(row, "limits")) > 0;
    struct ranked ranked = {is_held, 0, place, json_incref(row)};
    for (const char *const *key = keys[order]; *key; key++)
        ranked.weight += report_real(row, *key);
    return ranked;
}

static void sort_rows(json_t *rows, enum order order)
{
    size_t count = json_array_size(rows);
    struct ranked *ranks = calloc(count + 1, sizeof *ranks);
    if (!ranks)
        return;
    for (size_t i = 0; i < count; i++)
        ranks[i] = rank(json_array_get(rows, i), i, order);
    qsort_r(ranks, count, sizeof *ranks, compare, &order);
    for (size_t i = 0; i < count; i++)
        json_array_set_new(rows, i, ranks[i].row);
    free(ranks);
}

void sample_sort(json_t *sample, enum order order)
{
    sort_rows(report_get(sample, "models"), order);
    sort_rows(report_get(sample, "clients"), order);
}
