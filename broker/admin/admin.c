#include "broker/admin/admin.h"

#include <limits.h>

#include "broker/backends/weights.h"
#include "shared/clock.h"
#include "shared/error.h"
#include "shared/tensor.h"
#include "shared/text.h"

struct field {
    const char *key;
    json_t *value;
};

#define NUMBER(value) json_integer((json_int_t)(value))
#define OBJECT(fields) object(fields, COUNT_OF(fields))

/* Takes the values. A failure anywhere inside a report makes the whole of it NULL. */
static json_t *object(const struct field *fields, size_t count)
{
    json_t *made = json_object();
    for (size_t i = 0; i < count; i++) {
        if (json_object_set_new(made, fields[i].key, fields[i].value) != 0) {
            json_decref(made);
            made = NULL;
        }
    }
    return made;
}

static json_t *text(const char *raw)
{
    char escaped[TEXT_ESCAPED_SIZE(PATH_MAX)];
    if (!raw)
        return json_null();
    text_escape(escaped, sizeof escaped, raw);
    return json_string(escaped);
}

static void append(json_t **array, json_t *item)
{
    if (json_array_append_new(*array, item) != 0) {
        json_decref(*array);
        *array = NULL;
    }
}

static const char *export_in_use(const struct core *core)
{
    bool ipc = false, vmm = false;
    for (const struct client_class *class = core->classes; class < core->classes + core->class_count;
         class ++)
        for (uint32_t i = 0; class->export_error.status == IMUX_OK && i < class->arena_count; i++)
            *(class->arenas[i].vmm ? &vmm : &ipc) = true;
    return ipc && vmm ? "cuda-ipc and vmm" : ipc ? "cuda-ipc" : vmm ? "vmm" : "none";
}

static json_t *report_device(const struct core *core)
{
    /* Classes, and with them the device, are known once the broker has started. */
    const struct device *device = core->class_count ? core->classes[0].device : NULL;
    if (!device || !device->context)
        return json_null();
    const struct field fields[] = {
        {"name", text(device->name)},
        {"uuid", text(cuda_uuid_text(&device->uuid).text)},
        {"ordinal", NUMBER(device->ordinal)},
        {"export", text(export_in_use(core))},
    };
    return OBJECT(fields);
}

static json_t *report_status(const struct admin *admin)
{
    const struct core *core = admin->core;
    const struct status_page *page = core->page;
    const struct config *config = admin->config;
    const struct field requests[] = {
        {"by_ring", NUMBER(page->by_ring)},      {"by_nng", NUMBER(page->by_nng)},
        {"in_flight", NUMBER(core->unfinished)}, {"succeeded", NUMBER(page->succeeded)},
        {"failed", NUMBER(page->failed)},
    };
    const struct field fields[] = {
        {"state", text(broker_state_name(core->state))},
        {"version", text(IMUX_VERSION)},
        {"pid", NUMBER(page->pid)},
        {"supervisor_pid", page->supervisor_pid ? NUMBER(page->supervisor_pid) : json_null()},
        {"restarts", NUMBER(page->restarts)},
        {"last_crash",
         text(page->restarts ? page->crashes[(page->restarts - 1) % STATUS_PAGE_CRASHES].text : NULL)},
        {"uptime_seconds", json_real((double)(clock_now() - page->started) / SECOND)},
        {"socket", text(admin->socket)},
        {"lane", text(config->lane == LANE_NNG ? "nng" : "auto")},
        {"spin_us", NUMBER(config->spin / MICROSECOND)},
        {"workers", NUMBER(admin->engine->worker_count)},
        {"device", report_device(core)},
        {"models", NUMBER(core->scheduler.service_count)},
        {"clients", NUMBER(page->clients)},
        {"requests", OBJECT(requests)},
    };
    return OBJECT(fields);
}

static json_t *report_shape(const imux_tensor_spec *spec)
{
    json_t *shape = spec->rank == IMUX_ANY ? json_null() : json_array();
    for (int32_t i = 0; i < spec->rank; i++)
        append(&shape, spec->shape[i] == IMUX_ANY ? text(spec->symbols[i]) : json_integer(spec->shape[i]));
    return shape;
}

static json_t *report_specs(const imux_tensor_spec *specs, size_t count)
{
    json_t *list = json_array();
    for (const imux_tensor_spec *spec = specs; spec < specs + count; spec++) {
        const struct field fields[] = {
            {"name", text(spec->name)},
            {"dtype", text(dtype_name(spec->dtype))},
            {"shape", report_shape(spec)},
            {"optional", json_boolean(spec->optional)},
        };
        append(&list, OBJECT(fields));
    }
    return list;
}

static json_t *report_outage(const struct service *service)
{
    imux_error why;
    return text(service_check(service, clock_now(), &why) == IMUX_OK ? NULL : why.message);
}

static json_t *report_model(const struct service *service)
{
    const struct model_queue *queue = service->queue;
    if (!queue) {
        const struct field fields[] = {{"name", text(service->name)}, {"disabled", report_outage(service)}};
        return OBJECT(fields);
    }
    const struct model *model = queue->model;
    const imux_signature *signature = &model->signature;
    const struct batching *batching = &model->batching;
    double runs = (double)MAX(service->batches, 1);
    bool is_batched = batching->max_rows > 1;
    const struct field fields[] = {
        {"name", text(model->config->name)},
        {"version", NUMBER(queue->version)},
        {"disabled", report_outage(service)},
        {"path", text(model->config->path)},
        {"plugin", text(model->config->plugin)},
        {"backend", text(model->backend->name)},
        {"device", text(signature->memory == IMUX_DEVICE ? "cuda" : "cpu")},
        {"provider", text(model->placement.provider)},
        {"why_cpu", text(model->placement.why_cpu)},
        {"nodes", model->placement.nodes ? NUMBER(model->placement.nodes) : json_null()},
        {"cpu_nodes", model->placement.nodes ? NUMBER(model->placement.cpu_nodes) : json_null()},
        {"device_memory_limit", NUMBER(model->placement.device_memory_limit)},
        {"instances", NUMBER(model->instance_count)},
        {"weights_version", model->weights ? NUMBER(weights_version(model)) : json_null()},
        {"inputs", report_specs(signature->inputs, signature->input_count)},
        {"outputs", report_specs(signature->outputs, signature->output_count)},
        {"queued", NUMBER(queue->queued)},
        {"running", NUMBER(queue->running)},
        {"succeeded", NUMBER(service->tally.succeeded)},
        {"failed", NUMBER(service->tally.failed)},
        {"mean_run_us", json_real((double)service->total_run_time / MICROSECOND / runs)},
        {"max_batch", NUMBER(batching->max_rows)},
        {"pads", json_boolean(batching->pads && is_batched)},
        {"batching_refusal", text(batching->refusal.status != IMUX_OK ? batching->refusal.message : NULL)},
        {"batches", NUMBER(service->batches)},
        {"mean_batch_rows",
         is_batched && service->batches > 0 ? json_real((double)service->rows / runs) : json_null()},
    };
    return OBJECT(fields);
}

static json_t *report_models(const struct admin *admin)
{
    const struct scheduler *scheduler = &admin->core->scheduler;
    json_t *list = json_array();
    for (size_t i = 0; i < scheduler->service_count; i++)
        append(&list, report_model(scheduler->services[i]));
    return list;
}

static json_t *report_client(struct client *client)
{
    const struct field fields[] = {
        {"id", NUMBER(client->id)},
        {"pid", NUMBER(client->credentials.pid)},
        {"uid", NUMBER(client->credentials.uid)},
        {"name", text(client->name)},
        {"class", text(client->class->config->name)},
        {"weight", NUMBER(client->account.weight)},
        {"priority", NUMBER(client->account.priority)},
        {"window", NUMBER(client->sequencer.capacity)},
        {"in_flight", NUMBER(sequencer_in_flight(&client->sequencer))},
        {"succeeded", NUMBER(client->tally.succeeded)},
        {"failed", NUMBER(client->tally.failed)},
        {"watched", json_boolean(client->watch)},
        {"host_output_bytes", NUMBER(outputs_bytes_in_use(&client->outputs, IMUX_HOST))},
        {"device_output_bytes", NUMBER(outputs_bytes_in_use(&client->outputs, IMUX_DEVICE))},
        {"lent_bytes", NUMBER(client->lent_bytes)},
        {"pinned_bytes", NUMBER(client->pins.parts[0].pinned + client->pins.parts[1].pinned)},
        {"device_arena", client->lease ? NUMBER(client->lease - client->class->arenas) : json_null()},
    };
    return OBJECT(fields);
}

static json_t *report_clients(const struct admin *admin)
{
    json_t *list = json_array();
    list_for_each(struct client, client, &admin->core->clients, link)
        append(&list, report_client(client));
    return list;
}

static void add_row(void *rows, const struct resource_row *row)
{
    const struct field fields[] = {
        {"owner", text(row->owner)},
        {"label", text(row->label)},
        {"kind", text(row->kind)},
        {"size", NUMBER(row->size)},
    };
    append(rows, OBJECT(fields));
}

static json_t *report_model_resources(const struct model *model)
{
    json_t *rows = json_array();
    manager_visit(model->manager, add_row, &rows);
    const struct field fields[] = {
        {"name", text(model->config->name)},
        {"state", text(lifecycle_name(manager_state(model->manager)))},
        {"resources", rows},
    };
    return OBJECT(fields);
}

static json_t *report_class(const struct client_class *class)
{
    const struct class_config *config = class->config;
    const struct wire_arena *device = class->arena_count ? &class->device_layout : &(struct wire_arena){0};
    json_t *rows = json_array();
    for (size_t i = 0; i < class->arena_count; i++)
        manager_visit(class->arenas[i].manager, add_row, &rows);
    manager_visit(class->manager, add_row, &rows);
    const struct field clients[] = {
        {"declared", NUMBER(config->clients)},
        {"connected", NUMBER(class->connected)},
    };
    const struct field host_arena[] = {
        {"input", NUMBER(config->host_arena.input)},
        {"output", NUMBER(config->host_arena.output)},
    };
    const struct field device_arenas[] = {
        {"declared", NUMBER(class->arena_count)},
        {"leased", NUMBER(class->leased)},
        {"input", NUMBER(device->input.size)},
        {"output", NUMBER(device->output.size)},
    };
    const struct field fields[] = {
        {"name", text(config->name)},
        {"state", text(lifecycle_name(manager_state(class->manager)))},
        {"clients", OBJECT(clients)},
        {"window", NUMBER(config->window)},
        {"weight", NUMBER(config->weight)},
        {"priority", NUMBER(config->priority)},
        {"lent_bytes", NUMBER(config->lent_bytes)},
        {"host_arena", OBJECT(host_arena)},
        {"device_arenas", OBJECT(device_arenas)},
        {"resources", rows},
    };
    return OBJECT(fields);
}

static json_t *report_resources(const struct admin *admin)
{
    const struct core *core = admin->core;
    json_t *classes = json_array();
    json_t *models = json_array();
    for (size_t i = 0; i < core->class_count; i++)
        append(&classes, report_class(&core->classes[i]));
    for (size_t i = 0; i < core->scheduler.service_count; i++)
        if (core->scheduler.services[i]->queue)
            append(&models, report_model_resources(core->scheduler.services[i]->queue->model));
    const struct field fields[] = {{"classes", classes}, {"models", models}};
    return OBJECT(fields);
}

imux_status admin_find_client(const struct core *core, const json_t *command, struct client **found,
                              imux_error *error)
{
    const json_t *id = json_object_get(command, "id");
    if (!json_is_integer(id))
        return error_set(error, IMUX_INVALID_ARGUMENT, "the command needs a client's 'id', a whole number");
    list_for_each(struct client, client, &core->clients, link) {
        *found = client;
        if (client->id == (uint64_t)json_integer_value(id))
            return IMUX_OK;
    }
    return error_set(error, IMUX_NOT_FOUND, "no client has id %lld", json_integer_value(id));
}

imux_status admin_report(const struct admin *admin, const char *name, const json_t *command, json_t **report,
                         imux_error *error)
{
    (void)command;
    static const struct {
        const char *command;
        json_t *(*build)(const struct admin *admin);
    } reports[] = {
        {"status", report_status},
        {"models", report_models},
        {"clients", report_clients},
        {"resources", report_resources},
    };
    for (size_t i = 0; i < COUNT_OF(reports); i++) {
        if (strcmp(name, reports[i].command) == 0) {
            *report = reports[i].build(admin);
            return *report ? IMUX_OK : error_set(error, IMUX_OUT_OF_MEMORY, "no memory for the report");
        }
    }
    return error_set(error, IMUX_NOT_FOUND,
                     "unknown command '%s', expected status, models, clients or resources", name);
}
