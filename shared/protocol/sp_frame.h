/* How nng's request/reply protocol, one of its "scalability protocols" (SP), lies on a Unix stream socket. */
#pragma once

#include <endian.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { SP_GREETING_SIZE = 8, SP_MESSAGE = 1 };

/* Each side starts with its own. */
#define SP_REQ_GREETING "\0SP\0\0\x30\0\0"
#define SP_REP_GREETING "\0SP\0\0\x31\0\0"

/* The high bit of a request id marks the last entry of a backtrace, which here is the only one. */
#define SP_LAST_HOP UINT32_C(0x80000000)

/* It comes before each record and each reply. The numbers are big-endian. */
struct __attribute__((packed)) sp_frame {
    uint8_t type;
    uint64_t size; /* counts the request id and the body */
    uint32_t request_id;
};

static inline struct sp_frame sp_frame_make(uint32_t request_id, size_t body_size)
{
    return (struct sp_frame){SP_MESSAGE, htobe64(sizeof request_id + body_size),
                             htobe32(request_id | SP_LAST_HOP)};
}

/* Returns false if the frame is malformed, or its body larger than `limit`. */
static inline bool sp_frame_read(const struct sp_frame *frame, size_t limit, uint32_t *request_id,
                                 size_t *body_size)
{
    *body_size = be64toh(frame->size) - sizeof frame->request_id;
    *request_id = be32toh(frame->request_id) & ~SP_LAST_HOP;
    return frame->type == SP_MESSAGE && *body_size <= limit && be32toh(frame->request_id) & SP_LAST_HOP;
}
