#include "broker/admin/fields.h"
#include "broker/admin/reports.h"

static void add_row(void *rows, const struct resource_row *row)
{
    const struct field fields[] = {
        {"owner", field_text(row->owner)},
        {"label", field_text(row->label)},
        {"kind", field_text(row->kind)},
        {"size", NUMBER(row->size)},
    };
    field_append(rows, OBJECT(fields));
}

static json_t *report_model_resources(const struct loaded_model *model)
{
    json_t *rows = json_array();
    manager_visit(model->manager, add_row, &rows);
    const struct field fields[] = {
        {"name", field_text(model->config->name)},
        {"state", field_text(lifecycle_name(manager_state(model->manager)))},
        {"resources", rows},
    };
    return OBJECT(fields);
}

static json_t *report_class(const struct client_class *class)
{
    const struct class_config *config = class->config;
    const struct wire_arena *device =
        class->device_arenas.count ? &class->device_arenas.layout : &(struct wire_arena){0};
    json_t *rows = json_array();
    for (size_t i = 0; i < class->device_arenas.count; i++)
        manager_visit(class->device_arenas.arenas[i].manager, add_row, &rows);
    manager_visit(class->device_arenas.manager, add_row, &rows);
    const struct field clients[] = {
        {"declared", NUMBER(config->clients)},
        {"connected", NUMBER(class->connected)},
    };
    const struct field host_arena[] = {
        {"input", NUMBER(config->host_arena.input)},
        {"output", NUMBER(config->host_arena.output)},
    };
    const struct field device_arenas[] = {
        {"declared", NUMBER(class->device_arenas.count)},
        {"leased", NUMBER(class->device_arenas.leased)},
        {"input", NUMBER(device->input.size)},
        {"output", NUMBER(device->output.size)},
    };
    const struct field fields[] = {
        {"name", field_text(config->name)},
        {"state", field_text(lifecycle_name(manager_state(class->device_arenas.manager)))},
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

json_t *report_resources(const struct admin *admin)
{
    const struct core *core = admin->core;
    json_t *classes = json_array();
    json_t *models = json_array();
    for (size_t i = 0; i < core->class_count; i++)
        field_append(&classes, report_class(&core->classes[i]));
    for (size_t i = 0; i < core->models.count; i++)
        if (core->models.models[i]->current && core->models.models[i]->current->state != VERSION_UNLOADED)
            field_append(&models, report_model_resources(&core->models.models[i]->current->loaded));
    const struct field fields[] = {{"classes", classes}, {"models", models}};
    return OBJECT(fields);
}
