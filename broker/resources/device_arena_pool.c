#include "broker/resources/device_arena_pool.h"

#include "shared/util/error.h"
#include "shared/util/log.h"
#include "shared/util/util.h"

enum { OWNER = 1 };
enum { KEY_STREAM, KEY_EVENT };

/* The driver exports whole blocks of this size, so a smaller arena would share its neighbour's. */
#define ARENA_GRAIN (2 * MIB)
#define PART_ALIGNMENT (4 * KIB)
#define DEFAULT_BUDGET (2 * GIB)

imux_status device_arena_pool_default_size(const struct config *config, const struct device *device,
                                           size_t *size, imux_error *error)
{
    size_t count = 0;
    size_t free_bytes = 0;
    size_t total_bytes;
    for (size_t i = 0; i < config->class_count; i++)
        if (config->classes[i].device_arena.input == 0)
            count += config->classes[i].device_arena_count;
    if (device->context)
        TRY(cuda_check(cuda.mem_get_info(&free_bytes, &total_bytes), "measuring free GPU memory", error));
    size_t share = MIN(free_bytes / 10, DEFAULT_BUDGET) / MAX(count, 1);
    *size = MAX(share / ARENA_GRAIN, 1) * ARENA_GRAIN;
    return IMUX_OK;
}

static struct wire_arena lay_out(struct arena_sizes sizes, size_t default_size)
{
    if (sizes.input == 0)
        sizes = (struct arena_sizes){default_size / 2, default_size / 2};
    size_t input = align_up(sizes.input, PART_ALIGNMENT);
    return (struct wire_arena){{0, input}, {input, align_up(input + sizes.output, ARENA_GRAIN) - input}};
}

static imux_status declare(struct device_arena_pool *pool, uint32_t count, imux_error *error)
{
    static const struct resource_request requests[] = {{KEY_STREAM, RESOURCE_STREAM, 0, "zeroing"},
                                                       {KEY_EVENT, RESOURCE_EVENT, 0, "end of zeroing"}};
    struct resource_declaration declaration = {.owner = OWNER,
                                               .label = "device arenas",
                                               .resources = requests,
                                               .resource_count = count ? COUNT_OF(requests) : 0,
                                               .container_capacity = count * sizeof(struct device_arena)};
    return manager_prepare(pool->manager, &declaration, 1, error);
}

static imux_status look_up(struct device_arena_pool *pool, uint32_t count, imux_error *error)
{
    struct resource_view view;
    void *table;
    TRY(manager_lookup(pool->manager, OWNER, KEY_STREAM, RESOURCE_STREAM, &view, error));
    pool->stream = view.handle;
    TRY(manager_lookup(pool->manager, OWNER, KEY_EVENT, RESOURCE_EVENT, &view, error));
    pool->event = view.handle;
    TRY(manager_container_allocate(pool->manager, OWNER, count * sizeof *pool->arenas, &table, error));
    pool->arenas = table;
    return IMUX_OK;
}

static imux_status try_export(bool as_vmm, struct fatal_latch *latch, imux_error *error)
{
    struct device_arena arena;
    TRY(device_arena_open(&arena, ARENA_GRAIN, as_vmm, latch, error));
    imux_status status = device_arena_export(&arena, error);
    if (status != IMUX_OK && error->fatal)
        fatal_latch_set(latch, error);
    device_arena_close(&arena);
    return status;
}

/* No attribute tells whether exporting works. Where it does not, host tensors still do, and a lease says why.
 */
static imux_status choose_export(struct device_arena_pool *pool, struct fatal_latch *latch, bool *as_vmm,
                                 imux_error *error)
{
    imux_error *failure = &pool->export_error;
    imux_error second;
    *as_vmm = pool->device->export == EXPORT_VMM;
    if (try_export(*as_vmm, latch, failure) == IMUX_OK)
        return IMUX_OK;
    TRY(fatal_latch_check(latch, error));
    if (pool->device->export != EXPORT_AUTO || failure->status == IMUX_OUT_OF_MEMORY)
        return error_copy(error, failure);
    if ((*as_vmm = try_export(true, latch, &second) == IMUX_OK)) {
        error_clear(failure);
        return IMUX_OK;
    }
    error_add_context(failure, "%s; before that", second.message);
    log_line("class '%s' cannot open its device arenas: %s", pool->config->name, failure->message);
    return fatal_latch_check(latch, error);
}

static imux_status open_arenas(struct device_arena_pool *pool, uint32_t count, struct fatal_latch *latch,
                               imux_error *error)
{
    bool as_vmm;
    TRY(look_up(pool, count, error));
    TRY(choose_export(pool, latch, &as_vmm, error));
    while (pool->count < count) {
        struct device_arena *arena = &pool->arenas[pool->count];
        TRY(device_arena_open(arena, wire_arena_size(&pool->layout), as_vmm, latch, error));
        pool->count++;
        TRY(device_arena_pool_zero(pool, arena, error));
        if (pool->export_error.status == IMUX_OK)
            TRY(device_arena_export(arena, error));
    }
    return IMUX_OK;
}

static imux_status prepare(struct device_arena_pool *pool, struct fatal_latch *latch, imux_error *error)
{
    uint32_t count = pool->device->context ? pool->config->device_arena_count : 0;
    TRY(manager_create(&system_allocator_ops, latch, &pool->manager, error));
    TRY(declare(pool, count, error));
    if (count)
        TRY(open_arenas(pool, count, latch, error));
    return manager_activate(pool->manager, NULL, NULL, error);
}

imux_status device_arena_pool_open(struct device_arena_pool *pool, const struct class_config *config,
                                   const struct device *device, size_t default_arena_size,
                                   struct fatal_latch *latch, imux_error *error)
{
    *pool = (struct device_arena_pool){
        .config = config, .device = device, .layout = lay_out(config->device_arena, default_arena_size)};
    return error_within(prepare(pool, latch, error), error, "class '%s'", config->name);
}

void device_arena_pool_close(struct device_arena_pool *pool)
{
    for (uint32_t i = pool->count; i-- > 0;)
        if (!pool->arenas[i].leased)
            device_arena_close(&pool->arenas[i]);
    manager_destroy(pool->manager);
}

imux_status device_arena_pool_lease(struct device_arena_pool *pool, struct device_arena **arena,
                                    imux_error *error)
{
    const char *name = pool->config->name;
    TRY(manager_require_operational(pool->manager, error));
    if (!pool->device->context)
        return error_set(error, IMUX_UNSUPPORTED, "the broker has no GPU: %s", pool->device->absence.message);
    if (pool->count == 0)
        return error_set(error, IMUX_UNSUPPORTED, "class '%s' declares no device arenas", name);
    if (pool->leased == pool->count)
        return error_set(error, IMUX_OUT_OF_MEMORY,
                         "all %u device arenas of class '%s' are in use; raise device_arena.count in the "
                         "broker's config",
                         pool->count, name);
    for (*arena = pool->arenas; (*arena)->leased;)
        ++*arena;
    (*arena)->leased = true;
    pool->leased++;
    return IMUX_OK;
}

imux_status device_arena_pool_zero(const struct device_arena_pool *pool, const struct device_arena *arena,
                                   imux_error *error)
{
    size_t size = wire_arena_size(&pool->layout);
    TRY(cuda_check(cuda.set_bytes((CUdeviceptr)arena->base, 0, size, pool->stream), "zeroing a device arena",
                   error));
    return device_wait(pool->stream, pool->event, error);
}

void device_arena_pool_take_back(struct device_arena_pool *pool, struct device_arena *arena)
{
    arena->leased = false;
    pool->leased--;
}
