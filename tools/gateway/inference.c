#include "tools/gateway/inference.h"

#include <inttypes.h>

#include "shared/util/clock.h"
#include "tools/gateway/settings.h"

static size_t waiting;

int64_t inference_deadline(const struct inference *inference)
{
    uint64_t timeout = inference->request.timeout_us;
    return timeout && timeout < NEVER / 2 / MICROSECOND ? inference->arrival + (int64_t)timeout * MICROSECOND
                                                        : NEVER;
}

imux_request inference_room_request(const struct inference *inference, imux_ticket *ticket)
{
    return (imux_request){.model = inference->exchange.route.model,
                          .unordered = true,
                          .no_wait = true,
                          .ticket = ticket,
                          .leaves_room = true};
}

/* 1 is the highest priority, and 0, which means none, wraps round to the lowest. */
static bool goes_before(const struct inference *one, const struct inference *other)
{
    return one->request.priority - 1 < other->request.priority - 1;
}

void inference_enqueue(struct inference *inference, struct list *queue)
{
    struct list *next = queue;
    while (next->previous != queue &&
           goes_before(inference, CONTAINER_OF(next->previous, struct inference, link)))
        next = next->previous;
    list_append(next, &inference->link);
    inference->waiting_since = clock_now();
    waiting++;
}

void inference_dequeue(struct inference *inference)
{
    if (list_is_linked(&inference->link))
        list_remove(&inference->link);
    waiting -= inference->waiting_since != 0;
    inference->waiting_since = 0;
}

size_t inferences_waiting(void)
{
    return waiting;
}

bool inference_expire(struct inference *inference, int64_t now, const char *room)
{
    imux_error error;
    if (now > inference_deadline(inference))
        error_write(&error, IMUX_DEADLINE_EXCEEDED, "its timeout of %" PRIu64 " us has passed",
                    inference->request.timeout_us);
    else if (inference->waiting_since && now - inference->waiting_since > settings.queue_timeout)
        error_write(&error, IMUX_WOULD_BLOCK, "other requests keep the gateway's %s full (--queue-timeout)",
                    room);
    else
        return false;
    exchange_fail(&inference->exchange, &error);
    return true;
}
