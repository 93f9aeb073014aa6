/*
 * A quick 64-bit hash, for telling contents apart. It does not resist an adversary.
 * Saved weights hold this hash of their model's file, so it must never change.
 */
#pragma once

#include <string.h>

#include "shared/util/util.h"

static inline uint64_t hash_word(uint64_t hash, uint64_t word, size_t size)
{
    hash = (hash ^ word) * 0x9e3779b97f4a7c15 + size;
    return hash ^ hash >> 32;
}

/* Start with a `hash` of 0. */
static inline uint64_t hash_add(uint64_t hash, const void *bytes, size_t size)
{
    uint64_t word = 0;
    size_t whole = size - size % sizeof word;
    for (size_t done = 0; done < whole; done += sizeof word) {
        memcpy(&word, (const char *)bytes + done, sizeof word);
        hash = hash_word(hash, word, size);
    }
    if (whole == size)
        return hash;
    word = 0;
    memcpy(&word, (const char *)bytes + whole, size - whole);
    return hash_word(hash, word, size);
}
