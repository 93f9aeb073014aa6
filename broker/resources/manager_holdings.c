/* Every call that the manager makes through its allocator ops. */
#include "broker/resources/manager_internal.h"
#include "shared/util/error.h"

static void blame(const struct owner *owner, const struct resource *resource, const char *verb,
                  imux_error *error)
{
    const struct resource_request *request = &resource->request;
    const char *kind = resource_kind_name(request->kind);
    if (resource_is_memory(request->kind))
        error_add_context(error, "cannot %s %zu bytes of %s memory for '%s'", verb, request->size, kind,
                          request->label);
    else
        error_add_context(error, "cannot %s %s '%s'", verb, kind, request->label);
    owner_blame(owner->id, owner->label, error);
}

static imux_status acquire(struct resource_manager *manager, struct owner *owner, struct resource *resource,
                           imux_error *error)
{
    TRY(fatal_latch_check(manager->latch, error));
    imux_status status = manager->ops.acquire(manager->ops.context, resource->request.kind,
                                              resource->request.size, &resource->handle, error);
    if (status == IMUX_OK && resource->handle)
        return IMUX_OK;
    if (status == IMUX_OK)
        error_write(error, IMUX_INVALID_STATE, "success came with a null handle");
    blame(owner, resource, "acquire", error);
    return status == IMUX_OK ? manager_fail_fatally(manager, error) : manager_fail(manager, error);
}

static imux_status acquire_arena(struct resource_manager *manager, struct owner *owner, imux_error *error)
{
    if (owner->arena.request.size == 0)
        return IMUX_OK;
    TRY(acquire(manager, owner, &owner->arena, error));
    owner->container.memory = owner->arena.handle;
    owner->container.capacity = owner->arena.request.size;
    return IMUX_OK;
}

imux_status manager_acquire_all(struct resource_manager *manager, imux_error *error)
{
    struct owner *owners = manager->table.owners;
    for (size_t i = 0; i < manager->table.count; i++)
        TRY(acquire_arena(manager, &owners[i], error));
    for (size_t i = 0; i < manager->table.count; i++)
        for (size_t j = 0; j < owners[i].resource_count; j++)
            TRY(acquire(manager, &owners[i], &owners[i].resources[j], error));
    return IMUX_OK;
}

static imux_status release(struct resource_manager *manager, const struct owner *owner,
                           struct resource *resource, imux_error *error)
{
    if (!resource->handle)
        return IMUX_OK;
    TRY(fatal_latch_check(manager->latch, error));
    if (manager->ops.release(manager->ops.context, resource->request.kind, resource->request.size,
                             resource->handle, error) != IMUX_OK) {
        blame(owner, resource, "release", error);
        return manager_fail_fatally(manager, error);
    }
    resource->handle = NULL;
    return IMUX_OK;
}

imux_status manager_release_all(struct resource_manager *manager, imux_error *error)
{
    for (size_t i = manager->table.count; i-- > 0;) {
        struct owner *owner = &manager->table.owners[i];
        for (size_t j = owner->resource_count; j-- > 0;)
            TRY(release(manager, owner, &owner->resources[j], error));
        TRY(release(manager, owner, &owner->arena, error));
    }
    return IMUX_OK;
}
