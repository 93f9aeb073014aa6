#include "tools/gateway/header_cache.h"

enum { ENTRY_COUNT = 8 };

static struct cache_entry {
    struct bytes json;
    struct request request;
} entries[ENTRY_COUNT];

static size_t oldest;

static void keep(struct span json, const struct request *request)
{
    struct cache_entry *entry = &entries[oldest++ % ENTRY_COUNT];
    bytes_free(&entry->json);
    request_free(&entry->request);
    if (request_copy(request, &entry->request, NULL) == IMUX_OK)
        bytes_add(&entry->json, json.data, json.size);
}

imux_status header_cache_parse(struct span json, struct request *request, imux_error *error)
{
    for (const struct cache_entry *known = entries; known < entries + ENTRY_COUNT; known++)
        if (json.size && known->json.size == json.size && memcmp(known->json.data, json.data, json.size) == 0)
            return request_copy(&known->request, request, error);
    TRY(request_parse(json, request, error));
    if (!request->has_arrays && !request->id)
        keep(json, request);
    return IMUX_OK;
}
