/*
 * One HTTP request and its answer. The connection holds a reference, and so does a job or the broker while it
 * works on it. It belongs to the loop's thread, except that a step has all of it until it returns.
 */
#pragma once

#include <microhttpd.h>

#include "tools/gateway/jobs.h"
#include "tools/gateway/protocol/coding.h"
#include "tools/gateway/protocol/route.h"

/* The loop itself parses or writes this much, in about the time that a thread takes to start. */
#define LIGHT_SIZE (16 * KIB)

struct answer {
    unsigned status;
    const char *type; /* default: JSON */
    struct bytes body;
    struct iovec *parts; /* if set, sent instead: the body, and memory that lasts as long as the exchange */
    size_t part_count;
    size_t json_size; /* nonzero if binary data follows the JSON */
    enum coding coding;
};

struct exchange;

/* What an endpoint does. Its own state is a struct that starts with the exchange, and is zeroed. */
struct exchange_kind {
    size_t size;
    /* Optional. The headers have arrived. */
    imux_status (*begin)(struct exchange *exchange, imux_error *error);
    /* Takes the next piece of the body. */
    imux_status (*take)(struct exchange *exchange, struct span piece, imux_error *error);
    /* The whole request has arrived. */
    void (*start)(struct exchange *exchange);
    /* Optional. Gives up whatever it waits for and holds: on failure, and again before it is freed. */
    void (*stop)(struct exchange *exchange);
};

typedef imux_status exchange_step(struct exchange *exchange, imux_error *error);
typedef void exchange_continuation(struct exchange *exchange);

enum effort { EFFORT_LIGHT, EFFORT_HEAVY, EFFORT_BLOCKING };

struct exchange {
    const struct exchange_kind *kind;
    struct MHD_Connection *connection; /* NULL once it is done with the exchange */
    int references;
    struct route route;
    enum coding coding, accepted_coding;
    size_t declared_size; /* 0 if the body comes in chunks */
    size_t received;
    struct bytes body;
    struct answer answer;
    bool is_answered, is_in_job;
    void (*resume)(struct MHD_Connection *connection); /* set while that is suspended until the answer */
    struct job job;
    exchange_step *step;
    exchange_continuation *continuation;
    imux_error outcome;
};

/* NULL if memory has run out. */
struct exchange *exchange_create(const struct exchange_kind *kind, struct MHD_Connection *connection);
void exchange_release(struct exchange *exchange);

const char *exchange_header(const struct exchange *exchange, const char *name);

/* Runs `step`, in a job unless it is light. Then the loop runs `continuation`, or fails the exchange. */
void exchange_run(struct exchange *exchange, enum effort effort, exchange_step *step,
                  exchange_continuation *continuation);

/* Steps: decompressing `body`, and compressing `answer`, if the caller asked for that. */
imux_status exchange_expand(struct exchange *exchange, imux_error *error);
imux_status exchange_compress(struct exchange *exchange, imux_error *error);

/* These end it. The answer goes out once the whole request has arrived. */
void exchange_succeed(struct exchange *exchange);
void exchange_fail(struct exchange *exchange, const imux_error *error);
void exchange_fail_with(struct exchange *exchange, unsigned status, const char *message);

/* Nobody waits for the answer any more. */
void exchange_abandon(struct exchange *exchange);
