/*
 * Folders of files that never change, under keys, which all of one user's brokers share. An entry appears
 * whole or not at all, is checked each time that it is opened, and is not evicted while any process has it
 * open.
 */
#pragma once

#include "broker/cache/digest.h"

struct cache_entry {
    char *folder;         /* NULL unless it is open */
    struct cache_key key; /* empty for a draft */
    int lock;
    size_t size;
};

/* Fails if there is no such entry. One that is damaged is removed. */
imux_status cache_open(struct cache_entry *entry, const struct cache_key *key, imux_error *error);

/* The same for a key that was stored as text, which may be NULL or no key at all. */
bool cache_open_by_text(struct cache_entry *entry, const char *text);

/* Opens an empty draft, for the caller to fill. */
imux_status cache_begin(struct cache_entry *draft, imux_error *error);

/*
 * Turns a draft into the entry with this key, or with NULL the digest of its files. If there is one already,
 * that is opened instead. After a failure nothing is open.
 */
imux_status cache_commit(struct cache_entry *draft, const struct cache_key *key, imux_error *error);

/* Accepts a zeroed struct. A draft is removed. */
void cache_close(struct cache_entry *entry);

/* Closes and removes it. */
void cache_discard(struct cache_entry *entry);
