#include "broker/models/registry.h"

#include <stdlib.h>

#include "broker/models/room.h"
#include "broker/models/version.h"
#include "shared/util/error.h"
#include "shared/util/log.h"
#include "shared/util/text.h"

void registry_init(struct registry *registry)
{
    registry->entries = NULL;
    list_init(&registry->versions);
    registry->loader = pthread_self();
}

void registry_close(struct registry *registry)
{
    struct model_table *table = &registry->engine->core.models;
    list_for_each_reversed(struct model_version, version, &registry->versions, link)
        registry_drop_version(registry, version);
    while (table->count > 0)
        free(table->models[--table->count]);
    json_decref(registry->entries);
}

static const struct model_config *find_configured(const struct config *config, const char *name)
{
    for (size_t i = 0; i < config->model_count; i++)
        if (strcmp(config->models[i].name, name) == 0)
            return &config->models[i];
    return NULL;
}

imux_status registry_create_version(const struct registry *registry, const char *name,
                                    const struct journal_entry *entry, struct model_version **version,
                                    imux_error *error)
{
    const struct model_config *base = entry->is_configured ? find_configured(registry->config, name) : NULL;
    return version_create(registry->config, base, entry->changes, version, error);
}

imux_status registry_load_version(struct registry *registry, struct model_version *version,
                                  enum activity_kind activity, imux_error *error)
{
    struct model_version *current = NULL;
    model_table_find_version(&registry->engine->core.models, version_config(version)->name, &current, NULL);
    TRY(room_make_for_load(registry, version, current, error));
    struct load_context context = {registry->engine, registry->device, &registry->weights_place,
                                   current ? current->loaded.weights : NULL, activity};
    TRY(version_load(version, &context, error));
    return room_check_loaded(registry, version, current, error);
}

void registry_switch(struct registry *registry, struct model *model, struct model_version *version,
                     const struct journal_entry *entry)
{
    imux_error error;
    if (version->loaded.weights && weights_set_aside(version->loaded.weights, &error) != IMUX_OK)
        log_line("model '%s': %s", model->name, error.message);
    version->number = (uint64_t)entry->version;
    quarantine_init(&version->quarantine, registry->crash_history, model->name, entry->since, clock_now());
    list_append(&registry->versions, &version->link);
    engine_lock(registry->engine);
    if (model->current && model->current->number == version->number)
        version->quarantine = model->current->quarantine;
    model_switch_version(model, version);
    core_resume_deferred(&registry->engine->core, model);
    registry->engine->core.effects.has_used_memory = true;
    engine_unlock(registry->engine);
}

/* Only the loader changes the table, so it reads it without the lock. */
static bool is_in_use(const struct registry *registry, const struct model *model)
{
    struct model *served;
    list_for_each(struct model_version, version, &registry->versions, link)
        if (version->model == model)
            return true;
    return model_table_find(&registry->engine->core.models, model->name, &served, NULL) == IMUX_OK &&
           served == model;
}

void registry_drop_version(struct registry *registry, struct model_version *version)
{
    struct model *model = version->model;
    list_remove_if_linked(&version->link);
    version_destroy(version, registry->engine);
    if (model && !is_in_use(registry, model))
        free(model);
}

imux_status registry_create_model(const char *name, struct model **model, imux_error *error)
{
    if (!(*model = calloc(1, sizeof **model)))
        return error_from_errno(error, "cannot allocate model '%s'", name);
    text_append((*model)->name, sizeof(*model)->name, "%s", name);
    list_init(&(*model)->deferred);
    return IMUX_OK;
}

imux_status registry_start_workers(const struct registry *registry, size_t more, imux_error *error)
{
    size_t count = more;
    list_for_each(struct model_version, version, &registry->versions, link)
        count += version->loaded.is_loaded && version == version->model->current;
    return workers_start(registry->workers, config_workers_for(registry->config, count), error);
}

imux_status registry_commit(struct registry *registry, const char *name, const struct journal_entry *entry,
                            imux_error *error)
{
    json_t *entries = json_copy(registry->entries);
    imux_status status = json_object_size(entries) == json_object_size(registry->entries) && entries
                             ? IMUX_OK
                             : error_set(error, IMUX_OUT_OF_MEMORY, "no memory for the journal of models");
    if (status == IMUX_OK && entry)
        status = journal_entry_store(entries, name, entry, error);
    else
        json_object_del(entries, name);
    if (status == IMUX_OK)
        status = journal_write(registry->journal, entries, error);
    json_decref(status == IMUX_OK ? registry->entries : entries);
    if (status == IMUX_OK)
        registry->entries = entries;
    return status;
}
