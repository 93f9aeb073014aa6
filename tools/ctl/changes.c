/* The commands that change the broker: load, reload, unload and evict. */
#include <inttypes.h>
#include <string.h>

#include "shared/util/model_argument.h"
#include "tools/common/arguments.h"
#include "tools/common/report.h"
#include "tools/ctl/commands.h"
#include "tools/ctl/model_settings.h"
#include "tools/ctl/output.h"
#include "tools/ctl/rpc.h"

static void view_served(json_t *model)
{
    printf("Serving %s, version %" PRId64 "\n", report_text(model, "name"), report_integer(model, "version"));
}

static void view_unloaded(json_t *model)
{
    printf("Unloaded %s\n", report_text(model, "name"));
}

static imux_status change_model(const struct invocation *invocation, const char *key, json_t *value,
                                view *print, imux_error *error)
{
    json_auto_t *answer = NULL;
    json_t *command = json_pack("{ss sO}", "command", invocation->command->name, key, value);
    TRY(rpc_slow_command(invocation, command, &answer, error));
    output_show(invocation, answer, print);
    return IMUX_OK;
}

static imux_status set_from_operand(const struct invocation *invocation, const char *key, const char *value,
                                    imux_error *error)
{
    if (json_object_get(invocation->settings, key)) {
        error_write(error, IMUX_INVALID_ARGUMENT, "the %s is given both as an argument and with --set", key);
        arguments_refuse(error->message);
    }
    return model_settings_set(invocation->settings, key, value, error);
}

imux_status run_load(const struct invocation *invocation, imux_error *error)
{
    const char *argument = invocation->operands[0], *path;
    TRY(model_argument_find_path(argument, &path, error));
    TRY(set_from_operand(invocation, "path", path, error));
    if (path != argument)
        TRY(set_from_operand(invocation, "name", strndupa(argument, (size_t)(path - argument - 1)), error));
    return change_model(invocation, "model", invocation->settings, view_served, error);
}

imux_status run_reload(const struct invocation *invocation, imux_error *error)
{
    TRY(set_from_operand(invocation, "name", invocation->operands[0], error));
    if (invocation->operands[1])
        TRY(set_from_operand(invocation, "path", invocation->operands[1], error));
    return change_model(invocation, "model", invocation->settings, view_served, error);
}

imux_status run_unload(const struct invocation *invocation, imux_error *error)
{
    TRY(set_from_operand(invocation, "name", invocation->operands[0], error));
    return change_model(invocation, "name", json_object_get(invocation->settings, "name"), view_unloaded,
                        error);
}

static void view_evicted(json_t *answer)
{
    report_for_each(id, report_get(answer, "evicted"))
        printf("Evicted client %" JSON_INTEGER_FORMAT "\n", json_integer_value(id));
}

static imux_status evict(const struct invocation *invocation, json_int_t id, json_t *evicted,
                         imux_error *error)
{
    json_auto_t *answer = NULL;
    TRY(rpc_command(invocation, json_pack("{ss sI}", "command", "evict", "id", id), &answer, error));
    json_array_append_new(evicted, json_integer(id));
    return IMUX_OK;
}

static imux_status evict_process(const struct invocation *invocation, json_t *evicted, imux_error *error)
{
    json_auto_t *clients = NULL;
    TRY(rpc_report(invocation, "clients", &clients, error));
    report_for_each(client, clients) {
        if (report_integer(client, "pid") != invocation->pid)
            continue;
        imux_status status = evict(invocation, report_integer(client, "id"), evicted, error);
        /* It may have left since the report. */
        if (status != IMUX_OK && status != IMUX_NOT_FOUND)
            return status;
    }
    if (json_array_size(evicted) == 0)
        return error_set(error, IMUX_NOT_FOUND, "no client has the pid %" PRId64, invocation->pid);
    return IMUX_OK;
}

imux_status run_evict(const struct invocation *invocation, imux_error *error)
{
    const char *id = invocation->operands[0];
    if (!id == !invocation->pid)
        arguments_refuse("evict takes either an ID or --pid");
    json_auto_t *answer = json_pack("{s[]}", "evicted");
    json_t *evicted = report_get(answer, "evicted");
    TRY(id ? evict(invocation, rpc_client_id(id), evicted, error)
           : evict_process(invocation, evicted, error));
    output_show(invocation, answer, view_evicted);
    return IMUX_OK;
}
