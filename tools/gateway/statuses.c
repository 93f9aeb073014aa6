#include "tools/gateway/statuses.h"

#include <inttypes.h>
#include <microhttpd.h>
#include <stdio.h>

#include "shared/util/util.h"

enum { CALLER_HUNG_UP = 499, STATUS_LIMIT = 600 };

static const unsigned translations[] = {
    [IMUX_INVALID_ARGUMENT] = MHD_HTTP_BAD_REQUEST,
    [IMUX_NOT_FOUND] = MHD_HTTP_NOT_FOUND,
    [IMUX_INVALID_STATE] = MHD_HTTP_SERVICE_UNAVAILABLE,
    [IMUX_OUT_OF_MEMORY] = 413, /* its name differs between releases */
    [IMUX_WOULD_BLOCK] = MHD_HTTP_TOO_MANY_REQUESTS,
    [IMUX_TIMEOUT] = MHD_HTTP_SERVICE_UNAVAILABLE,
    [IMUX_UNAVAILABLE] = MHD_HTTP_SERVICE_UNAVAILABLE,
    [IMUX_BROKER_LOST] = MHD_HTTP_BAD_GATEWAY,
    [IMUX_PERMISSION_DENIED] = MHD_HTTP_FORBIDDEN,
    [IMUX_UNSUPPORTED] = MHD_HTTP_UNSUPPORTED_MEDIA_TYPE,
    [IMUX_INTERRUPTED] = MHD_HTTP_SERVICE_UNAVAILABLE,
    [IMUX_CANCELLED] = CALLER_HUNG_UP,
    [IMUX_DEADLINE_EXCEEDED] = MHD_HTTP_GATEWAY_TIMEOUT,
    [IMUX_QUARANTINED] = MHD_HTTP_SERVICE_UNAVAILABLE,
    [IMUX_EVICTED] = MHD_HTTP_SERVICE_UNAVAILABLE,
};

static uint64_t counts[STATUS_LIMIT];

unsigned statuses_translate(imux_status status)
{
    bool is_listed = (size_t)status < COUNT_OF(translations) && translations[status];
    return is_listed ? translations[status] : MHD_HTTP_INTERNAL_SERVER_ERROR;
}

void statuses_count(unsigned status)
{
    counts[status]++;
}

void statuses_write_metrics(struct bytes *out)
{
    char line[128];
    bytes_add_text(out, "# HELP infermux_gateway_responses_total HTTP responses, by status code.\n"
                        "# TYPE infermux_gateway_responses_total counter\n");
    for (unsigned status = 0; status < STATUS_LIMIT; status++)
        if (counts[status] || status == MHD_HTTP_OK) {
            snprintf(line, sizeof line, "infermux_gateway_responses_total{code=\"%u\"} %" PRIu64 "\n", status,
                     counts[status]);
            bytes_add_text(out, line);
        }
}
