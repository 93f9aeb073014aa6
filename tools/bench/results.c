#include "tools/bench/results.h"

#include <math.h>
#include <stdlib.h>

#include "shared/util/tensor.h"
#include "shared/util/text.h"
#include "shared/util/util.h"
#include "tools/common/table.h"

json_t *results_create(const struct options *options, const struct target *target)
{
    json_t *results = json_object();
    json_object_set(results, "model", report_get(target->model, "path"));
    json_object_set(results, "backend", report_get(target->model, "backend"));
    json_object_set(results, "device", report_get(target->model, "device"));
    json_object_set(results, "gpu", report_get(target->endpoints[0].status, "device"));
    json_object_set_new(results, "memory", json_string(memory_name(options->memory)));
    json_object_set_new(results, "copy", json_boolean(options->copy));
    json_object_set_new(results, "rate", options->rate ? json_real(options->rate) : json_null());
    json_object_set_new(results, "seconds", json_real(options->seconds));
    json_object_set_new(results, "repeats", json_integer(options->repeats));
    json_object_set_new(results, "rows", json_array());
    json_object_set_new(results, "idle", json_array());
    return results;
}

static int compare_reals(const void *first, const void *second)
{
    double difference = *(const double *)first - *(const double *)second;
    return (difference > 0) - (difference < 0);
}

/* Sorts `values`. */
static json_t *spread_of(double *values, size_t count)
{
    qsort(values, count, sizeof *values, compare_reals);
    double median = (values[(count - 1) / 2] + values[count / 2]) / 2;
    return json_pack("{sf sf sf}", "median", median, "least", values[0], "most", values[count - 1]);
}

const char *results_lane(const struct setting *setting)
{
    if (setting->server)
        return setting->server->label;
    if (!setting->endpoint)
        return setting->copies ? "per-process" : "in-process";
    return report_text(setting->endpoint->status, "lane");
}

static json_t *row_of(const struct setting *setting)
{
    const char *options =
        setting->endpoint && setting->endpoint->options[0] ? setting->endpoint->options : NULL;
    if (setting->server)
        options = via_names[setting->server->via];
    char escaped[PATH_MAX];
    text_escape(escaped, sizeof escaped, options ? options : "");
    return json_pack("{ss ss? sI}", "lane", results_lane(setting), "options", options ? escaped : NULL,
                     "clients", (json_int_t)setting->clients);
}

static const char *comparison_of(const struct series *series)
{
    const struct setting *setting = &series->setting;
    size_t known = 0, count = setting->target->signature->output_count;
    bool rounded = false;
    for (size_t turn = 0; turn < setting->turn_count; turn++)
        for (size_t i = 0; i < count; i++)
            known += setting->reference->outputs[turn][i].known;
    for (int64_t i = 0; i < setting->options->repeats; i++)
        rounded |= series->timings[i].rounded;
    if (known == count * setting->turn_count)
        return rounded ? "close" : "equal";
    return !known ? "not compared" : rounded ? "close where compared" : "equal where compared";
}

/* Each gives one repeat's figure, or NAN if the series has none. */
typedef double figure_of(const struct series *series, size_t repeat);

static double p50_of(const struct series *series, size_t repeat)
{
    return series->timings[repeat].p50;
}

static double p99_of(const struct series *series, size_t repeat)
{
    return series->timings[repeat].p99;
}

static double overhead_of(const struct series *series, size_t repeat)
{
    return series->in_process ? p50_of(series, repeat) - p50_of(series->in_process, repeat) : NAN;
}

static double throughput_of(const struct series *series, size_t repeat)
{
    return series->timings[repeat].throughput;
}

static double gain_of(const struct series *series, size_t repeat)
{
    return series->copies ? throughput_of(series, repeat) / throughput_of(series->copies, repeat) : NAN;
}

static double flood_of(const struct series *series, size_t repeat)
{
    return series->setting.flooded ? series->timings[repeat].flood_throughput : NAN;
}

static double batch_size_of(const struct series *series, size_t repeat)
{
    return series->setting.endpoint ? series->timings[repeat].batch_size : NAN;
}

static double run_time_of(const struct series *series, size_t repeat)
{
    return series->setting.endpoint ? series->timings[repeat].run_time : NAN;
}

/* A flood's requests are not counted while the clients warm up. */
static double cpu_time_of(const struct series *series, size_t repeat)
{
    return series->setting.flooded ? NAN : series->timings[repeat].cpu_time;
}

static double memory_of(const struct series *series, size_t repeat)
{
    return series->timings[repeat].memory;
}

static void add_figure(json_t *row, const char *key, const struct series *series, figure_of *figure)
{
    double values[MAX_REPEATS] = {0};
    size_t count = series->setting.options->repeats;
    for (size_t repeat = 0; repeat < count; repeat++)
        values[repeat] = figure(series, repeat);
    json_object_set_new(row, key, isnan(values[0]) ? json_null() : spread_of(values, count));
}

void results_add_series(json_t *results, const struct series *series)
{
    const struct setting *setting = &series->setting;
    json_t *row = row_of(setting);
    json_object_set_new(row, "language", json_string(setting->in_python ? "Python" : "C"));
    json_object_set_new(row, "input_bytes", json_integer((json_int_t)setting_input_size(setting)));
    json_object_set_new(row, "idle_clients",
                        setting->idle_clients ? json_integer((json_int_t)setting->idle_clients)
                                              : json_null());
    add_figure(row, "p50_us", series, p50_of);
    add_figure(row, "p99_us", series, p99_of);
    add_figure(row, "overhead_us", series, overhead_of);
    add_figure(row, "requests_per_second", series, throughput_of);
    add_figure(row, "cpu_us", series, cpu_time_of);
    add_figure(row, "memory_bytes", series, memory_of);
    add_figure(row, "gain", series, gain_of);
    add_figure(row, "flood_requests_per_second", series, flood_of);
    add_figure(row, "batch_size", series, batch_size_of);
    add_figure(row, "run_us", series, run_time_of);
    json_object_set_new(row, "outputs",
                        setting->options->broker_only ? json_null() : json_string(comparison_of(series)));
    json_array_append_new(report_get(results, "rows"), row);
}

void results_add_footprint(json_t *results, const struct setting *setting, const struct footprint *footprint,
                           int64_t in_process_resident)
{
    json_t *row = row_of(setting);
    json_object_set_new(row, "cpu_percent", json_real(footprint->cpu_percent));
    json_object_set_new(row, "resident_bytes", json_integer(footprint->resident));
    json_object_set_new(row, "added_bytes",
                        in_process_resident ? json_integer(footprint->resident - in_process_resident)
                                            : json_null());
    json_array_append_new(report_get(results, "idle"), row);
}

/* Three digits at least. */
static void format_figure(struct cell *cell, json_t *value)
{
    double figure = json_number_value(value), size = fabs(figure);
    text_append(cell->text, sizeof cell->text, "%.*f", size < 10 ? 2 : size < 100 ? 1 : 0, figure);
}

static void format_range(struct cell *cell, json_t *spread)
{
    text_append(cell->text, sizeof cell->text, "(");
    format_figure(cell, report_get(spread, "least"));
    text_append(cell->text, sizeof cell->text, " to ");
    format_figure(cell, report_get(spread, "most"));
    text_append(cell->text, sizeof cell->text, ")");
}

static const struct column timing_columns[] = {
    {"INPUT", "input_bytes", format_size},
    {"FROM", "language", format_plain},
    {"LANE", "lane", format_plain},
    {"OPTIONS", "options", format_plain},
    {"CLIENTS", "clients", format_plain},
    {"IDLE", "idle_clients", format_plain},
    {"P50 us", "p50_us.median", format_figure},
    {"(RANGE)", "p50_us", format_range},
    {"P99 us", "p99_us.median", format_figure},
    {"OVERHEAD us", "overhead_us.median", format_figure},
    {"REQUESTS/s", "requests_per_second.median", format_figure},
    {"(RANGE)", "requests_per_second", format_range},
    {"CPU us", "cpu_us.median", format_figure},
    {"MEMORY", "memory_bytes.median", format_size},
    {"GAIN", "gain.median", format_figure},
    {"FLOOD/s", "flood_requests_per_second.median", format_figure},
    {"BATCH", "batch_size.median", format_figure},
    {"RUN us", "run_us.median", format_figure},
    {"OUTPUTS", "outputs", format_plain},
    {0},
};

static const struct column idle_columns[] = {
    {"IDLE BROKER", "lane", format_plain},
    {"OPTIONS", "options", format_plain},
    {"CLIENTS", "clients", format_plain},
    {"CPU %", "cpu_percent", format_figure},
    {"RESIDENT", "resident_bytes", format_size},
    {"BEYOND IN-PROCESS", "added_bytes", format_size},
    {0},
};

static void print_heading(json_t *results)
{
    printf("%s: %s on %s", report_text(results, "model"), report_text(results, "backend"),
           report_text(results, "device"));
    if (report_text(results, "gpu.name"))
        printf(" (the broker's GPU is %s)", report_text(results, "gpu.name"));
    printf("\nTensors in %s memory, %s. ", report_text(results, "memory"),
           json_is_true(report_get(results, "copy")) ? "copied" : "in place");
    double rate = json_number_value(report_get(results, "rate"));
    if (rate)
        printf("Each client sends %g requests a second. ", rate);
    else
        printf("Requests back to back. ");
    printf("Medians of %g x %g s.\n\n", json_number_value(report_get(results, "repeats")),
           json_number_value(report_get(results, "seconds")));
}

static bool has_values(const struct column *column, json_t *rows)
{
    for (size_t i = 0; i < json_array_size(rows); i++) {
        json_t *value = report_get(json_array_get(rows, i), column->path);
        if (value && !json_is_null(value))
            return true;
    }
    return false;
}

static void print_filled_columns(const struct column *columns, json_t *rows)
{
    struct column filled[COUNT_OF(timing_columns)] = {0};
    for (size_t count = 0; columns->title; columns++)
        if (has_values(columns, rows))
            filled[count++] = *columns;
    table_print(filled, rows);
}

void results_print(json_t *results)
{
    print_heading(results);
    print_filled_columns(timing_columns, report_get(results, "rows"));
    if (json_array_size(report_get(results, "idle"))) {
        putchar('\n');
        print_filled_columns(idle_columns, report_get(results, "idle"));
    }
}
