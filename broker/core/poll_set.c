#include "broker/core/poll_set.h"

void poll_set_add(struct poll_set *set, struct client *client)
{
    if (client->intake.polled || set->count == MAX_POLLED)
        return;
    client->intake.polled = &set->entries[set->count++];
    *client->intake.polled =
        (struct poll_entry){&client->shm->submissions.head, client->intake.ring.tail, client};
    atomic_store_explicit(&client->shm->contended, set->is_contended, memory_order_relaxed);
    atomic_store_explicit(&client->shm->polling, 1, memory_order_relaxed);
}

void poll_set_remove(struct poll_set *set, struct client *client)
{
    if (!client->intake.polled)
        return;
    *client->intake.polled = set->entries[--set->count];
    client->intake.polled->client->intake.polled = client->intake.polled;
    client->intake.polled = NULL;
    if (set->latest == client)
        set->latest = NULL;
    atomic_store_explicit(&client->shm->contended, 0, memory_order_relaxed);
    atomic_store_explicit(&client->shm->polling, 0, memory_order_relaxed);
}

void poll_set_mark_contended(struct poll_set *set, bool is_contended)
{
    for (size_t i = 0; is_contended != set->is_contended && i < set->count; i++)
        atomic_store_explicit(&set->entries[i].client->shm->contended, is_contended, memory_order_relaxed);
    set->is_contended = is_contended;
}
