/* Memory that is freed all at once, and a hash table that lives in it. */
#pragma once

#include <stddef.h>

/* Starts zeroed. */
struct pool {
    struct pool_block *blocks;
};

/* Zeroed, or NULL. */
void *pool_allocate(struct pool *pool, size_t size);

void pool_free(struct pool *pool);

/* Starts zeroed. */
struct table {
    struct table_entry *entries;
    size_t count, capacity; /* 0, or a power of two */
};

void *table_find(const struct table *table, const void *key, size_t key_size);

/* The key is new, and lasts as long as the table. Returns `item`, or NULL without memory. */
void *table_add(struct table *table, struct pool *pool, const void *key, size_t key_size, void *item);
