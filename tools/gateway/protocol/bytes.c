#include "tools/gateway/protocol/bytes.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "shared/util/util.h"

#define FIRST_CAPACITY 512
/* Up to here a buffer is not counted, so that no crowd of large bodies can shut out small ones. */
#define FREE_CAPACITY (64 * KIB)

static size_t budget = SIZE_MAX;
static atomic_size_t taken;
static atomic_bool has_freed_large;

void bytes_set_budget(size_t size)
{
    budget = size;
}

bool bytes_are_scarce(void)
{
    return taken > budget / 2;
}

bool bytes_have_freed_large(void)
{
    return has_freed_large && atomic_exchange(&has_freed_large, false);
}

static size_t cost_of(size_t capacity)
{
    return capacity > FREE_CAPACITY ? capacity : 0;
}

bool bytes_are_counted(const struct bytes *bytes)
{
    return cost_of(bytes->capacity) > 0;
}

static bool resize(struct bytes *bytes, size_t capacity)
{
    size_t cost = cost_of(capacity) - cost_of(bytes->capacity);
    /* The last quarter is kept for bodies of moderate size. */
    size_t allowed = capacity > budget / 32 ? budget - budget / 4 : budget;
    bool is_affordable = cost == 0 || atomic_fetch_add(&taken, cost) + cost <= allowed;
    char *data = is_affordable ? realloc(bytes->data, capacity) : NULL;
    if (!data) {
        taken -= cost;
        return false;
    }
    bytes->data = data;
    bytes->capacity = capacity;
    return true;
}

bool bytes_grow(struct bytes *bytes, size_t more)
{
    size_t needed = bytes->size + more + 1;
    size_t roomy = MAX(bytes->capacity + bytes->capacity / 2, FIRST_CAPACITY);
    if (needed <= bytes->expected + 1)
        roomy = MIN(roomy, bytes->expected + 1);
    bytes->is_refused = bytes->is_refused || !resize(bytes, MAX(needed, roomy));
    return !bytes->is_refused;
}

imux_status bytes_check(const struct bytes *bytes, imux_error *error)
{
    if (bytes->is_refused)
        return error_set(error, IMUX_WOULD_BLOCK,
                         "bodies fill the gateway's memory (--memory): try later, or use binary tensors");
    return IMUX_OK;
}

void bytes_free(struct bytes *bytes)
{
    if (bytes_are_counted(bytes)) {
        taken -= bytes->capacity;
        has_freed_large = true;
    }
    free(bytes->data);
    *bytes = (struct bytes){.data = NULL};
}
