/* The output parts of one client's arenas, as a response allocator. It has a lock of its own. */
#pragma once

#include <pthread.h>

#include "broker/resources/host_arena.h"
#include "shared/protocol/ranges.h"
#include "shared/protocol/wire.h"

/* A buffer's id on the wire is its range's id, plus RANGES_MAX on the device. */
enum { OUTPUT_IDS = 2 * RANGES_MAX };

struct output_part {

    size_t offset;
    struct ranges ranges;
};

/* Large: keep it in pages that start zeroed and untouched. */
struct outputs {
    imux_allocator allocator;
    pthread_mutex_t lock;
    struct output_part parts[2]; /* by imux_memory */
    struct host_arena *host;
    char *device;           /* NULL until it is attached */
    _Atomic size_t charged; /* to the memory budget */
    uint32_t spare;         /* a large host buffer that has been released, but is still allocated; or 0 */
    struct page_states host_pages;
    atomic_bool given[OUTPUT_IDS]; /* the client holds it, and so may release it */
};

/* Call outputs_destroy whatever it returns. */
imux_status outputs_init(struct outputs *outputs, struct host_arena *host, imux_error *error);
void outputs_destroy(struct outputs *outputs);

/* Sets up the bookkeeping of a device arena's output part. It is used once the arena is attached. */
imux_status outputs_plan_device(struct outputs *outputs, struct wire_span part, imux_error *error);
void outputs_attach_device(struct outputs *outputs, char *arena);

/* Gives back the idle pages of the host arena's part, from offset `from` on. */
void outputs_sweep(struct outputs *outputs, size_t from, struct sweep *sweep);

/* Passes an allocation to the client. */
struct wire_place outputs_give(struct outputs *outputs, const imux_allocation *allocation);

/* False if the client does not hold that buffer. */
bool outputs_take_back(struct outputs *outputs, uint32_t id);

size_t outputs_bytes_in_use(struct outputs *outputs, imux_memory memory);

/* How many buffers the client holds. */
size_t outputs_count_given(struct outputs *outputs, imux_memory memory);
