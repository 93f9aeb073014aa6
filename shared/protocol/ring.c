#include "shared/protocol/ring.h"

#include <string.h>

#include "shared/util/util.h"

static size_t footprint(size_t size)
{
    return align_up(sizeof(uint64_t) + size, CACHE_LINE);
}

/* Where the bytes of the record at `position` start, and how many come before the ring wraps. */
static size_t locate(uint64_t position, size_t size, size_t *before_wrap)
{
    size_t start = position % RING_CAPACITY + sizeof(uint64_t);
    *before_wrap = MIN(size, RING_CAPACITY - start);
    return start;
}

static _Atomic uint64_t *size_word(struct ring *ring, uint64_t position)
{
    return (_Atomic uint64_t *)(void *)&ring->bytes[position % RING_CAPACITY];
}

bool ring_push(struct ring_producer *producer, const void *record, size_t size)
{
    struct ring *ring = producer->ring;
    uint64_t end = producer->head + footprint(size);
    if (end - producer->known_tail > RING_CAPACITY) {
        producer->known_tail = atomic_load_explicit(&ring->tail, memory_order_acquire);
        if (end - producer->known_tail > RING_CAPACITY)
            return false;
    }
    size_t first;
    size_t start = locate(producer->head, size, &first);
    atomic_store_explicit(size_word(ring, producer->head), size, memory_order_relaxed);
    memcpy(ring->bytes + start, record, first);
    memcpy(ring->bytes, (const char *)record + first, size - first);
    producer->head = end;
    atomic_store_explicit(&ring->head, end, memory_order_release);
    return true;
}

enum ring_result ring_peek(const struct ring_consumer *consumer, void *record, size_t *size)
{
    struct ring *ring = consumer->ring;
    uint64_t available = consumer->known_head - consumer->tail;
    if (available == 0)
        return RING_EMPTY;
    /* Atomic, so that the compiler reads it once however the producer changes it. */
    *size = atomic_load_explicit(size_word(ring, consumer->tail), memory_order_relaxed);
    if (available > RING_CAPACITY || *size > RING_CAPACITY || footprint(*size) > available)
        return RING_CORRUPT;
    size_t first;
    size_t start = locate(consumer->tail, *size, &first);
    memcpy(record, ring->bytes + start, first);
    memcpy((char *)record + first, ring->bytes, *size - first);
    return RING_RECORD;
}

void ring_pop(struct ring_consumer *consumer, size_t size)
{
    consumer->tail += footprint(size);
    atomic_store_explicit(&consumer->ring->tail, consumer->tail, memory_order_release);
}
