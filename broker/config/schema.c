#include "broker/config/schema.h"

#include <string.h>

#include "broker/config/defaults.h"
#include "broker/config/mappings.h"
#include "broker/config/principals.h"
#include "broker/config/storage.h"
#include "shared/util/error.h"
#include "shared/util/util.h"

#define DAY_IN_SECONDS UINT64_C(86400)

enum { MAX_CLIENTS = 4096, MAX_WINDOW = 4096, MAX_WEIGHT = 1000, MAX_THREADS = 1024 };

#define BROKER(field) .offset = offsetof(struct config, field)
#define MODEL(field) .offset = offsetof(struct model_config, field)
#define CLASS(field) .offset = offsetof(struct class_config, field)

static const struct setting updater_settings[] = {
    {"users", MODEL(updaters), .read = principals_read_users},
    {"groups", MODEL(updaters), .read = principals_read_groups},
    {0},
};

static const struct setting broker_settings[] = {
    {"socket", BROKER(socket), .parse = value_path},
    {"device", .parse = value_broker_device},
    {"lane", BROKER(lane), .parse = value_lane},
    {"spin_us", BROKER(spin), .parse = value_microseconds, .most = DAY_IN_SECONDS * 1000000},
    {"workers", BROKER(workers), COUNT(1, MAX_WORKERS)},
    {"threads", BROKER(threads), COUNT(1, MAX_THREADS)},
    {"memory_budget", BROKER(memory_budget), .parse = value_size, .least = 64 * MIB, .most = 65536 * GIB},
    {"idle_seconds", BROKER(idle_time), .parse = value_seconds, .most = DAY_IN_SECONDS},
    {"max_batch", BROKER(max_batch), COUNT(1, MAX_BATCH_ROWS)},
    {"drain_seconds", BROKER(drain_time), .parse = value_seconds, .most = DAY_IN_SECONDS},
    {"hang_seconds", BROKER(hang_time), .parse = value_seconds, .most = DAY_IN_SECONDS},
    {"onnxruntime", BROKER(onnxruntime), .parse = value_path},
    {"libtorch", BROKER(libtorch), .parse = value_path},
    {"device_export", BROKER(device_export), .parse = value_export},
    {"pinned_bytes", BROKER(pinned_bytes), .parse = value_size, .most = 1024 * GIB},
    {"users", BROKER(access), .read = principals_read_users},
    {"groups", BROKER(access), .read = principals_read_groups},
    {"handshake_seconds", BROKER(handshake_time), .parse = value_seconds, .least = 1, .most = DAY_IN_SECONDS},
    {.key = "models"},
    {.key = "classes"},
    {0},
};

static const struct setting model_settings[] = {
    {"name", MODEL(name), .parse = value_name},
    {"path", MODEL(path), .parse = value_path},
    {"plugin", MODEL(plugin), .parse = value_path},
    {"python", MODEL(python), .parse = value_program},
    {"device", MODEL(device), .parse = value_model_device},
    {"instances", MODEL(instances), COUNT(1, MAX_WORKERS)},
    {"host_staging", MODEL(host_staging), SIZE},
    {"device_staging", MODEL(device_staging), SIZE},
    {"options", .read = mappings_read_options},
    {"warm_up", .read = mappings_read_warm_up},
    {"batching", MODEL(batching), .parse = value_batching},
    {"max_batch", MODEL(max_batch), COUNT(1, MAX_BATCH_ROWS)},
    {"hang_seconds", MODEL(hang_time), .parse = value_seconds, .most = DAY_IN_SECONDS},
    {"load_seconds", MODEL(load_time), .parse = value_seconds, .most = DAY_IN_SECONDS},
    {"on_demand", MODEL(is_on_demand), .parse = value_flag},
    {"idle_seconds", MODEL(idle_time), .parse = value_seconds, .most = DAY_IN_SECONDS},
    {"pad", .read = mappings_read_pad},
    {"probe", .read = mappings_read_probe},
    {"users", MODEL(access), .read = principals_read_users},
    {"groups", MODEL(access), .read = principals_read_groups},
    {"updaters", .members = updater_settings},
    {0},
};

static const struct setting host_arena_settings[] = {
    {"input", CLASS(host_arena.input), SIZE},
    {"output", CLASS(host_arena.output), SIZE},
    {"pinned", CLASS(pinned), .parse = value_size, .most = 1024 * GIB},
    {0},
};

static const struct setting device_arena_settings[] = {
    {"count", CLASS(device_arena_count), COUNT(0, MAX_CLIENTS)},
    {"input", CLASS(device_arena.input), SIZE},
    {"output", CLASS(device_arena.output), SIZE},
    {0},
};

static const struct setting class_settings[] = {
    {"name", CLASS(name), .parse = value_name},
    {"clients", CLASS(clients), COUNT(1, MAX_CLIENTS)},
    {"window", CLASS(window), COUNT(1, MAX_WINDOW)},
    {"host_arena", .members = host_arena_settings},
    {"device_arena", .members = device_arena_settings},
    {"lent_bytes", CLASS(lent_bytes), SIZE},
    {"weight", CLASS(weight), COUNT(1, MAX_WEIGHT)},
    {"priority", CLASS(priority), COUNT(0, PRIORITY_LEVELS - 1)},
    {"users", CLASS(access), .read = principals_read_users},
    {"groups", CLASS(access), .read = principals_read_groups},
    {0},
};

imux_status schema_set(struct config *config, const char *key, const char *text, imux_error *error)
{
    const struct setting *setting;
    TRY(setting_find(broker_settings, key, &setting, error));
    return setting_parse(setting, (struct value){.text = text, .config = config}, config, error);
}

/* Models and classes */

static imux_status read_model(struct config_file *file, node_id node, imux_error *error)
{
    struct model_config model = defaults_for_model(file->config);
    TRY(setting_read_table(file, node, model_settings, &model, error));
    return defaults_add_model(file->config, model, error);
}

imux_status schema_read_changes(struct config_file *file, const struct model_config *base,
                                const char *changes, imux_error *error)
{
    TRY(document_parse(&file->document, changes, strlen(changes), error));
    node_id root = document_root(&file->document);
    if (!base)
        return read_model(file, root, error);
    struct model_config model = *base;
    model.instances = 0;
    TRY(setting_read_table(file, root, model_settings, &model, error));
    return defaults_add_changed_model(file->config, model, base, error);
}

static imux_status read_class(struct config_file *file, node_id node, imux_error *error)
{
    struct class_config class = defaults_for_class();
    TRY(setting_read_table(file, node, class_settings, &class, error));
    return defaults_add_class(file->config, class, error);
}

static imux_status read_list(struct config_file *file, node_id node,
                             imux_status (*read_item)(struct config_file *, node_id, imux_error *),
                             imux_error *error)
{
    const node_id *items;
    size_t count;
    TRY(document_list(&file->document, node, &items, &count, error));
    for (size_t i = 0; i < count; i++)
        TRY(read_item(file, items[i], error));
    return IMUX_OK;
}

/* The file */

static imux_status locate(const struct config_file *file, imux_status status, imux_error *error)
{
    if (status != IMUX_OK && file->document.line != 0)
        error_add_context(error, "%s:%zu", file->path, file->document.line);
    else if (status != IMUX_OK)
        error_add_context(error, "%s", file->path);
    return status;
}

imux_status schema_read_settings(struct config_file *file, imux_error *error)
{
    int folder_length = (int)(basename(file->path) - file->path);
    if (folder_length > 0)
        TRY(storage_print(file->config, &file->folder, error, "%.*s", folder_length, file->path));
    TRY(locate(file, document_load(&file->document, file->path, error), error));
    node_id root = document_root(&file->document);
    return locate(file, setting_read_table(file, root, broker_settings, file->config, error), error);
}

static imux_status read_entries(struct config_file *file, imux_error *error)
{
    node_id models = document_section(&file->document, "models");
    node_id classes = document_section(&file->document, "classes");
    TRY(setting_under_key("models", read_list(file, models, read_model, error), error));
    file->lists_models = document_is_list(&file->document, models);
    return setting_under_key("classes", read_list(file, classes, read_class, error), error);
}

imux_status schema_read_entries(struct config_file *file, imux_error *error)
{
    return locate(file, read_entries(file, error), error);
}
