#include "broker/resources/declaration.h"

#include <stdlib.h>
#include <string.h>

#include "broker/resources/borrow.h"
#include "shared/util/error.h"

imux_status owner_blame(uint32_t id, const char *label, imux_error *error)
{
    if (label && label[0])
        error_add_context(error, "%s", label);
    else
        error_add_context(error, "owner %u", id);
    return error_known_failure(error->status);
}

/* Validation */

static imux_status check_request(const struct resource_request *request, imux_error *error)
{
    if ((unsigned)request->kind > RESOURCE_EVENT)
        return error_set(error, IMUX_INVALID_ARGUMENT, "%d is not a kind of resource", (int)request->kind);
    if (!resource_is_memory(request->kind) && request->size != 0)
        return error_set(error, IMUX_INVALID_ARGUMENT, "only memory has a size");
    if (resource_is_memory(request->kind) && (request->size == 0 || request->size > PTRDIFF_MAX))
        return error_set(error, IMUX_INVALID_ARGUMENT, "size is %zu, expected 1 to %td bytes", request->size,
                         PTRDIFF_MAX);
    return IMUX_OK;
}

/* A declaration's entries are its resources, followed by its borrows. */
static uint32_t entry_key(const struct resource_declaration *declaration, size_t index)
{
    size_t resources = declaration->resource_count;
    return index < resources ? declaration->resources[index].key
                             : declaration->borrows[index - resources].key;
}

static imux_status check_entry(const struct resource_declaration *declaration, size_t index,
                               imux_error *error)
{
    for (size_t i = 0; i < index; i++)
        if (entry_key(declaration, i) == entry_key(declaration, index))
            return error_set(error, IMUX_INVALID_ARGUMENT, "declared twice");
    if (index < declaration->resource_count)
        return check_request(&declaration->resources[index], error);
    return borrow_check_request(&declaration->borrows[index - declaration->resource_count], error);
}

static imux_status check_declaration(const struct resource_declaration *declaration, imux_error *error)
{
    if (declaration->owner == 0)
        return error_set(error, IMUX_INVALID_ARGUMENT, "an owner's number must not be 0");
    if (declaration->container_capacity > PTRDIFF_MAX)
        return error_set(error, IMUX_INVALID_ARGUMENT,
                         "container capacity is %zu, expected at most %td bytes",
                         declaration->container_capacity, PTRDIFF_MAX);
    for (size_t i = 0; i < declaration->resource_count + declaration->borrow_count; i++)
        if (check_entry(declaration, i, error) != IMUX_OK) {
            error_add_context(error, "key %u", entry_key(declaration, i));
            return IMUX_INVALID_ARGUMENT;
        }
    return IMUX_OK;
}

/* Copying. An owner's strings lie end to end in one block, and a NULL one becomes empty. */

static size_t string_size(const char *text)
{
    return text ? strlen(text) + 1 : 1;
}

static size_t strings_size(const struct resource_declaration *declaration)
{
    size_t size = string_size(declaration->label);
    for (size_t i = 0; i < declaration->resource_count; i++)
        size += string_size(declaration->resources[i].label);
    for (size_t i = 0; i < declaration->borrow_count; i++)
        size += string_size(declaration->borrows[i].stage) + string_size(declaration->borrows[i].binding);
    return size;
}

static const char *copy_string(char **cursor, const char *text)
{
    const char *copy = *cursor;
    *cursor = mempcpy(*cursor, text ? text : "", string_size(text));
    return copy;
}

enum phase { PHASE_MEMORY, PHASE_STREAMS, PHASE_EVENTS, PHASE_COUNT };

static enum phase phase_of(enum resource_kind kind)
{
    return resource_is_memory(kind) ? PHASE_MEMORY : kind == RESOURCE_STREAM ? PHASE_STREAMS : PHASE_EVENTS;
}

static void copy_resources(struct owner *owner, const struct resource_declaration *declaration, char **cursor)
{
    for (enum phase phase = PHASE_MEMORY; phase < PHASE_COUNT; phase++)
        for (size_t i = 0; i < declaration->resource_count; i++) {
            struct resource_request request = declaration->resources[i];
            if (phase_of(request.kind) != phase)
                continue;
            request.label = copy_string(cursor, request.label);
            owner->resources[owner->resource_count++].request = request;
        }
}

static void copy_borrows(struct owner *owner, const struct resource_declaration *declaration, char **cursor)
{
    for (size_t i = 0; i < declaration->borrow_count; i++) {
        struct borrow_request request = declaration->borrows[i];
        request.stage = copy_string(cursor, request.stage);
        if (request.binding)
            request.binding = copy_string(cursor, request.binding);
        owner->borrows[owner->borrow_count++].request = request;
    }
}

/* Never NULL for a count of 0, so that NULL means failure. */
static void *allocate_array(size_t count, size_t size)
{
    return calloc(count ? count : 1, size);
}

static imux_status copy_owner(struct owner *owner, const struct resource_declaration *declaration,
                              imux_error *error)
{
    *owner = (struct owner){
        .id = declaration->owner,
        .resources = allocate_array(declaration->resource_count, sizeof *owner->resources),
        .borrows = allocate_array(declaration->borrow_count, sizeof *owner->borrows),
        .resolved = declaration->borrow_count == 0,
        .arena.request = {.kind = RESOURCE_PAGEABLE,
                          .size = declaration->container_capacity,
                          .label = "container arena"},
        .strings = malloc(strings_size(declaration)),
    };
    if (!owner->resources || !owner->borrows || !owner->strings)
        return error_from_errno(error, "cannot copy a declaration");
    char *cursor = owner->strings;
    owner->label = copy_string(&cursor, declaration->label);
    copy_resources(owner, declaration, &cursor);
    copy_borrows(owner, declaration, &cursor);
    return IMUX_OK;
}

/* The table */

static int compare_ids(const void *left, const void *right)
{
    uint32_t left_id = (*(struct owner *const *)left)->id;
    uint32_t right_id = (*(struct owner *const *)right)->id;
    return (left_id > right_id) - (left_id < right_id);
}

static imux_status index_owners(struct owner_table *table, imux_error *error)
{
    for (size_t i = 0; i < table->count; i++)
        table->by_id[i] = &table->owners[i];
    qsort(table->by_id, table->count, sizeof *table->by_id, compare_ids);
    for (size_t i = 1; i < table->count; i++)
        if (table->by_id[i - 1]->id == table->by_id[i]->id)
            return error_set(error, IMUX_INVALID_ARGUMENT, "owner %u is declared twice", table->by_id[i]->id);
    return IMUX_OK;
}

static imux_status fill_table(struct owner_table *table, const struct resource_declaration *declarations,
                              size_t count, imux_error *error)
{
    table->owners = allocate_array(count, sizeof *table->owners);
    table->by_id = allocate_array(count, sizeof *table->by_id);
    if (!table->owners || !table->by_id)
        return error_from_errno(error, "cannot copy %zu declarations", count);
    for (size_t i = 0; i < count; i++) {
        if (check_declaration(&declarations[i], error) != IMUX_OK)
            return owner_blame(declarations[i].owner, declarations[i].label, error);
        TRY(copy_owner(&table->owners[table->count++], &declarations[i], error));
    }
    return index_owners(table, error);
}

imux_status owner_table_init(struct owner_table *table, const struct resource_declaration *declarations,
                             size_t count, imux_error *error)
{
    *table = (struct owner_table){0};
    imux_status status = fill_table(table, declarations, count, error);
    if (status != IMUX_OK)
        owner_table_destroy(table);
    return status;
}

void owner_table_destroy(struct owner_table *table)
{
    for (size_t i = 0; i < table->count; i++) {
        struct owner *owner = &table->owners[i];
        container_destroy(&owner->container);
        free(owner->resources);
        free(owner->borrows);
        free(owner->strings);
    }
    free(table->owners);
    free(table->by_id);
    *table = (struct owner_table){0};
}

struct owner *owner_table_find(const struct owner_table *table, uint32_t id)
{
    struct owner wanted = {.id = id};
    struct owner *key = &wanted;
    struct owner **found = bsearch(&key, table->by_id, table->count, sizeof *table->by_id, compare_ids);
    return found ? *found : NULL;
}
