#include "broker/core/poll_set.h"

void poll_set_add(struct poll_set *list, struct client *client)
{
    if (client->watch || list->count == MAX_WATCHED)
        return;
    client->watch = &list->entries[list->count++];
    *client->watch = (struct watched){&client->shm->submissions.head, client->ring.tail, client};
    atomic_store_explicit(&client->shm->contended, list->is_crowded, memory_order_relaxed);
    atomic_store_explicit(&client->shm->polling, 1, memory_order_relaxed);
}

void poll_set_remove(struct poll_set *list, struct client *client)
{
    if (!client->watch)
        return;
    *client->watch = list->entries[--list->count];
    client->watch->client->watch = client->watch;
    client->watch = NULL;
    if (list->latest == client)
        list->latest = NULL;
    atomic_store_explicit(&client->shm->contended, 0, memory_order_relaxed);
    atomic_store_explicit(&client->shm->polling, 0, memory_order_relaxed);
}

void poll_set_set_crowded(struct poll_set *list, bool is_crowded)
{
    for (size_t i = 0; is_crowded != list->is_crowded && i < list->count; i++)
        atomic_store_explicit(&list->entries[i].client->shm->contended, is_crowded, memory_order_relaxed);
    list->is_crowded = is_crowded;
}
