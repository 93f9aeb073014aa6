/* What an owner does with a prepared manager: resolve borrows, look things up, use its container arena. */
#include "broker/resources/borrow.h"
#include "broker/resources/manager_internal.h"
#include "shared/util/error.h"

#define UNTIL_CLOSED (DURING(INITIALIZATION) | DURING(OPERATIONAL))

static imux_status find_owner(const struct resource_manager *manager, uint32_t id, unsigned states,
                              const char *action, struct owner **owner, imux_error *error)
{
    TRY(manager_require_held(manager, states, action, error));
    *owner = owner_table_find(&manager->table, id);
    if (!*owner)
        return error_set(error, IMUX_INVALID_ARGUMENT, "cannot %s: there is no owner %u", action, id);
    return IMUX_OK;
}

/* Borrows */

static imux_status resolve_all(struct owner *owner, borrow_resolver resolver, void *context,
                               imux_error *error)
{
    if (owner->resolved)
        return error_set(error, IMUX_INVALID_ARGUMENT, "it has no borrows left to resolve");
    for (size_t i = 0; i < owner->borrow_count; i++) {
        struct borrow *borrow = &owner->borrows[i];
        borrow->result = (struct borrowed){0};
        if (resolver(context, &borrow->request, &borrow->result, error) != IMUX_OK ||
            borrow_check_result(&borrow->request, &borrow->result, error) != IMUX_OK) {
            error_add_context(error, "cannot borrow key %u from '%s'", borrow->request.key,
                              borrow->request.stage);
            return error_known_failure(error->status);
        }
    }
    owner->resolved = true;
    return IMUX_OK;
}

imux_status manager_resolve(struct resource_manager *manager, uint32_t owner, borrow_resolver resolver,
                            void *context, imux_error *error)
{
    struct owner *found;
    TRY(find_owner(manager, owner, DURING(INITIALIZATION), "resolve borrows", &found, error));
    if (resolve_all(found, resolver, context, error) == IMUX_OK)
        return IMUX_OK;
    owner_blame(owner, found->label, error);
    return manager_fail(manager, error);
}

/* Lookups */

static imux_status missing(const struct owner *owner, uint32_t key, const char *kind, imux_error *error)
{
    error_write(error, IMUX_INVALID_STATE, "key %u names nothing of kind '%s'", key, kind);
    return owner_blame(owner->id, owner->label, error);
}

imux_status manager_lookup(const struct resource_manager *manager, uint32_t owner, uint32_t key,
                           enum resource_kind kind, struct resource_view *view, imux_error *error)
{
    *view = (struct resource_view){0};
    struct owner *found;
    TRY(find_owner(manager, owner, UNTIL_CLOSED, "look up a resource", &found, error));
    for (size_t i = 0; i < found->resource_count; i++) {
        const struct resource *resource = &found->resources[i];
        if (resource->request.key == key && resource->request.kind == kind) {
            *view = (struct resource_view){.handle = resource->handle, .size = resource->request.size};
            return IMUX_OK;
        }
    }
    return missing(found, key, resource_kind_name(kind), error);
}

static size_t visible_borrows(const struct owner *owner)
{
    return owner->resolved ? owner->borrow_count : 0;
}

imux_status manager_lookup_borrow(const struct resource_manager *manager, uint32_t owner, uint32_t key,
                                  enum borrow_kind kind, const struct borrowed **borrowed, imux_error *error)
{
    *borrowed = NULL;
    struct owner *found;
    TRY(find_owner(manager, owner, UNTIL_CLOSED, "look up a borrow", &found, error));
    for (size_t i = 0; i < visible_borrows(found); i++) {
        const struct borrow *borrow = &found->borrows[i];
        if (borrow->request.key == key && borrow->request.kind == kind) {
            *borrowed = &borrow->result;
            return IMUX_OK;
        }
    }
    return missing(found, key, borrow_kind_name(kind), error);
}

/* Container arenas */

imux_status manager_container_allocate(struct resource_manager *manager, uint32_t owner, size_t size,
                                       void **block, imux_error *error)
{
    *block = NULL;
    struct owner *found;
    TRY(find_owner(manager, owner, DURING(INITIALIZATION), "allocate a container block", &found, error));
    if (container_allocate(&found->container, size, block, error) != IMUX_OK)
        return owner_blame(owner, found->label, error);
    return IMUX_OK;
}

imux_status manager_container_free(struct resource_manager *manager, uint32_t owner, void *block,
                                   imux_error *error)
{
    if (!block)
        return IMUX_OK;
    struct owner *found;
    TRY(find_owner(manager, owner, UNTIL_CLOSED | DURING(CLOSED), "free a container block", &found, error));
    if (manager->state == LIFECYCLE_OPERATIONAL)
        error_write(error, IMUX_INVALID_STATE, "a container block was freed in state Operational");
    else if (container_free(&found->container, block, error) == IMUX_OK)
        return IMUX_OK;
    owner_blame(owner, found->label, error);
    return manager_fail_fatally(manager, error);
}

/* The report */

static struct resource_row resource_row(const struct owner *owner, const struct resource_request *request)
{
    return (struct resource_row){owner->label, request->label, resource_kind_name(request->kind),
                                 request->size};
}

static struct resource_row borrow_row(const struct owner *owner, const struct borrow *borrow)
{
    const struct borrow_request *request = &borrow->request;
    return (struct resource_row){owner->label, request->binding ? request->binding : request->stage,
                                 borrow_kind_name(request->kind), borrow->result.capacity};
}

void manager_visit(const struct resource_manager *manager,
                   void (*visit)(void *context, const struct resource_row *row), void *context)
{
    if (manager->holdings != HOLDINGS_HELD)
        return;
    for (size_t i = 0; i < manager->table.count; i++) {
        const struct owner *owner = &manager->table.owners[i];
        struct resource_row row = resource_row(owner, &owner->arena.request);
        if (owner->arena.handle)
            visit(context, &row);
        for (size_t j = 0; j < owner->resource_count; j++) {
            row = resource_row(owner, &owner->resources[j].request);
            visit(context, &row);
        }
        for (size_t j = 0; j < visible_borrows(owner); j++) {
            row = borrow_row(owner, &owner->borrows[j]);
            visit(context, &row);
        }
    }
}
