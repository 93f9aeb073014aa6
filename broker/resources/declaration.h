/* The manager's own, validated copy of the declarations, with room for what each one comes to hold. */
#pragma once

#include "broker/resources/container.h"
#include "broker/resources/manager.h"

struct resource {
    struct resource_request request;
    void *handle; /* NULL unless held */
};

struct borrow {
    struct borrow_request request;
    struct borrowed result; /* valid once the owner's borrows are resolved */
};

struct owner {
    uint32_t id;
    const char *label;
    struct resource *resources; /* in the order of acquisition: memory, streams, events */
    size_t resource_count;
    struct borrow *borrows;
    size_t borrow_count;
    bool resolved;
    struct resource arena; /* of size 0 if the owner declared none */
    struct container container;
    char *strings;
};

/* Starts zeroed. */
struct owner_table {
    struct owner *owners; /* as declared */
    struct owner **by_id;
    size_t count;
};

/* Validates and copies. A failure leaves the table empty. */
imux_status owner_table_init(struct owner_table *table, const struct resource_declaration *declarations,
                             size_t count, imux_error *error);

/* Frees the copies, but nothing that came through the allocator ops. */
void owner_table_destroy(struct owner_table *table);

/* NULL if there is none. */
struct owner *owner_table_find(const struct owner_table *table, uint32_t id);

/* Names the owner in `error`, and returns that error's status. */
imux_status owner_blame(uint32_t id, const char *label, imux_error *error);
