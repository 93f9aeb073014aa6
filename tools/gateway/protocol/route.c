#include "tools/gateway/protocol/route.h"

#include <inttypes.h>
#include <microhttpd.h>
#include <string.h>

#include "shared/util/parse.h"
#include "shared/util/util.h"

#define MODELS "/v2/models/"

struct place {
    const char *path;
    enum endpoint endpoint;
};

static const struct place fixed[] = {
    {"/v2/health/live", ENDPOINT_LIVE},
    {"/v2/health/ready", ENDPOINT_READY},
    {"/v2", ENDPOINT_SERVER},
    {"/v2/", ENDPOINT_SERVER},
    {"/metrics", ENDPOINT_METRICS},
    {"/v2/repository/index", ENDPOINT_INDEX},
    {MODELS "stats", ENDPOINT_STATISTICS},
};

static const struct place endings[] = {
    {"/infer", ENDPOINT_INFER},
    {"/ready", ENDPOINT_MODEL_READY},
    {"/config", ENDPOINT_MODEL_CONFIG},
    {"/stats", ENDPOINT_STATISTICS},
};

static bool cut_ending(char *path, const char *ending)
{
    char *last = strrchr(path, '/');
    if (!last || strcmp(last, ending) != 0)
        return false;
    *last = '\0';
    return true;
}

static imux_status cut_version(char *path, uint64_t *version, imux_error *error)
{
    char *last = strrchr(path, '/');
    int64_t number;
    if (!last)
        return IMUX_OK;
    *last = '\0';
    if (!cut_ending(path, "/versions")) {
        *last = '/';
        return IMUX_OK;
    }
    if (parse_number(last + 1, 1, INT64_MAX, &number, NULL) != IMUX_OK)
        return error_set(error, IMUX_NOT_FOUND, "there is no version '%.40s': versions count from 1",
                         last + 1);
    *version = (uint64_t)number;
    return IMUX_OK;
}

/* It is read from the end, because clients leave the slashes in a name as they are. */
static imux_status parse_model(const char *rest, struct route *route, imux_error *error)
{
    char path[3 * IMUX_MAX_NAME + 64];
    if (!memccpy(path, rest, '\0', sizeof path))
        return error_set(error, IMUX_NOT_FOUND, "no model has so long a name");
    route->endpoint = ENDPOINT_MODEL;
    for (size_t i = 0; i < COUNT_OF(endings) && route->endpoint == ENDPOINT_MODEL; i++)
        if (cut_ending(path, endings[i].path))
            route->endpoint = endings[i].endpoint;
    TRY(cut_version(path, &route->version, error));
    size_t length = MHD_http_unescape(path);
    if (length == 0 || length > IMUX_MAX_NAME || length != strlen(path))
        return error_set(error, IMUX_NOT_FOUND, "a model's name has 1 to %d bytes, none of them 0",
                         IMUX_MAX_NAME);
    memcpy(route->model, path, length + 1);
    return IMUX_OK;
}

imux_status route_parse(const char *path, struct route *route, imux_error *error)
{
    route->version = 0;
    route->model[0] = '\0';
    for (size_t i = 0; i < COUNT_OF(fixed); i++)
        if (strcmp(path, fixed[i].path) == 0) {
            route->endpoint = fixed[i].endpoint;
            return IMUX_OK;
        }
    if (strncmp(path, MODELS, strlen(MODELS)) == 0)
        return parse_model(path + strlen(MODELS), route, error);
    return error_set(error, IMUX_NOT_FOUND, "the gateway serves nothing at '%.200s'", path);
}

imux_status route_check_version(const struct route *route, uint64_t current, imux_error *error)
{
    if (!route->version || route->version == current)
        return IMUX_OK;
    return error_set(error, IMUX_NOT_FOUND, "model '%s' is at version %" PRIu64 ", not %" PRIu64,
                     route->model, current, route->version);
}

bool route_wants_post(const struct route *route)
{
    return route->endpoint == ENDPOINT_INFER || route->endpoint == ENDPOINT_INDEX;
}
