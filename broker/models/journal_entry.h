/* What it takes to load a model again after a restart. The journal is an object of these, by name. */
#pragma once

#include <jansson.h>

#include "broker/cache/digest.h"
#include "shared/abi/public_types.h"

struct journal_entry {
    bool is_configured; /* the config has a model of this name, which `changes` overrides */
    json_t *changes;    /* borrowed */
    json_int_t version;
    json_int_t stamp;      /* of its files, or 0 if they have never been read */
    struct cache_key copy; /* of them, or empty */
    json_int_t since;      /* crashes before this time were another version's */
};

/* False if there is none. */
bool journal_entry_find(json_t *entries, const char *name, struct journal_entry *entry);

imux_status journal_entry_store(json_t *entries, const char *name, const struct journal_entry *entry,
                                imux_error *error);

/* Files that have changed without a reload make a new version, which no earlier crash counts against. */
void journal_entry_renew(struct journal_entry *entry);
