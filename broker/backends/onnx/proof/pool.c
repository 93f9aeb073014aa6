#include "broker/backends/onnx/proof/pool.h"

#include <stdlib.h>

#include "shared/util/hash.h"

struct pool_block {
    struct pool_block *next;
    max_align_t bytes[];
};

struct table_entry {
    const void *key;
    size_t key_size;
    void *item;
};

void *pool_allocate(struct pool *pool, size_t size)
{
    struct pool_block *block = size < SIZE_MAX / 2 ? calloc(1, sizeof *block + size) : NULL;
    if (!block)
        return NULL;
    block->next = pool->blocks;
    pool->blocks = block;
    return block->bytes;
}

void pool_free(struct pool *pool)
{
    for (struct pool_block *block; (block = pool->blocks); free(block))
        pool->blocks = block->next;
}

static struct table_entry *find_entry(const struct table *table, const void *key, size_t key_size)
{
    for (uint64_t i = hash_add(0, key, key_size);; i++) {
        struct table_entry *entry = &table->entries[i & (table->capacity - 1)];
        if (!entry->item || (entry->key_size == key_size && memcmp(entry->key, key, key_size) == 0))
            return entry;
    }
}

void *table_find(const struct table *table, const void *key, size_t key_size)
{
    return table->capacity ? find_entry(table, key, key_size)->item : NULL;
}

void *table_add(struct table *table, struct pool *pool, const void *key, size_t key_size, void *item)
{
    if (2 * table->count >= table->capacity) {
        struct table larger = {.count = table->count, .capacity = MAX(2 * table->capacity, 8)};
        if (!(larger.entries = pool_allocate(pool, larger.capacity * sizeof *larger.entries)))
            return NULL;
        for (size_t i = 0; i < table->capacity; i++)
            if (table->entries[i].item)
                *find_entry(&larger, table->entries[i].key, table->entries[i].key_size) = table->entries[i];
        *table = larger;
    }
    *find_entry(table, key, key_size) = (struct table_entry){key, key_size, item};
    table->count++;
    return item;
}
