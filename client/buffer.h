/* Reference-counted memory that the broker can read: inputs and outputs in the arenas, and loans. */
#pragma once

#include "client/connection.h"

enum buffer_kind { BUFFER_INPUT, BUFFER_OUTPUT, BUFFER_LOAN };

struct imux_buffer {
    struct connection *connection; /* NULL once it is released */
    size_t references;
    size_t users_references; /* those of them that imux_release may drop */
    enum buffer_kind kind;
    imux_memory memory;
    char *data;    /* NULL for an output on a device that the client has not opened */
    size_t offset; /* of `data`, in its arena or its loan */
    size_t size;
    uint32_t id;           /* an input's range, or the broker's id of an output or a loan */
    struct room_hold hold; /* of an input that was allocated for a request */
    struct list link;      /* among the client's spares */
};

/* Makes a buffer like `wanted`, with one reference. */
imux_status buffer_create(struct connection *connection, imux_buffer wanted, imux_buffer **created,
                          imux_error *error);

/* Where the broker finds a tensor that lies in its buffer. */
struct wire_place buffer_place(const imux_tensor *tensor);

/* Sets the tensor's `data` and `buffer` from its `memory`, whose arena is open, and its `size`. */
imux_status buffer_allocate(struct connection *connection, imux_tensor *tensor, imux_error *error);

/* Likewise, for an output that the broker has allocated. */
imux_status buffer_adopt(struct connection *connection, imux_tensor *tensor, struct wire_place place,
                         imux_error *error);

/* IMUX_STATE_LOST for device memory that has gone with its broker. Accepts NULL. */
imux_status buffer_check_state(const imux_buffer *buffer, imux_error *error);

/* Finds out whether the broker of `connection` can read the tensor where it is, or needs a copy. */
imux_status buffer_check(const struct connection *connection, const imux_tensor *tensor, bool *in_place,
                         imux_error *error);

static inline bool buffer_is_lost_loan(const imux_buffer *buffer)
{
    return buffer && buffer->kind == BUFFER_LOAN && buffer->connection && buffer->connection->is_lost;
}

/* Accepts NULL. */
void buffer_release(imux_buffer *buffer);

void buffer_free_spares(imux_client *client);
