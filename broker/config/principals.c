#include "broker/config/principals.h"

#include <grp.h>
#include <pwd.h>

#include "broker/config/storage.h"
#include "shared/util/parse.h"

typedef imux_status id_finder(const char *name, uint32_t *id, imux_error *error);

static imux_status unknown(const char *kind, const char *name, imux_error *error)
{
    return error_set(error, IMUX_INVALID_ARGUMENT, "unknown %s '%.60s'; expected a %s's name or number", kind,
                     name, kind);
}

/* One thread at a time reads configs. */
static imux_status find_user(const char *name, uint32_t *id, imux_error *error)
{
    const struct passwd *user = getpwnam(name);
    if (!user)
        return unknown("user", name, error);
    *id = user->pw_uid;
    return IMUX_OK;
}

static imux_status find_group(const char *name, uint32_t *id, imux_error *error)
{
    const struct group *group = getgrnam(name);
    if (!group)
        return unknown("group", name, error);
    *id = group->gr_gid;
    return IMUX_OK;
}

static imux_status make_room(struct config *config, struct id_list *list, size_t more, imux_error *error)
{
    if (list->count + more > MAX_LISTED_IDS)
        return error_set(error, IMUX_INVALID_ARGUMENT, "expected at most %d names", MAX_LISTED_IDS);
    uint32_t *ids = storage_allocate(config, (list->count + more) * sizeof *ids, error);
    if (!ids)
        return IMUX_OUT_OF_MEMORY;
    for (size_t i = 0; i < list->count; i++)
        ids[i] = list->ids[i];
    list->ids = ids;
    return IMUX_OK;
}

/* A number needs no entry in the system's database, as in a container. */
static imux_status insert(struct id_list *list, const char *name, id_finder *find, imux_error *error)
{
    int64_t number;
    uint32_t id;
    if (parse_number(name, 0, UINT32_MAX - 1, &number, NULL) == IMUX_OK)
        id = (uint32_t)number;
    else
        TRY(find(name, &id, error));
    size_t place = list->count++;
    for (; place > 0 && list->ids[place - 1] > id; place--)
        list->ids[place] = list->ids[place - 1];
    list->ids[place] = id;
    return IMUX_OK;
}

static imux_status read_ids(struct config_file *file, node_id node, struct id_list *list, id_finder *find,
                            imux_error *error)
{
    const node_id *items;
    size_t count;
    TRY(document_list(&file->document, node, &items, &count, error));
    list->count = 0;
    TRY(make_room(file->config, list, count, error));
    for (size_t i = 0; i < count; i++) {
        const char *name;
        TRY(document_text(&file->document, items[i], &name, error));
        TRY(insert(list, name, find, error));
    }
    return IMUX_OK;
}

imux_status principals_read_users(struct config_file *file, node_id node, void *target, imux_error *error)
{
    struct access_list *access = target;
    access->is_given = true;
    return read_ids(file, node, &access->users, find_user, error);
}

imux_status principals_read_groups(struct config_file *file, node_id node, void *target, imux_error *error)
{
    struct access_list *access = target;
    access->is_given = true;
    return read_ids(file, node, &access->groups, find_group, error);
}

static imux_status allow(struct config *config, const char *text, struct id_list *list, id_finder *find,
                         imux_error *error)
{
    for (;; text++) {
        const char *name;
        int length = (int)strcspn(text, ",");
        TRY(storage_print(config, &name, error, "%.*s", length, text));
        TRY(make_room(config, list, 1, error));
        TRY(insert(list, name, find, error));
        if (!*(text += length))
            return IMUX_OK;
    }
}

imux_status principals_allow_users(struct config *config, const char *text, struct id_list *list,
                                   imux_error *error)
{
    return allow(config, text, list, find_user, error);
}

imux_status principals_allow_groups(struct config *config, const char *text, struct id_list *list,
                                    imux_error *error)
{
    return allow(config, text, list, find_group, error);
}
