#include "tools/ctl/views.h"

#include "tools/common/report.h"
#include "tools/ctl/formats.h"

static void format_microseconds(struct cell *cell, json_t *value)
{
    format_plain(cell, value);
    APPEND(cell, " us");
}

static void format_gpu(struct cell *cell, json_t *device)
{
    fill_in(cell, "cuda:{ordinal}, {name}, {uuid}, exported by {export}", device);
}

static void format_requests(struct cell *cell, json_t *requests)
{
    fill_in(cell, "{in_flight} in flight, {succeeded} succeeded, {failed} failed", requests);
}

static void format_lanes(struct cell *cell, json_t *requests)
{
    fill_in(cell, "{by_ring} by ring, {by_nng} by nng", requests);
}

static void format_budget(struct cell *cell, json_t *status)
{
    format_size(cell, report_get(status, "memory_used_bytes"));
    APPEND(cell, " of ");
    format_size(cell, report_get(status, "memory_budget_bytes"));
}

void view_status(json_t *report)
{
    static const struct column fields[] = {
        {"State", "state", format_plain},
        {"Version", "version", format_plain},
        {"PID", "pid", format_plain},
        {"Supervisor", "supervisor_pid", format_plain},
        {"Restarts", "restarts", format_plain},
        {"Last crash", "last_crash", format_plain},
        {"Uptime", "uptime_seconds", format_duration},
        {"Socket", "socket", format_plain},
        {"Lane", "lane", format_plain},
        {"Spin", "spin_us", format_microseconds},
        {"Workers", "workers", format_plain},
        {"ONNX Runtime", "onnxruntime", format_plain},
        {"GPU", "device", format_gpu},
        {"Memory", "resident_bytes", format_size},
        {"Budget", "", format_budget},
        {"Models", "models", format_plain},
        {"Clients", "clients", format_plain},
        {"Requests", "requests", format_requests},
        {"Admitted", "requests", format_lanes},
        {0},
    };
    table_print_record(fields, report);
}

static void format_shape(struct cell *cell, json_t *tensor)
{
    json_t *shape = report_get(tensor, "shape");
    APPEND(cell, json_is_array(shape) ? "[" : "[...");
    for (size_t i = 0; i < json_array_size(shape); i++) {
        json_t *length = json_array_get(shape, i);
        APPEND(cell, "%s%s", i ? ", " : "", json_is_null(length) ? "?" : "");
        format_plain(cell, length);
    }
    APPEND(cell, "]%s", json_is_true(report_get(tensor, "optional")) ? ", optional" : "");
}

/* Adds a row for each run of equal items in `parent`'s array at `key`. */
static void add_item_rows(json_t *rows, json_t *parent, const char *key, const char *kind)
{
    json_t *items = report_get(parent, key);
    for (size_t first = 0, end = 0; first < json_array_size(items); first = end) {
        json_t *item = json_array_get(items, first);
        while (json_equal(item, json_array_get(items, end)))
            end++;
        json_array_append_new(rows, json_pack("{sO sI sO ss}", "item", item, "count",
                                              (json_int_t)(end - first), "parent", parent, "kind", kind));
    }
}

/* Takes `rows`. */
static void print_details(const struct column *columns, json_t *rows)
{
    if (json_array_size(rows)) {
        putchar('\n');
        table_print(columns, rows);
    }
    json_decref(rows);
}

static void format_batch_limit(struct cell *cell, json_t *model)
{
    json_t *bytes = report_get(model, "max_batch_bytes");
    if (json_is_false(report_get(model, "loaded")) &&
        !json_integer_value(report_get(model, "memory_bytes"))) {
        fill_in(cell, "-", model); /* Only a load tells. */
        return;
    }
    fill_in(cell, json_integer_value(bytes) ? "{max_batch} or " : "{max_batch}", model);
    if (json_integer_value(bytes))
        format_size(cell, bytes);
    fill_in(cell, json_is_true(report_get(model, "pads")) ? ", padded" : "", model);
}

static void format_placement(struct cell *cell, json_t *model)
{
    fill_in(cell, report_text(model, "provider") ? "{provider}" : "{device}", model);
    if (json_integer_value(report_get(model, "cpu_nodes")))
        fill_in(cell, ", {cpu_nodes} of {nodes} nodes on the CPU", model);
}

static void format_instances(struct cell *cell, json_t *model)
{
    json_t *limit = report_get(model, "device_memory_limit");
    fill_in(cell, json_integer_value(limit) ? "{instances}, each within " : "{instances}", model);
    if (json_integer_value(limit))
        format_size(cell, limit);
}

static void format_memory(struct cell *cell, json_t *model)
{
    if (json_is_false(report_get(model, "loaded")))
        APPEND(cell, "unloaded");
    else
        format_size(cell, report_get(model, "memory_bytes"));
}

static void print_notes(json_t *models, const char *key, const char *introduction, const char *remedy_key)
{
    const char *gap = "\n";
    for (size_t i = 0; i < json_array_size(models); i++) {
        json_t *model = json_array_get(models, i);
        const char *note = report_text(model, key);
        if (!note)
            continue;
        printf("%s%s %s%s\n", gap, report_text(model, "name"), introduction, note);
        if (remedy_key && report_text(model, remedy_key))
            printf("  Remedy: %s\n", report_text(model, remedy_key));
        gap = "";
    }
}

void view_models(json_t *report)
{
    static const struct column models[] = {
        {"MODEL", "name", format_plain},
        {"VERSION", "version", format_plain},
        {"BACK END", "backend", format_plain},
        {"DEVICE", "", format_placement},
        {"INSTANCES", "", format_instances},
        {"MEMORY", "", format_memory},
        {"WEIGHTS", "weights_version", format_plain},
        {"QUEUED", "queued", format_plain},
        {"RUNNING", "running", format_plain},
        {"SUCCEEDED", "succeeded", format_plain},
        {"FAILED", "failed", format_plain},
        {"MAX BATCH", "", format_batch_limit},
        {"MEAN FILL", "mean_batch_rows", format_plain},
        {"MEAN RUN", "mean_run_us", format_time},
        {"PATH", "path", format_plain},
        {0},
    };
    static const struct column tensors[] = {
        {"MODEL", "parent.name", format_plain}, {"TENSOR", "kind", format_plain},
        {"NAME", "item.name", format_plain},    {"TYPE", "item.dtype", format_plain},
        {"SHAPE", "item", format_shape},        {0},
    };
    table_print(models, report);
    print_notes(report, "disabled", "is disabled: ", NULL);
    print_notes(report, "load_error", "has failed: ", NULL);
    print_notes(report, "why_cpu", "is not on the GPU: ", NULL);
    print_notes(report, "batching_refusal", "", "batching_remedy");
    json_t *rows = json_array();
    for (size_t i = 0; i < json_array_size(report); i++) {
        add_item_rows(rows, json_array_get(report, i), "inputs", "input");
        add_item_rows(rows, json_array_get(report, i), "outputs", "output");
    }
    print_details(tensors, rows);
}

void view_clients(json_t *report)
{
    static const struct column clients[] = {
        {"ID", "id", format_plain},
        {"PID", "pid", format_plain},
        {"UID", "uid", format_plain},
        {"NAME", "name", format_plain},
        {"CLASS", "class", format_plain},
        {"WEIGHT", "weight", format_plain},
        {"PRIORITY", "priority", format_plain},
        {"WINDOW", "window", format_plain},
        {"IN FLIGHT", "in_flight", format_plain},
        {"SUCCEEDED", "succeeded", format_plain},
        {"FAILED", "failed", format_plain},
        {"WATCHED", "watched", format_plain},
        {"HOST OUT", "host_output_bytes", format_size},
        {"DEVICE OUT", "device_output_bytes", format_size},
        {"LENT", "lent_bytes", format_size},
        {"ARENA", "device_arena", format_plain},
        {"HELD BY", "limits", format_list},
        {0},
    };
    table_print(clients, report);
}

static void format_process(struct cell *cell, json_t *client)
{
    fill_in(cell, "pid {pid}, uid {uid}", client);
}

static void format_class(struct cell *cell, json_t *client)
{
    fill_in(cell, "{class}, weight {weight}, priority {priority}", client);
}

static void format_window(struct cell *cell, json_t *client)
{
    fill_in(cell, "{in_flight} of {window} in flight, {succeeded} succeeded, {failed} failed", client);
}

void view_client(json_t *report)
{
    static const struct column fields[] = {
        {"ID", "id", format_plain},
        {"Name", "name", format_plain},
        {"Process", "", format_process},
        {"Class", "", format_class},
        {"Requests", "", format_window},
        {"Held by", "limits", format_list},
        {"Waits for", "waits_for", format_plain},
        {"Pinned", "pinned_bytes", format_size},
        {"Device arena", "device_arena", format_plain},
        {0},
    };
    static const struct column buffers[] = {
        {"BUFFERS", "kind", format_plain}, {"MEMORY", "memory", format_plain},
        {"COUNT", "count", format_plain},  {"SIZE", "bytes", format_size},
        {"ROOM", "capacity", format_size}, {0},
    };
    static const struct column requests[] = {
        {"MODEL", "model", format_plain},
        {"STATE", "state", format_plain},
        {"AGE", "age_us", format_time},
        {"DEADLINE IN", "deadline_us", format_time},
        {"INPUTS", "input_bytes", format_size},
        {"ORDERED", "ordered", format_plain},
        {0},
    };
    table_print_record(fields, report);
    print_details(buffers, json_incref(report_get(report, "buffers")));
    print_details(requests, json_incref(report_get(report, "requests")));
}

static void format_clients(struct cell *cell, json_t *clients)
{
    fill_in(cell, "{connected} of {declared}", clients);
}

static void format_leases(struct cell *cell, json_t *arenas)
{
    fill_in(cell, "{leased} of {declared}", arenas);
}

static void format_arena(struct cell *cell, json_t *arena)
{
    format_size(cell, report_get(arena, "input"));
    APPEND(cell, " + ");
    format_size(cell, report_get(arena, "output"));
}

static void add_resource_rows(json_t *rows, json_t *managers, const char *kind)
{
    for (size_t i = 0; i < json_array_size(managers); i++)
        add_item_rows(rows, json_array_get(managers, i), "resources", kind);
}

static void format_manager(struct cell *cell, json_t *row)
{
    fill_in(cell, "{kind} {parent.name}", row);
}

void view_resources(json_t *report)
{
    static const struct column classes[] = {
        {"CLASS", "name", format_plain},
        {"STATE", "state", format_plain},
        {"CLIENTS", "clients", format_clients},
        {"WINDOW", "window", format_plain},
        {"WEIGHT", "weight", format_plain},
        {"PRIORITY", "priority", format_plain},
        {"MAY LEND", "lent_bytes", format_size},
        {"HOST ARENA (IN + OUT)", "host_arena", format_arena},
        {"DEVICE ARENA (IN + OUT)", "device_arenas", format_arena},
        {"LEASED", "device_arenas", format_leases},
        {0},
    };
    static const struct column models[] = {
        {"MODEL", "name", format_plain}, {"STATE", "state", format_plain}, {0}};
    static const struct column resources[] = {
        {"DECLARED FOR", "", format_manager},
        {"OWNER", "item.owner", format_plain},
        {"LABEL", "item.label", format_plain},
        {"KIND", "item.kind", format_plain},
        {"COUNT", "count", format_plain},
        {"SIZE OF EACH", "item.size", format_size},
        {0},
    };
    table_print(classes, report_get(report, "classes"));
    print_details(models, json_incref(report_get(report, "models")));
    json_t *rows = json_array();
    add_resource_rows(rows, report_get(report, "classes"), "class");
    add_resource_rows(rows, report_get(report, "models"), "model");
    print_details(resources, rows);
}
