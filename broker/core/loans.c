#include "broker/core/loans.h"

#include "shared/util/error.h"

imux_status loans_add(struct client *client, struct region *region, uint32_t *id, imux_error *error)
{
    const struct class_config *config = client->class->config;
    if (region->size > config->lent_bytes - client->memory.lent_bytes)
        return error_set(error, IMUX_OUT_OF_MEMORY,
                         "lending %zu bytes, after %zu, is above the lent_bytes of class '%s', %zu",
                         region->size, client->memory.lent_bytes, config->name, config->lent_bytes);
    for (*id = 1; *id <= WIRE_MAX_LOANS; ++*id) {
        if (!client->memory.loans[*id - 1]) {
            client->memory.loans[*id - 1] = region;
            client->memory.lent_bytes += region->size;
            return IMUX_OK;
        }
    }
    return error_set(error, IMUX_OUT_OF_MEMORY, "a client can lend %d pieces of memory at once",
                     WIRE_MAX_LOANS);
}

static struct region *find(const struct client *client, uint32_t id)
{
    return id >= 1 && id <= WIRE_MAX_LOANS ? client->memory.loans[id - 1] : NULL;
}

static bool is_in_use(const struct client *client, const struct region *region)
{
    list_for_each(struct request, request, &client->window.unfinished, link)
        for (uint32_t i = 0; i < request->loan_count; i++)
            if (request->loans[i].region == region)
                return true;
    return false;
}

imux_status loans_remove(struct client *client, uint32_t id, struct region **region, imux_error *error)
{
    if (!(*region = find(client, id)))
        return error_set(error, IMUX_NOT_FOUND, "the client has no loan %u", id);
    if (is_in_use(client, *region))
        return error_set(error, IMUX_WOULD_BLOCK, "a request still reads the lent memory");
    client->memory.loans[id - 1] = NULL;
    client->memory.lent_bytes -= (*region)->size;
    return IMUX_OK;
}

imux_status loans_locate(const struct client *client, imux_tensor *tensor, struct wire_place place,
                         const struct region **region, imux_error *error)
{
    const struct region *loan = *region = find(client, place.buffer);
    if (!loan || loan->memory != tensor->memory || place.offset > loan->size ||
        tensor->size > loan->size - place.offset)
        return error_set(error, IMUX_INVALID_ARGUMENT,
                         "input '%s' lies outside the memory that the client has lent", tensor->name);
    tensor->data = loan->base + place.offset;
    return IMUX_OK;
}

imux_status loans_check(const struct request *request, imux_error *error)
{
    for (uint32_t i = 0; i < request->loan_count; i++)
        if (request->loans[i].region->is_damaged)
            return error_set(error, IMUX_INVALID_ARGUMENT,
                             "input '%s' lies in a lent file that has shrunk; lend it anew",
                             request->loans[i].input);
    return IMUX_OK;
}
