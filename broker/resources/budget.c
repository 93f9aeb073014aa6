#include "broker/resources/budget.h"

#include "shared/util/util.h"

/* About the pages of our code and of ONNX Runtime's that serving reads. */
#define CODE_SIZE (32 * MIB)

static struct {
    size_t limit;
    budget_room_maker *make_room;
    void *context;
    _Atomic size_t charged, measured;
} budget = {.limit = SIZE_MAX};

void budget_init(size_t limit, budget_room_maker *make_room, void *context)
{
    budget.limit = limit;
    budget.make_room = make_room;
    budget.context = context;
}

size_t budget_limit(void)
{
    return budget.limit;
}

size_t budget_used(void)
{
    return CODE_SIZE + budget.measured + budget.charged;
}

static bool fits(size_t charged, size_t bytes)
{
    return bytes <= budget.limit && CODE_SIZE + budget.measured + charged <= budget.limit - bytes;
}

bool budget_has_room(size_t bytes)
{
    return fits(budget.charged, bytes);
}

void budget_adjust(ptrdiff_t bytes)
{
    budget.charged += (size_t)bytes;
}

void budget_set_measured(size_t bytes)
{
    budget.measured = bytes;
}

imux_status budget_refuse(const char *what, size_t bytes, imux_error *error)
{
    return error_set(
        error, IMUX_OUT_OF_MEMORY,
        "%s needs %zu MiB more, and %zu MiB of the broker's memory budget of %zu MiB are in use, "
        "counting what it has already; see --memory-budget",
        what, align_up(bytes, MIB) / MIB, budget_used() / MIB, budget.limit / MIB);
}

imux_status budget_expect(size_t bytes, imux_error *error)
{
    if (!budget_has_room(bytes) && budget.make_room && bytes <= budget.limit)
        budget.make_room(budget.context, bytes);
    return budget_has_room(bytes) ? IMUX_OK : budget_refuse("it", bytes, error);
}

static bool try_to_charge(size_t bytes)
{
    size_t charged = budget.charged;
    while (fits(charged, bytes))
        if (atomic_compare_exchange_weak(&budget.charged, &charged, charged + bytes))
            return true;
    return false;
}

/* Making room may release the range's own blocks, so it is asked for all that the range can touch. */
static imux_status reserve(const struct page_map *map, struct extent range, size_t *reserved,
                           imux_error *error)
{
    if ((*reserved = page_map_missing(map, range)) == 0 || try_to_charge(*reserved))
        return IMUX_OK;
    if (budget.make_room && *reserved <= budget.limit)
        budget.make_room(budget.context, range.size + ((size_t)2 << map->shift));
    *reserved = page_map_missing(map, range);
    return try_to_charge(*reserved) ? IMUX_OK : budget_refuse("it", *reserved, error);
}

imux_status budget_use_pages(const struct page_map *map, struct extent range, size_t *charged,
                             imux_error *error)
{
    size_t reserved = 0, added = 0;
    if (!page_map_tracks(map, range))
        return IMUX_OK;
    if (error)
        TRY(reserve(map, range, &reserved, error));
    /* The sweeper is a thread of ours, so it does go on. */
    while (!page_map_use(map, range, &added))
        ;
    if (added != reserved)
        budget_adjust((ptrdiff_t)(added - reserved));
    *charged += added;
    return IMUX_OK;
}
