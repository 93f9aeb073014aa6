/* An inference request's state, and the queues in which it waits for room. */
#pragma once

#include "client/infermux.h"
#include "tools/gateway/exchange.h"
#include "tools/gateway/protocol/request.h"

#define JSON_SIZE_HEADER "Inference-Header-Content-Length"

struct inference;
typedef void inference_stage(struct inference *inference);

struct inference {
    struct exchange exchange;
    struct request request;
    int64_t json_size;           /* -1 if all of the body is JSON, and 0 if none is */
    imux_signature *signature;   /* for a body without JSON */
    struct list link;            /* in the list of the stage that it is at */
    inference_stage *next_stage; /* runs once that one has succeeded */

    bool is_allocated; /* its inputs have their memory */
    bool is_direct;    /* the binary data goes there as it arrives */
    size_t streamed;   /* so far */

    int64_t arrival;       /* of its last byte */
    int64_t waiting_since; /* 0 unless it waits for room */
    int64_t pause;         /* before its next attempt */
    int attempts;
    imux_id id;        /* while it is in flight */
    uint64_t releases; /* of outputs, when it was submitted */
    imux_result *result;
};

static inline struct inference *inference_of(struct exchange *exchange)
{
    return CONTAINER_OF(exchange, struct inference, exchange);
}

/* NEVER if the request names no timeout. */
int64_t inference_deadline(const struct inference *inference);

/* What the library needs to know of it to give it room. */
imux_request inference_room_request(const struct inference *inference, imux_ticket *ticket);

/* Puts it in a queue, behind those of its priority and higher ones. */
void inference_enqueue(struct inference *inference, struct list *queue);

/* Takes it out of whichever list it is in. */
void inference_dequeue(struct inference *inference);

/* Fails it if its timeout has passed, or it has waited too long for `room`. Returns whether it did. */
bool inference_expire(struct inference *inference, int64_t now, const char *room);

size_t inferences_waiting(void);
