#include "broker/admin/admin.h"

#include "broker/admin/reports.h"
#include "shared/util/error.h"

/* Each is either built under the lock, or rendered from a snapshot of these parts. */
static const struct report {
    const char *name;
    json_t *(*build)(const struct admin *admin);
    snapshot_renderer *render;
    unsigned parts;
} reports[] = {
    {"status", .render = render_status, .parts = SNAPSHOT_STATUS},
    {"models", .build = report_models},
    {"classes", .render = render_classes, .parts = SNAPSHOT_CLASSES},
    {"clients", .render = render_clients, .parts = SNAPSHOT_CLIENTS},
    {"resources", .build = report_resources},
    {"counters", .render = render_counters, .parts = SNAPSHOT_STATUS | SNAPSHOT_MODELS | SNAPSHOT_CLASSES},
    {"activity", .render = render_activity,
     .parts = SNAPSHOT_STATUS | SNAPSHOT_MODELS | SNAPSHOT_CLASSES | SNAPSHOT_CLIENTS},
};

imux_status admin_find_client(const struct core *core, const json_t *command, struct client **found,
                              imux_error *error)
{
    const json_t *id = json_object_get(command, "id");
    if (!json_is_integer(id))
        return error_set(error, IMUX_INVALID_ARGUMENT, "the command needs a client's 'id', a whole number");
    list_for_each(struct client, client, &core->clients, lifetime.link) {
        *found = client;
        if (client->id == (uint64_t)json_integer_value(id))
            return IMUX_OK;
    }
    return error_set(error, IMUX_NOT_FOUND, "no client has id %lld", json_integer_value(id));
}

imux_status admin_report(const struct admin *admin, const char *name, const json_t *command,
                         struct answer *answer, imux_error *error)
{
    if (strcmp(name, "client") == 0) {
        struct client *client;
        TRY(admin_find_client(admin->core, command, &client, error));
        answer->json = report_client(admin, client);
        return IMUX_OK;
    }
    for (const struct report *report = reports; report < reports + COUNT_OF(reports); report++) {
        if (strcmp(name, report->name) != 0)
            continue;
        if (report->build)
            answer->json = report->build(admin);
        else
            answer->snapshot = snapshot_take(admin, report->parts, report->render);
        return IMUX_OK;
    }
    return error_set(
        error, IMUX_NOT_FOUND,
        "unknown command '%s', expected status, models, classes, clients, client, resources, counters, "
        "activity, load, reload, unload, evict or drain",
        name);
}

json_t *admin_finish(struct answer answer)
{
    if (!answer.snapshot)
        return answer.json;
    json_t *json = answer.snapshot->render(answer.snapshot);
    snapshot_destroy(answer.snapshot);
    return json;
}
