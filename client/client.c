#include "client/client.h"

#include <stdlib.h>

#include "shared/util/clock.h"
#include "shared/util/error.h"
#include "shared/util/log.h"

enum { ONE_ATTEMPT_MS = 10000 };

int64_t client_handshake_deadline(int timeout_ms)
{
    return clock_deadline(timeout_ms ? timeout_ms : ONE_ATTEMPT_MS);
}

/* A second is far longer than a broker that is running takes to answer. */
int64_t client_attempt_deadline(const imux_client *client, int64_t deadline)
{
    return client->interrupted ? MIN(clock_now() + SECOND, deadline) : deadline;
}

void client_abort_on_misuse(const char *message)
{
    log_line("%s", message);
    abort();
}

imux_status client_check_interruption(imux_client *client, imux_error *error)
{
    if (!client->interrupted)
        return IMUX_OK;
    pthread_mutex_unlock(&client->lock);
    bool stops = client->interrupted(client->user);
    pthread_mutex_lock(&client->lock);
    return stops ? error_set(error, IMUX_INTERRUPTED, "the wait was interrupted") : IMUX_OK;
}
