/*
 * How the broker talks to a runner, which is a child process that hosts a model. The two take turns to write
 * one message into a shared file. A side that waits spins briefly and then sleeps on a socket, which also
 * tells it of the other's death. Each side has one thread in here at a time.
 */
#pragma once

#include "shared/protocol/spinner.h"
#include "shared/protocol/wire.h"

/* The descriptors that a runner starts with. */
enum { RUNNER_SOCKET = 3, RUNNER_FILE = 4 };

enum runner_side { SIDE_BROKER, SIDE_RUNNER };

/* The broker sends the first three, and the runner answers each with one of the last two. */
enum runner_message_kind {
    RUNNER_LOAD,   /* text: the model's settings, as JSON; one tensor: the bytes of its file */
    RUNNER_RUN,    /* tensors: the inputs, where one that is left out has no name */
    RUNNER_UPDATE, /* tensors: the weights */
    RUNNER_DONE,   /* after a load, text: the signature, as JSON; after a run, tensors: all the outputs */
    RUNNER_FAILED  /* text: why */
};

struct runner_message {
    enum runner_message_kind kind;
    const char *text;
    const imux_tensor *tensors; /* NULL in one that has been received: see runner_channel_next_tensor */
    size_t count;
};

struct runner_channel {
    enum runner_side side;
    int socket, file;
    struct runner_header *header; /* the start of the mapping */
    size_t mapped;
    size_t used; /* by the last message, with the header */
    uint32_t received;
    struct wire_reader reader;
    struct spinner spinner;
    bool was_quick; /* the last wait would have been worth spinning for */
};

/* The broker's end. The caller closes `*other_socket`. */
imux_status runner_channel_create(struct runner_channel *channel, int *other_socket, imux_error *error);

/* The runner's end. */
imux_status runner_channel_attach(struct runner_channel *channel, imux_error *error);

/* After either of those, also if it failed. */
void runner_channel_close(struct runner_channel *channel);

/* What `used` will be once it has been sent. */
size_t runner_message_size(const struct runner_message *message);

imux_status runner_channel_send(struct runner_channel *channel, const struct runner_message *message,
                                imux_error *error);

/*
 * Gives IMUX_TIMEOUT at the deadline, and IMUX_BROKER_LOST if the other side has gone. What the message and
 * its tensors point to lasts until the next send.
 */
imux_status runner_channel_receive(struct runner_channel *channel, int64_t deadline,
                                   struct runner_message *message, imux_error *error);

/* Whether the other side has yet to take the last message, and so cannot have acted on it. */
bool runner_channel_is_unread(const struct runner_channel *channel);

/* The next of the received message's tensors, whose data need not be aligned. It has no name if left out. */
imux_status runner_channel_next_tensor(struct runner_channel *channel, imux_tensor *tensor,
                                       imux_error *error);
