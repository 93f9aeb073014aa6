/* The manager's lifecycle. */
#include "broker/resources/manager.h"

#include <stdlib.h>

#include "broker/resources/manager_internal.h"
#include "shared/util/error.h"

imux_status manager_create(const struct allocator_ops *ops, struct fatal_latch *latch,
                           struct resource_manager **manager, imux_error *error)
{
    *manager = malloc(sizeof **manager);
    if (!*manager)
        return error_from_errno(error, "cannot create a resource manager");
    **manager = (struct resource_manager){.ops = *ops, .latch = latch};
    return IMUX_OK;
}

void manager_destroy(struct resource_manager *manager)
{
    if (!manager)
        return;
    /* A failure stays in the latch, for whoever owns that to report. */
    imux_error latched;
    manager_release_all(manager, &latched);
    owner_table_destroy(&manager->table);
    free(manager);
}

enum lifecycle manager_state(const struct resource_manager *manager)
{
    return fatal_latch_check(manager->latch, NULL) == IMUX_OK ? manager->state : LIFECYCLE_FAILED;
}

const char *lifecycle_name(enum lifecycle state)
{
    static const char *const names[] = {
        [LIFECYCLE_INITIALIZATION] = "Initialization",
        [LIFECYCLE_OPERATIONAL] = "Operational",
        [LIFECYCLE_CLOSED] = "Closed",
        [LIFECYCLE_FAILED] = "Failed",
    };
    return (unsigned)state <= LIFECYCLE_FAILED ? names[state] : "unknown";
}

imux_status manager_fail(struct resource_manager *manager, imux_error *error)
{
    if (error->fatal)
        fatal_latch_set(manager->latch, error);
    return error_known_failure(error->status);
}

imux_status manager_fail_fatally(struct resource_manager *manager, imux_error *error)
{
    error->fatal = true;
    return manager_fail(manager, error);
}

static imux_status require_state(const struct resource_manager *manager, unsigned states, const char *action,
                                 imux_error *error)
{
    TRY(fatal_latch_check(manager->latch, error));
    if (!(states & 1U << manager->state))
        return error_set(error, IMUX_INVALID_STATE, "cannot %s in state %s", action,
                         lifecycle_name(manager->state));
    return IMUX_OK;
}

static imux_status require_holdings(const struct resource_manager *manager, enum holdings holdings,
                                    const char *action, imux_error *error)
{
    static const char *const reasons[] = {
        [HOLDINGS_UNPREPARED] = "are not prepared",
        [HOLDINGS_HELD] = "are already prepared",
        [HOLDINGS_ROLLED_BACK] = "were rolled back",
        [HOLDINGS_TORN_DOWN] = "were torn down",
    };
    if (manager->holdings != holdings)
        return error_set(error, IMUX_INVALID_STATE, "cannot %s: the resources %s", action,
                         reasons[manager->holdings]);
    return IMUX_OK;
}

imux_status manager_require_held(const struct resource_manager *manager, unsigned states, const char *action,
                                 imux_error *error)
{
    TRY(require_state(manager, states, action, error));
    return require_holdings(manager, HOLDINGS_HELD, action, error);
}

/* Reports the cause, unless releasing fails too. After a fatal cause the latch lets nothing be released. */
static imux_status roll_back(struct resource_manager *manager, imux_error *error)
{
    imux_error cause = *error;
    manager->holdings = HOLDINGS_ROLLED_BACK;
    TRY(manager_release_all(manager, error));
    return error_copy(error, &cause);
}

imux_status manager_prepare(struct resource_manager *manager, const struct resource_declaration *declarations,
                            size_t count, imux_error *error)
{
    TRY(require_state(manager, DURING(INITIALIZATION), "prepare", error));
    TRY(require_holdings(manager, HOLDINGS_UNPREPARED, "prepare", error));
    TRY(owner_table_init(&manager->table, declarations, count, error));
    if (manager_acquire_all(manager, error) != IMUX_OK)
        return roll_back(manager, error);
    manager->holdings = HOLDINGS_HELD;
    return IMUX_OK;
}

static imux_status require_ready(const struct resource_manager *manager, imux_error *error)
{
    TRY(manager_require_held(manager, DURING(INITIALIZATION), "activate", error));
    for (size_t i = 0; i < manager->table.count; i++) {
        const struct owner *owner = &manager->table.owners[i];
        if (!owner->resolved) {
            error_write(error, IMUX_INVALID_STATE, "cannot activate with unresolved borrows");
            return owner_blame(owner->id, owner->label, error);
        }
    }
    return IMUX_OK;
}

imux_status manager_activate(struct resource_manager *manager,
                             imux_status (*warm_up)(void *context, imux_error *error), void *context,
                             imux_error *error)
{
    TRY(require_ready(manager, error));
    if (warm_up && warm_up(context, error) != IMUX_OK)
        return manager_fail(manager, error);
    /* A warm-up takes long, and anything may have failed meanwhile. */
    TRY(require_state(manager, DURING(INITIALIZATION), "activate", error));
    manager->state = LIFECYCLE_OPERATIONAL;
    return IMUX_OK;
}

imux_status manager_require_operational(const struct resource_manager *manager, imux_error *error)
{
    return require_state(manager, DURING(OPERATIONAL), "serve", error);
}

imux_status manager_close(struct resource_manager *manager, imux_error *error)
{
    TRY(require_state(manager, DURING(INITIALIZATION) | DURING(OPERATIONAL), "close", error));
    manager->state = LIFECYCLE_CLOSED;
    return IMUX_OK;
}

imux_status manager_teardown(struct resource_manager *manager, imux_error *error)
{
    TRY(manager_require_held(manager, DURING(CLOSED), "tear down", error));
    manager->holdings = HOLDINGS_TORN_DOWN;
    return manager_release_all(manager, error);
}
