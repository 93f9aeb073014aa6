#include "tools/ctl/top_tables.h"

#include <string.h>

#include "shared/util/util.h"
#include "tools/common/report.h"
#include "tools/ctl/formats.h"

enum { MOST_COLUMNS = 20, LEAST_NAME_WIDTH = 10, WIDE = 130 };

/* Columns of a lower rank are kept longer as the terminal narrows. */
struct ranked_column {
    int rank;
    struct column column;
};

/* Formats take no context. */
static int name_width;
static bool is_wide;

static void format_name(struct cell *cell, json_t *name)
{
    const char *text = json_string_value(name);
    if (text[table_fitting_length(text, name_width)])
        APPEND(cell, "%.*s~", (int)table_fitting_length(text, name_width - 1), text);
    else
        APPEND(cell, "%s", text);
}

/* A narrow terminal gets only the most telling limit. */
static void format_limits(struct cell *cell, json_t *row)
{
    json_t *limits = report_get(row, "limits");
    if (json_array_size(limits) > 1 && !is_wide)
        APPEND(cell, "%s+", json_string_value(json_array_get(limits, 0)));
    else
        format_list(cell, limits);
    if (report_text(row, "waits_for") && is_wide) {
        APPEND(cell, " (");
        format_name(cell, report_get(row, "waits_for"));
        APPEND(cell, ")");
    }
}

static void format_instances(struct cell *cell, json_t *model)
{
    fill_in(cell, "{busy_instances}/{instances}", model);
}

static void format_fill(struct cell *cell, json_t *model)
{
    bool is_batched = report_integer(model, "max_batch") > 1 && report_real(model, "batch_fill") > 0;
    fill_in(cell, is_batched ? "{batch_fill}/{max_batch}" : "-", model);
}

static void format_window(struct cell *cell, json_t *client)
{
    fill_in(cell, "{in_flight}/{window}", client);
}

/* Times have padded titles, so that the columns keep still. */
static const struct ranked_column model_columns[] = {
    {0, {"MODEL", "name", format_name}},
    {10, {"VER", "version", format_plain}},
    {12, {"DEVICE", "device", format_plain}},
    {1, {"REQ/s", "requests_per_second", format_rate}},
    {8, {"FAIL/s", "failures_per_second", format_rate}},
    {5, {"    P50", "p50_us", format_time}},
    {3, {"    P99", "p99_us", format_time}},
    {13, {"   WAIT", "mean_queued_us", format_time}},
    {15, {"   COPY", "mean_copy_us", format_time}},
    {14, {"    RUN", "mean_run_us", format_time}},
    {6, {"FILL", "", format_fill}},
    {4, {"QUEUE", "queued", format_plain}},
    {9, {"BUSY", "", format_instances}},
    {16, {"MEMORY", "memory_bytes", format_size}},
    {11, {"GPU MEM", "device_bytes", format_size}},
    {2, {"HELD BY", "", format_limits}},
};

static const struct ranked_column client_columns[] = {
    {9, {"ID", "id", format_plain}},
    {1, {"PID", "pid", format_plain}},
    {0, {"CLIENT", "name", format_name}},
    {7, {"PROCESS", "process", format_name}},
    {11, {"CLASS", "class", format_name}},
    {2, {"REQ/s", "requests_per_second", format_rate}},
    {10, {"FAIL/s", "failures_per_second", format_rate}},
    {6, {"    P50", "p50_us", format_time}},
    {4, {"    P99", "p99_us", format_time}},
    {13, {"   WAIT", "mean_queued_us", format_time}},
    {5, {"WINDOW", "", format_window}},
    {8, {"MEMORY", "host_output_bytes", format_size}},
    {12, {"GPU MEM", "device_output_bytes", format_size}},
    {3, {"HELD BY", "", format_limits}},
};

static void write_fitted(FILE *out, const struct ranked_column *all, size_t count, json_t *rows, int width)
{
    bool is_kept[MOST_COLUMNS] = {false};
    struct column kept[MOST_COLUMNS + 1] = {0};
    int room = width;
    is_wide = width >= WIDE;
    name_width = MAX(width / 6, LEAST_NAME_WIDTH);
    for (int rank = 0; rank < MOST_COLUMNS && room > 0; rank++)
        for (size_t i = 0; i < count; i++)
            if (all[i].rank == rank)
                is_kept[i] =
                    (room -= table_column_width(&all[i].column, rows) + (rank ? TABLE_GAP : 0)) >= 0 || !rank;
    for (size_t i = 0, next = 0; i < count; i++)
        if (is_kept[i])
            kept[next++] = all[i].column;
    table_write(out, kept, rows);
}

void top_write_models(FILE *out, json_t *rows, int width)
{
    write_fitted(out, model_columns, COUNT_OF(model_columns), rows, width);
}

void top_write_clients(FILE *out, json_t *rows, int width)
{
    write_fitted(out, client_columns, COUNT_OF(client_columns), rows, width);
}

static void format_broker(struct cell *cell, json_t *status)
{
    fill_in(cell, "{state}, pid {pid}, up ", status);
    format_duration(cell, report_get(status, "uptime_seconds"));
    APPEND(cell, ", ");
    format_size(cell, report_get(status, "resident_bytes"));
    fill_in(cell, " resident, {busy_workers}/{workers} workers busy", status);
    fill_in(cell, report_integer(status, "restarts") ? "\nRestarts: {restarts}, last: {last_crash}\n" : "\n",
            status);
}

static void format_totals(struct cell *cell, json_t *sample)
{
    format_rate(cell, report_get(sample, "requests_per_second"));
    APPEND(cell, " requests/s, ");
    format_rate(cell, report_get(sample, "failures_per_second"));
    fill_in(cell,
            " failures/s, {status.requests.in_flight} in flight. Models: {status.models}, clients: "
            "{status.clients}\n",
            sample);
}

static void format_class_limits(struct cell *cell, json_t *class)
{
    report_for_each(limit, report_get(class, "limits"))
        fill_in(
            cell,
            strcmp(json_string_value(limit), "clients") == 0
                ? "Class full: {name} has {clients}/{most_clients} clients; {turned_away} attempts refused\n"
                : "Class full: {name} has leased {leased_arenas}/{device_arenas} device arenas\n",
            class);
}

void top_write_summary(FILE *out, json_t *sample)
{
    struct cell cell = {""};
    format_broker(&cell, report_get(sample, "status"));
    format_totals(&cell, sample);
    fputs(cell.text, out);
    report_for_each(class, report_get(sample, "classes")) {
        cell.text[0] = '\0';
        format_class_limits(&cell, class);
        fputs(cell.text, out);
    }
}
