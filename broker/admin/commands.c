#include "broker/admin/commands.h"

#include <stdlib.h>

#include "shared/util/error.h"

enum { MAX_WAITING_CHANGES = 1024 };

static const char *const change_names[] = {"load", "reload", "unload"};

const char *change_name(enum change_kind kind)
{
    return change_names[kind];
}

static imux_status read_change(struct change *change, imux_error *error)
{
    change->settings = json_object_get(change->command, "model");
    change->name = json_string_value(
        json_object_get(change->kind == CHANGE_UNLOAD ? change->command : change->settings, "name"));
    if (change->kind != CHANGE_UNLOAD && !json_is_object(change->settings))
        return error_set(error, IMUX_INVALID_ARGUMENT, "%s needs 'model', an object of the model's settings",
                         change_name(change->kind));
    if (change->kind != CHANGE_LOAD && !change->name)
        return error_set(error, IMUX_INVALID_ARGUMENT, "%s needs the model's 'name'",
                         change_name(change->kind));
    return IMUX_OK;
}

static imux_status check_room(const struct engine *engine, imux_error *error)
{
    size_t waiting = 0;
    if (engine->core.state != BROKER_INITIALIZATION)
        TRY(core_require_operational(&engine->core, error));
    list_for_each(struct change, change, &engine->changes, link)
        waiting++;
    if (waiting == MAX_WAITING_CHANGES)
        return error_set(error, IMUX_WOULD_BLOCK, "%zu changes of models are waiting already", waiting);
    return IMUX_OK;
}

static imux_status queue_change(struct engine *engine, enum change_kind kind, json_t *command,
                                struct change **queued, imux_error *error)
{
    struct change change = {.kind = kind, .command = command};
    TRY(read_change(&change, error));
    TRY(check_room(engine, error));
    if (!(*queued = malloc(sizeof change)))
        return error_from_errno(error, "cannot allocate a change");
    **queued = change;
    json_incref(command);
    list_append(&engine->changes, &(*queued)->link);
    pthread_cond_signal(&engine->loader_needed);
    return IMUX_OK;
}

void change_finish(struct change *change, json_t *answer, const imux_error *error)
{
    change->reply(change, answer, error);
    json_decref(change->command);
    free(change);
}

static imux_status evict(struct core *core, const json_t *command, json_t **answer, imux_error *error)
{
    static const imux_error reason = {IMUX_EVICTED, false, "an administrator has evicted this client"};
    struct client *client;
    TRY(admin_find_client(core, command, &client, error));
    log_line("evicting client '%s' (pid %d)", client->name, client->credentials.pid);
    *answer = json_pack("{sIsi}", "id", (json_int_t)client->id, "pid", client->credentials.pid);
    core_end_client(core, client, &reason);
    return IMUX_OK;
}

static imux_status drain(struct engine *engine, json_t **answer)
{
    engine_drain(engine);
    *answer = json_pack("{sI}", "in_flight", (json_int_t)engine->core.unfinished);
    return IMUX_OK;
}

static imux_status dispatch(const struct admin *admin, const char *name, json_t *command,
                            struct answer *answer, struct change **change, imux_error *error)
{
    for (enum change_kind kind = 0; kind < COUNT_OF(change_names); kind++)
        if (strcmp(name, change_names[kind]) == 0)
            return queue_change(admin->engine, kind, command, change, error);
    if (strcmp(name, "evict") == 0)
        return evict(admin->core, command, &answer->json, error);
    if (strcmp(name, "drain") == 0)
        return drain(admin->engine, &answer->json);
    return admin_report(admin, name, command, answer, error);
}

imux_status commands_run(const struct admin *admin, const char *text, struct answer *answer,
                         struct change **change, imux_error *error)
{
    if (text[strspn(text, " \t\r\n")] != '{')
        return dispatch(admin, text, NULL, answer, change, error);
    json_error_t problem;
    json_t *command = json_loads(text, JSON_REJECT_DUPLICATES, &problem);
    if (!command)
        return error_set(error, IMUX_INVALID_ARGUMENT, "the command is not valid JSON: %s", problem.text);
    const char *name = json_string_value(json_object_get(command, "command"));
    imux_status status = name ? dispatch(admin, name, command, answer, change, error)
                              : error_set(error, IMUX_INVALID_ARGUMENT, "the object has no 'command'");
    json_decref(command);
    return status;
}
