/*
 * One connection to the nng socket, which nng calls a pipe. It is built on nng's stream layer, because a REP
 * socket passes each message through several callbacks and wakes a second thread for them, which makes an
 * occasional request a third slower.
 */
#pragma once

#include <nng/nng.h>
#include <pthread.h>
#include <sys/socket.h>

#include "shared/protocol/sp_frame.h"
#include "shared/protocol/wire.h"
#include "shared/util/list.h"

struct pipe {
    struct ucred process;
    void *owner;
    atomic_int references;
    nng_stream *stream;
    nng_aio *receive, *send;

    /* The peer table's, under the engine's lock */
    struct list link;
    struct peer *peer; /* NULL unless it is bound */

    pthread_mutex_t lock;  /* guards these three */
    atomic_bool is_closed; /* which may also be read without it */
    struct list replies;   /* the first is being sent */
    size_t reply_bytes;

    /* The receiving thread's. The bytes from `start` to `end` have come and have not been taken. */
    bool is_greeted;
    size_t start, end, wanted;
    char buffer[sizeof(struct sp_frame) + WIRE_MAX_RECORD];
};

/* It lies in the pipe's buffer, until pipe_receive. */
struct pipe_record {
    const char *bytes;
    size_t size;
    uint32_t request_id;
};

/*
 * Takes `stream`, and gives a pipe with one reference, or NULL. After each pipe_receive, one of nng's threads
 * calls `on_input` with the pipe.
 */
struct pipe *pipe_create(nng_stream *stream, void (*on_input)(void *pipe), void *owner);

/* Sends the broker's greeting, which must come first. */
void pipe_greet(struct pipe *pipe);

/* Waits for more input. After true, the pipe belongs to the next `on_input`; false means that it is closed.
 */
bool pipe_receive(struct pipe *pipe);

/* For `on_input`: call the first once, and the second until it returns false. Bad input closes the pipe. */
void pipe_take_input(struct pipe *pipe);
bool pipe_next_record(struct pipe *pipe, struct pipe_record *record);

/* Gives room for a reply of `size` bytes, or NULL. */
struct pipe_reply *pipe_reply_create(uint32_t request_id, size_t size, char **body);

/* Takes the reply, and never waits. A peer that does not read its replies is disconnected. */
void pipe_send(struct pipe *pipe, struct pipe_reply *reply);

/* Any thread that has a reference, or holds the engine's lock while the pipe is listed, may call these. */
void pipe_close(struct pipe *pipe);
void pipe_retain(struct pipe *pipe);

void pipe_release(struct pipe *pipe);

/* Waits until every pipe of the process has lost its last reference. */
void pipes_wait_until_none(void);
