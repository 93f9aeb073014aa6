#include "tools/gateway/precedents.h"

enum { PRECEDENT_COUNT = 8 };

static struct precedent {
    struct bytes json;
    struct request request;
} precedents[PRECEDENT_COUNT];

static size_t oldest;

static void keep(struct span json, const struct request *request)
{
    struct precedent *precedent = &precedents[oldest++ % PRECEDENT_COUNT];
    bytes_free(&precedent->json);
    request_free(&precedent->request);
    if (request_copy(request, &precedent->request, NULL) == IMUX_OK)
        bytes_add(&precedent->json, json.data, json.size);
}

imux_status precedents_parse(struct span json, struct request *request, imux_error *error)
{
    for (const struct precedent *known = precedents; known < precedents + PRECEDENT_COUNT; known++)
        if (json.size && known->json.size == json.size && memcmp(known->json.data, json.data, json.size) == 0)
            return request_copy(&known->request, request, error);
    TRY(request_parse(json, request, error));
    if (!request->has_arrays && !request->id)
        keep(json, request);
    return IMUX_OK;
}
