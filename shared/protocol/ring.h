/*
 * A ring of records in shared memory, with one producer and one consumer. Each side keeps its own position in
 * private memory, and the consumer trusts nothing that it reads from the ring.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "shared/util/util.h"

/* Processors fetch cache lines in pairs, so words with different writers stay two lines apart. */
enum { RING_SPACING = 128, RING_CAPACITY = 32 * 1024 };

/* Positions count bytes for ever. A record is a 64-bit size and its bytes, padded to a cache line. */
struct ring {
    _Alignas(RING_SPACING) _Atomic uint64_t head; /* the producer writes it, after the record */
    _Alignas(RING_SPACING) _Atomic uint64_t tail; /* the consumer writes it, after its copy */
    _Alignas(RING_SPACING) char bytes[RING_CAPACITY];
};

struct ring_producer {
    struct ring *ring;
    uint64_t head;
    uint64_t known_tail; /* refreshed only when the ring looks full, to spare a cache miss */
};

struct ring_consumer {
    struct ring *ring;
    uint64_t tail;
    uint64_t known_head;
};

/* Orders a write to shared memory before a later read of it. */
static inline void full_fence(void)
{
#ifdef __SANITIZE_THREAD__
    __sync_synchronize(); /* The same instruction; GCC warns that this sanitizer does not model C11's. */
#else
    atomic_thread_fence(memory_order_seq_cst);
#endif
}

/* False if the record does not fit now. */
bool ring_push(struct ring_producer *producer, const void *record, size_t size);

/* Looks at the producer's position; ring_peek sees only what was there then. False if there is nothing. */
static inline bool ring_refresh(struct ring_consumer *consumer)
{
    consumer->known_head = atomic_load_explicit(&consumer->ring->head, memory_order_acquire);
    return consumer->known_head != consumer->tail;
}

/* Asks for the next record's first lines, which may not have been written yet. */
static inline void ring_prefetch(const struct ring_consumer *consumer)
{
    prefetch_to_read(&consumer->ring->bytes[consumer->tail % RING_CAPACITY]);
    prefetch_to_read(&consumer->ring->bytes[(consumer->tail + CACHE_LINE) % RING_CAPACITY]);
}

enum ring_result { RING_RECORD, RING_EMPTY, RING_CORRUPT };

/* Copies the next record into `record`, which has room for RING_CAPACITY bytes, and leaves it in the ring. */
enum ring_result ring_peek(const struct ring_consumer *consumer, void *record, size_t *size);

/* Drops the record whose size ring_peek gave. */
void ring_pop(struct ring_consumer *consumer, size_t size);
