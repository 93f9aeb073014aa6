/*
 * The declared resource manager. Everything that a model or a class of clients needs is declared, validated,
 * allocated and resolved before it serves, and released in reverse afterwards.
 *
 *   Initialization -> Operational -> Closed        Nothing goes backwards, and any state may become Failed.
 *
 * Its user serializes all calls. `error` is never NULL.
 */
#pragma once

#include "broker/resources/allocator_ops.h"
#include "broker/resources/fatal.h"

enum lifecycle { LIFECYCLE_INITIALIZATION, LIFECYCLE_OPERATIONAL, LIFECYCLE_CLOSED, LIFECYCLE_FAILED };

struct resource_request {
    uint32_t key; /* unique in its owner, across resources and borrows */
    enum resource_kind kind;
    size_t size; /* 0 for a stream or an event */
    const char *label;
};

enum borrow_kind { BORROW_TENSOR, BORROW_MODEL_DATA, BORROW_STREAM };

enum tensor_direction { TENSOR_INPUT, TENSOR_OUTPUT };

/* Something that an owner uses and somebody else frees. */
struct borrow_request {
    uint32_t key;
    enum borrow_kind kind;
    const char *stage;   /* who lends it */
    const char *binding; /* its name there; NULL for a stream */
};

/* One shape that a borrowed tensor may take. */
struct tensor_profile {
    int32_t id;
    uint32_t rank;
    int64_t shape[IMUX_MAX_RANK];
    size_t size;
};

/* What a borrow resolves to. All but `handle` is for tensors, whose name and profiles their owner keeps. */
struct borrowed {
    void *handle;
    const char *name;
    enum tensor_direction direction;
    imux_dtype dtype;
    size_t capacity;
    const struct tensor_profile *profiles;
    size_t profile_count;
};

/* The manager copies a declaration, strings included. */
struct resource_declaration {
    uint32_t owner; /* nonzero and unique */
    const char *label;
    const struct resource_request *resources;
    size_t resource_count;
    const struct borrow_request *borrows;
    size_t borrow_count;
    size_t container_capacity; /* optional: the size of an arena for the owner's own tables */
};

struct resource_view {
    void *handle;
    size_t size;
};

struct resource_manager;

typedef imux_status (*borrow_resolver)(void *context, const struct borrow_request *request,
                                       struct borrowed *borrowed, imux_error *error);

imux_status manager_create(const struct allocator_ops *ops, struct fatal_latch *latch,
                           struct resource_manager **manager, imux_error *error);

/* Closes and tears down if that has not happened, then frees the manager. Accepts NULL. */
void manager_destroy(struct resource_manager *manager);

/* Failed as soon as the latch is set, by whichever manager. */
enum lifecycle manager_state(const struct resource_manager *manager);
const char *lifecycle_name(enum lifecycle state);

/* Initialization */

/* Validates every declaration, then allocates. Only a refused declaration may be corrected and sent again. */
imux_status manager_prepare(struct resource_manager *manager, const struct resource_declaration *declarations,
                            size_t count, imux_error *error);

/* Makes all of one owner's borrows visible, or none. */
imux_status manager_resolve(struct resource_manager *manager, uint32_t owner, borrow_resolver resolver,
                            void *context, imux_error *error);

/*
 * Zeroed memory from an owner's container arena, on a cache line of its own; each block takes whole lines.
 * Zero bytes give NULL, which may be freed. Freed space is not used again.
 */
imux_status manager_container_allocate(struct resource_manager *manager, uint32_t owner, size_t size,
                                       void **block, imux_error *error);

/* Fatal while Operational, for a block freed before, or for a foreign pointer. Teardown frees the rest. */
imux_status manager_container_free(struct resource_manager *manager, uint32_t owner, void *block,
                                   imux_error *error);

/*
 * Becomes Operational if every borrow is resolved and `warm_up`, which may be NULL, succeeds. That runs
 * during Initialization, and unless its error is fatal a failure leaves the manager there, to be closed.
 */
imux_status manager_activate(struct resource_manager *manager,
                             imux_status (*warm_up)(void *context, imux_error *error), void *context,
                             imux_error *error);

/* Use. Lookups allocate nothing, and clear their output when they fail. */

/* IMUX_OK only while Operational. */
imux_status manager_require_operational(const struct resource_manager *manager, imux_error *error);

imux_status manager_lookup(const struct resource_manager *manager, uint32_t owner, uint32_t key,
                           enum resource_kind kind, struct resource_view *view, imux_error *error);

imux_status manager_lookup_borrow(const struct resource_manager *manager, uint32_t owner, uint32_t key,
                                  enum borrow_kind kind, const struct borrowed **borrowed, imux_error *error);

/* One line of the admin report: a resource that is held, a container arena, or a borrow. */
struct resource_row {
    const char *owner;
    const char *label;
    const char *kind;
    size_t size;
};

void manager_visit(const struct resource_manager *manager,
                   void (*visit)(void *context, const struct resource_row *row), void *context);

/* Teardown */

imux_status manager_close(struct resource_manager *manager, imux_error *error);

/* Once Closed: owners in reverse; in each its events, streams and memory, each reversed, then its arena. */
imux_status manager_teardown(struct resource_manager *manager, imux_error *error);
