/*
 * The clients whose rings are being polled, each with its `polling` flag up. It is a dense array, because
 * every ring lies at the same offset in a page: following a list through them would miss the cache at each
 * step. engine/polling.c decides who is in it.
 */
#pragma once

#include "broker/core/client.h"

/* Further clients use nng. */
enum { MAX_POLLED = 4096 };

struct poll_entry {
    const _Atomic uint64_t *head;
    uint64_t read_to; /* never ahead of the ring's real tail */
    struct client *client;
};

struct poll_set {
    size_t count;
    bool is_contended;
    struct client *latest; /* the one whose ring gave the last record, or NULL */
    struct poll_entry entries[MAX_POLLED];
};

void poll_set_add(struct poll_set *set, struct client *client);

/* The last entry takes its place, so walk the set backwards. */
void poll_set_remove(struct poll_set *set, struct client *client);

/* Sets the `contended` flag of the clients that are in the set, and of those to come. */
void poll_set_mark_contended(struct poll_set *set, bool is_contended);

static inline bool poll_entry_is_ready(const struct poll_entry *entry)
{
    return atomic_load_explicit(entry->head, memory_order_relaxed) != entry->read_to;
}
