#include "broker/admin/limits.h"

/* A refusal is over in an instant, and counts for this long, so that a report each second sees it. */
#define LATELY (2 * SECOND)

const char *limit_name(enum limit limit)
{
    static const char *const names[] = {"quarantine",    "memory",    "arena",        "priority",
                                        "weight_update", "instances", "workers",      "batching",
                                        "window",        "clients",   "device_arenas"};
    _Static_assert(1 << COUNT_OF(names) == LIMIT_END, "each limit has a name");
    return names[__builtin_ctz(limit)];
}

static unsigned limit_if(bool binds, enum limit limit)
{
    return binds ? limit : 0;
}

/* A client may have written anything, or have another clock. */
static bool is_recent(int64_t time, int64_t now)
{
    return time != 0 && time > now - LATELY && time < now + LATELY;
}

/* What its waiting jobs wait for. */
static unsigned limits_of_queue(const struct admin *admin, const struct version_queue *queue, int64_t now)
{
    if (queue->queued == 0)
        return 0;
    if (queue->is_paused)
        return LIMIT_WEIGHT_UPDATE;
    if (list_is_linked(&queue->held_link))
        return scheduler_lacks_worker_for(&admin->core->scheduler, queue) ? LIMIT_WORKERS : LIMIT_BATCHING;
    return limit_if(now < version_of(queue)->quarantine.isolated_until, LIMIT_QUARANTINE) |
           limit_if(list_is_empty(&queue->idle_instances), LIMIT_INSTANCES) |
           limit_if(workers_are_all_busy(admin->workers), LIMIT_WORKERS);
}

unsigned limits_of_model(const struct admin *admin, const struct model *model, int64_t now)
{
    return model_check_enabled(model, now, NULL) == IMUX_OK
               ? limits_of_queue(admin, &model->current->queue, now)
               : LIMIT_QUARANTINE;
}

unsigned limits_of_class(const struct client_class *class)
{
    return limit_if(class->connected == class->config->clients, LIMIT_CLIENTS) |
           limit_if(class->device_arenas.count > 0 &&
                        class->device_arenas.leased == class->device_arenas.count,
                    LIMIT_DEVICE_ARENAS);
}

/* By a job for the same model, or by one that will take the next free worker. */
static bool is_outranked(const struct admin *admin, const struct job *job)
{
    const struct job *front = list_first(&job->queue->heads, struct job, queue_link);
    const struct job *next =
        workers_are_all_busy(admin->workers) ? scheduler_next(&admin->core->scheduler) : NULL;
    return MAX(front->account->priority, next ? next->account->priority : 0) > job->account->priority;
}

static unsigned own_limits(const struct client *client, int64_t now)
{
    bool is_full = sequencer_in_flight(&client->window.sequencer) == client->window.sequencer.capacity;
    return limit_if(is_recent(client->last_quarantined, now), LIMIT_QUARANTINE) |
           limit_if(is_recent(client->last_out_of_memory, now), LIMIT_MEMORY) |
           limit_if(is_recent(client->shm->arena_was_full, now), LIMIT_ARENA) |
           limit_if(is_full || is_recent(client->shm->window_was_full, now), LIMIT_WINDOW);
}

unsigned limits_of_client(const struct admin *admin, const struct client *client, int64_t now,
                          const struct model **awaited)
{
    unsigned limits = own_limits(client, now);
    *awaited = NULL;
    list_for_each(struct job, head, &client->account.heads, account_link) {
        unsigned found =
            limits_of_queue(admin, head->queue, now) | limit_if(is_outranked(admin, head), LIMIT_PRIORITY);
        if (found && !*awaited)
            *awaited = version_of(head->queue)->model;
        limits |= found;
    }
    return limits;
}
