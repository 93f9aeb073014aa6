#include "broker/core/core_internal.h"
#include "shared/util/error.h"
#include "shared/util/text.h"

#define LOAD_RETRY_PAUSE SECOND

void core_init(struct core *core, struct status_page *page)
{
    core->page = page;
    scheduler_init(&core->scheduler);
    list_init(&core->clients);
    list_init(&core->deadlines);
    list_init(&core->aborted);
    list_init(&core->effects.to_wake);
    list_init(&core->effects.to_pin);
    list_init(&core->effects.to_destroy);
}

void core_set_state(struct core *core, enum broker_state state)
{
    core->state = state;
    core->page->state = state;
    if (state == BROKER_OPERATIONAL)
        core->page->has_served = true;
    if (state == BROKER_DRAINING)
        core->page->is_told_to_stop = true;
}

imux_status core_require_operational(const struct core *core, imux_error *error)
{
    if (core->state == BROKER_OPERATIONAL)
        return IMUX_OK;
    return error_set(error, IMUX_UNAVAILABLE, "the broker is %s",
                     core->state == BROKER_INITIALIZATION ? "still starting" : "shutting down");
}

static imux_status find_class(const struct core *core, const char *name, struct client_class **class,
                              imux_error *error)
{
    char known[IMUX_MAX_MESSAGE] = "";
    for (size_t i = 0; i < core->class_count; i++) {
        *class = &core->classes[i];
        if (!name[0] || strcmp(name, (*class)->config->name) == 0)
            return IMUX_OK;
        text_append(known, sizeof known, "%s'%s'", i ? ", " : "", (*class)->config->name);
    }
    return error_set(error, IMUX_NOT_FOUND, "unknown class '%s', expected %s", name, known);
}

imux_status core_find_room(const struct core *core, const char *class_name, struct client_class **class,
                           imux_error *error)
{
    TRY(core_require_operational(core, error));
    TRY(find_class(core, class_name, class, error));
    const struct class_config *config = (*class)->config;
    if ((*class)->connected < config->clients)
        return IMUX_OK;
    (*class)->turned_away++;
    return error_set(error, IMUX_UNAVAILABLE,
                     "class '%s' is full with %u clients; raise its 'clients' in the broker's config",
                     config->name, config->clients);
}

void core_add_client(struct core *core, struct client *client, int64_t now)
{
    client->id = ++core->clients_ever;
    client->intake.last_active = now;
    client->lifetime.is_held = true;
    client->class->connected++;
    list_append(&core->clients, &client->lifetime.link);
    status_page_add(&core->page->clients, 1);
}

void core_destroy_if_unused(struct core *core, struct client *client)
{
    if (client->lifetime.is_held || !list_is_empty(&client->window.unfinished))
        return;
    list_remove(&client->lifetime.link);
    list_append(&core->effects.to_destroy, &client->lifetime.link);
}

void core_release_client(struct core *core, struct client *client)
{
    client->lifetime.is_held = false;
    core_destroy_if_unused(core, client);
}

void core_forget_version(struct core *core, const struct model_version *version)
{
    list_for_each(struct client, client, &core->clients, lifetime.link)
        if (client->account.history.left == &version->queue.batch_window)
            client->account.history.left = NULL;
}

imux_status core_want_model(struct core *core, struct model *model, int64_t now, imux_error *error)
{
    if (model->load_error.status != IMUX_OK && now - model->load_failed_at < LOAD_RETRY_PAUSE)
        return error_copy(error, &model->load_error);
    model->last_wanted = now;
    if (!model->is_wanted) {
        model->is_wanted = core->effects.models_changed = true;
        model->wanted_turn = core->wants_ever++;
    }
    return IMUX_OK;
}

void core_free_room(struct core *core, struct client_class *class)
{
    class->connected--;
    status_page_add(&core->page->clients, -1);
}

void core_queue_wakeup(struct core *core, struct client *client, enum wakeup_kind kind)
{
    client->wakeups.kinds |= kind;
    if (!list_is_linked(&client->wakeups.link))
        list_append(&core->effects.to_wake, &client->wakeups.link);
}

void core_end_client(struct core *core, struct client *client, const imux_error *reason)
{
    if (client->lifetime.has_ended)
        return;
    client->lifetime.has_ended = true;
    client->lifetime.is_half_closed = client->memory.may_map_lease;
    error_copy(&client->lifetime.close_reason, reason);
    core_queue_wakeup(core, client, WAKEUP_CLOSE);
    poll_set_remove(&core->polled, client);
    /* Newest first: ending a request may end those after it in its chain, but none before. */
    list_for_each_reversed(struct request, request, &client->window.unfinished, link)
        core_abort(core, request, IMUX_CANCELLED);
}
