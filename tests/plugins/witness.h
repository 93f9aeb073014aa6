/*
 * A plugin that can be batched and padded, and that notes each row that it runs in a file which tests share.
 *
 * Inputs    tag      int64 [n]: witness_tag for a row that is to be noted
 *           x        int32 [n, length]
 * Outputs   y        int32 [n, length]: witness_answer of each element
 * Options   factor   default 1
 *           record   a file that holds a struct witness_record
 *
 * $WITNESS_DEFECT spoils every 16th noted run: wrong, twice, unnoted, refuse, memory, descriptor or mapping.
 */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

enum { WITNESS_SENDERS = 64, WITNESS_MEMORY = 1024, WITNESS_MARK = 0x5a5a };

struct witness_record {
    _Atomic uint64_t reruns;
    _Atomic uint64_t latest[WITNESS_SENDERS][WITNESS_MEMORY]; /* the tags of each sender's last rows */
};

/* A sender's numbers only grow, and fewer than WITNESS_MEMORY are in flight. */
static inline uint64_t witness_tag(uint64_t sender, uint64_t number)
{
    return (uint64_t)WITNESS_MARK << 48 | sender << 40 | number;
}

static inline _Atomic uint64_t *witness_entry(struct witness_record *record, uint64_t tag)
{
    return &record->latest[(tag >> 40) % WITNESS_SENDERS][tag % WITNESS_MEMORY];
}

static inline uint32_t witness_answer(uint32_t x, uint64_t tag, uint32_t factor)
{
    return x * factor + (uint32_t)(tag ^ tag >> 24);
}
