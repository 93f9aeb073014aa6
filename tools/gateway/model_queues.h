/*
 * Requests that wait for room, in a queue for each model. The first of each queue has a ticket, and the
 * library decides among those.
 */
#pragma once

#include "tools/gateway/inference.h"

/* Returns false if the request has to wait with the ticket. If not, it has left its queue. */
typedef bool room_attempt(struct inference *inference, imux_ticket *ticket);

struct model_queues {
    struct list queues;
    room_attempt *attempt;
    const char *room; /* what they wait for, in a message */
    uint64_t progress_seen;
};

#define MODEL_QUEUES(self, attempt, room)                                                                    \
    {                                                                                                        \
        {&(self).queues, &(self).queues}, attempt, room, 0                                                   \
    }

/* Makes an attempt, unless the model has waiters, and queues the request if need be. */
void model_queues_enter(struct model_queues *queues, struct inference *inference);

bool model_queues_are_empty(const struct model_queues *queues);

/* Whether requests to this one's model wait. */
bool model_queues_have_model(const struct model_queues *queues, const struct inference *inference);

/* Lets waiters in, if room has been given back. */
void model_queues_advance(struct model_queues *queues);

/* Ends the waits that have lasted too long, and renews the tickets. */
void model_queues_tick(struct model_queues *queues, int64_t now);
