#include "broker/core/model_table.h"

#include <stdlib.h>
#include <string.h>

#include "shared/util/error.h"
#include "shared/util/text.h"

static int compare_name(const void *name, const void *model)
{
    return strcmp(name, (*(struct model *const *)model)->name);
}

void model_table_add(struct model_table *table, struct model *model)
{
    size_t place = table->count++;
    for (; place > 0 && compare_name(model->name, &table->models[place - 1]) < 0; place--)
        table->models[place] = table->models[place - 1];
    table->models[place] = model;
}

void model_table_remove(struct model_table *table, const struct model *model)
{
    size_t kept = 0;
    for (size_t i = 0; i < table->count; i++)
        if (table->models[i] != model)
            table->models[kept++] = table->models[i];
    table->count = kept;
}

imux_status model_table_find(const struct model_table *table, const char *name, struct model **model,
                             imux_error *error)
{
    struct model **found = bsearch(name, table->models, table->count, sizeof(struct model *), compare_name);
    if (found) {
        *model = *found;
        return IMUX_OK;
    }
    char known[IMUX_MAX_MESSAGE] = "";
    for (size_t i = 0; i < table->count && strlen(known) + 1 < sizeof known; i++)
        text_append(known, sizeof known, "%s'%s'", i ? ", " : "", table->models[i]->name);
    return error_set(error, IMUX_NOT_FOUND, "unknown model '%s'; the broker serves %s", name,
                     table->count ? known : "none");
}

imux_status model_table_find_version(const struct model_table *table, const char *name,
                                     struct model_version **version, imux_error *error)
{
    struct model *model = NULL;
    TRY(model_table_find(table, name, &model, error));
    *version = model->current;
    return *version ? IMUX_OK : error_known_failure(error_copy(error, &model->load_error));
}

void model_switch_version(struct model *model, struct model_version *version)
{
    version->model = model;
    version_queue_init(&version->queue, &version->loaded);
    version->state = version->loaded.is_loaded ? VERSION_LOADED : VERSION_UNLOADED;
    model->current = version;
    model->is_wanted = model->awaits_drain = false;
    model->load_error.status = IMUX_OK;
}

imux_status model_check_enabled(const struct model *model, int64_t now, imux_error *error)
{
    return model->current ? quarantine_check_model(&model->current->quarantine, now, error)
                          : error_copy(error, &model->load_error);
}
