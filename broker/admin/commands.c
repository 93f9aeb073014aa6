#include "broker/admin/commands.h"

#include "shared/util/error.h"

static imux_status evict(struct core *core, const json_t *command, json_t **answer, imux_error *error)
{
    static const imux_error reason = {IMUX_EVICTED, false, "an administrator has evicted this client"};
    struct client *client;
    TRY(admin_find_client(core, command, &client, error));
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
                            const struct change_reply *reply, struct answer *answer, imux_error *error)
{
    for (enum change_kind kind = 0; kind < CHANGE_KINDS; kind++) {
        if (strcmp(name, change_name(kind)) != 0)
            continue;
        TRY(change_submit(admin->tasks, kind, command, reply, error));
        answer->is_deferred = true;
        return IMUX_OK;
    }
    if (strcmp(name, "evict") == 0)
        return evict(admin->core, command, &answer->json, error);
    if (strcmp(name, "drain") == 0)
        return drain(admin->engine, &answer->json);
    return admin_report(admin, name, command, answer, error);
}

imux_status commands_run(const struct admin *admin, const char *text, const struct change_reply *reply,
                         struct answer *answer, imux_error *error)
{
    if (text[strspn(text, " \t\r\n")] != '{')
        return dispatch(admin, text, NULL, reply, answer, error);
    json_error_t problem;
    json_t *command = json_loads(text, JSON_REJECT_DUPLICATES, &problem);
    if (!command)
        return error_set(error, IMUX_INVALID_ARGUMENT, "the command is not valid JSON: %s", problem.text);
    const char *name = json_string_value(json_object_get(command, "command"));
    imux_status status = name ? dispatch(admin, name, command, reply, answer, error)
                              : error_set(error, IMUX_INVALID_ARGUMENT, "the object has no 'command'");
    json_decref(command);
    return status;
}
