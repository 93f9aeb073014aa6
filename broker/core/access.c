#include "broker/core/access.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "shared/util/error.h"

static int compare_ids(const void *a, const void *b)
{
    uint32_t first = *(const uint32_t *)a, second = *(const uint32_t *)b;
    return (first > second) - (first < second);
}

static bool is_listed(const struct id_list *list, uint32_t id)
{
    return list->count > 0 && bsearch(&id, list->ids, list->count, sizeof id, compare_ids);
}

static bool admits(const struct access_list *access, const struct identity *identity)
{
    if (identity->is_owner || is_listed(&access->users, identity->user))
        return true;
    for (size_t i = 0; i < identity->group_count; i++)
        if (is_listed(&access->groups, identity->groups[i]))
            return true;
    return false;
}

/* Puts who is refused before the reason in `error`. */
static imux_status refuse(const struct identity *identity, imux_error *error)
{
    if (identity->user == UNMAPPED_ID)
        error_add_context(error, "a uid that the broker's user namespace does not map is refused");
    else
        error_add_context(error, "uid %u is refused", identity->user);
    return IMUX_PERMISSION_DENIED;
}

#define REFUSE(identity, error, ...)                                                                         \
    (error_write(error, IMUX_PERMISSION_DENIED, __VA_ARGS__), refuse(identity, error))

imux_status access_choose_class(const struct config *config, const struct identity *identity,
                                const char **name, imux_error *error)
{
    bool is_named = (*name)[0];
    for (const struct class_config *class = config->classes; class < config->classes + config->class_count;
         class ++) {
        if (is_named && strcmp(*name, class->name) != 0)
            continue;
        if (admits(&class->access, identity)) {
            *name = class->name;
            return IMUX_OK;
        }
        if (is_named)
            return REFUSE(identity, error, "it is not among the users or groups of class '%s'", class->name);
    }
    if (is_named)
        return IMUX_OK;
    return REFUSE(identity, error,
                  "the broker serves uid %u, and those that --allow-user, --allow-group or a class's users "
                  "and groups name",
                  geteuid());
}

imux_status access_check_broker(const struct config *config, const struct identity *identity,
                                imux_error *error)
{
    return access_choose_class(config, identity, &(const char *){""}, error);
}

imux_status access_check_admin(const struct identity *identity, imux_error *error)
{
    if (identity->is_owner)
        return IMUX_OK;
    return REFUSE(identity, error, "admin commands and reports are only for the broker's own user, uid %u",
                  geteuid());
}

bool access_may_see(const struct model *model, const struct identity *identity)
{
    const struct access_list *access = model->current ? &version_config(model->current)->access : NULL;
    return access ? !access->is_given || admits(access, identity) : identity->is_owner;
}

imux_status access_check_model(const struct model_table *models, const struct identity *identity,
                               const char *name, imux_error *error)
{
    struct model *model;
    if (identity->is_owner)
        return IMUX_OK;
    if (model_table_find(models, name, &model, NULL) != IMUX_OK)
        return error_set(error, IMUX_NOT_FOUND, "unknown model '%s'", name);
    if (access_may_see(model, identity))
        return IMUX_OK;
    if (!model->current)
        return error_set(error, model->load_error.status, "model '%s' is out of service", name);
    return REFUSE(identity, error, "it is not among the users or groups of model '%s'", name);
}

imux_status access_find_updatable(const struct model_table *models, const struct identity *identity,
                                  const char *name, struct model_version **version, imux_error *error)
{
    TRY(access_check_model(models, identity, name, error));
    TRY(model_table_find_version(models, name, version, error));
    if (admits(&version_config(*version)->updaters, identity))
        return IMUX_OK;
    return REFUSE(identity, error, "it is not among the updaters of model '%s'", name);
}
