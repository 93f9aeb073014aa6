#include "broker/core/poll_set.h"

void watchlist_add(struct watchlist *list, struct client *client)
{
    if (client->watch || list->count == MAX_WATCHED)
        return;
    client->watch = &list->entries[list->count++];
    *client->watch = (struct watched){&client->board->submissions.head, client->ring.tail, client};
    atomic_store_explicit(&client->board->crowded, list->is_crowded, memory_order_relaxed);
    atomic_store_explicit(&client->board->watching, 1, memory_order_relaxed);
}

void watchlist_remove(struct watchlist *list, struct client *client)
{
    if (!client->watch)
        return;
    *client->watch = list->entries[--list->count];
    client->watch->client->watch = client->watch;
    client->watch = NULL;
    if (list->latest == client)
        list->latest = NULL;
    atomic_store_explicit(&client->board->crowded, 0, memory_order_relaxed);
    atomic_store_explicit(&client->board->watching, 0, memory_order_relaxed);
}

void watchlist_set_crowded(struct watchlist *list, bool is_crowded)
{
    for (size_t i = 0; is_crowded != list->is_crowded && i < list->count; i++)
        atomic_store_explicit(&list->entries[i].client->board->crowded, is_crowded, memory_order_relaxed);
    list->is_crowded = is_crowded;
}
