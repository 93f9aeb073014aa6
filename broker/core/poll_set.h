/*
 * The clients whose rings are being watched, each with its flag up. It is a dense array, because every board
 * lies at the start of a page: following a list through them would miss the cache at each step.
 */
#pragma once

#include "broker/core/client.h"

/* Further clients use nng. */
enum { MAX_WATCHED = 4096 };

/* With this many, whoever takes a spinner's core is probably one of them. */
enum { CROWD = 3 };

struct watched {
    const _Atomic uint64_t *head;
    uint64_t drained_to; /* never ahead of the ring's real tail */
    struct client *client;
};

struct poll_set {
    size_t count;
    bool is_crowded;
    struct client *latest; /* the one whose ring gave the last record, or NULL */
    struct watched entries[MAX_WATCHED];
};

void poll_set_add(struct poll_set *list, struct client *client);

/* The last entry takes its place, so walk the list backwards. */
void poll_set_remove(struct poll_set *list, struct client *client);

/* Tells the watched clients, and those to come. */
void poll_set_set_crowded(struct poll_set *list, bool is_crowded);

static inline bool watched_has_news(const struct watched *entry)
{
    return atomic_load_explicit(entry->head, memory_order_relaxed) != entry->drained_to;
}
