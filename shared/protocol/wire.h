/*
 * Everything that crosses between a client and the broker; docs/protocol.md describes it. Numbers are in the
 * machine's byte order. A reader must be given a private copy, since what it returns points into the bytes.
 */
#pragma once

#include <string.h>

#include "shared/abi/public_types.h"
#include "shared/protocol/page_map.h"
#include "shared/protocol/ring.h"

enum {
    WIRE_VERSION = 1,
    WIRE_MAX_RECORD =
        200 * 1024, /* holds any completion, and a submission of about 4,000 inputs with short names */
    WIRE_MAX_RELEASES = 256, /* in one record */
    WIRE_MAX_WINDOW = 4096,
    WIRE_MAX_LOANS = 256,
    WIRE_MAX_COMMAND = 64 * 1024
};

/* The control socket carries one message a packet. */

enum wire_role { WIRE_ROLE_CLIENT, WIRE_ROLE_ADMIN };

struct wire_hello {
    uint32_t version;
    uint32_t role;
    uint64_t sender; /* when the process first connected, on the monotonic clock, made unique; or 0 */
    char name[IMUX_MAX_NAME + 1];
    char class_name[IMUX_MAX_NAME + 1];
};

struct wire_span {
    uint64_t offset, size;
};

/* The parts of an arena. It ends with `output`. */
struct wire_arena {
    struct wire_span input, output;
};

/* A client's comes with the descriptor of its host arena. */
struct wire_welcome {
    uint64_t token;
    uint64_t window;
    struct wire_arena arena;
};

/* Besides these single bytes, the broker sends an imux_error when it refuses or ends a connection. */
enum { WIRE_WAKE = 'w', WIRE_DEVICE_CLOSED = 'd' };

enum wire_control_action {
    WIRE_LEND_FILE,
    WIRE_LEND_DEVICE,
    WIRE_RECLAIM,
    WIRE_LEASE_AS_DESCRIPTOR,
    WIRE_UPDATE_WEIGHTS,
    WIRE_CONTROL_ACTIONS
};

/* It comes with a socket for the answer, which a reclaim may leave out, and then with any file to lend. */
struct wire_control_request {
    uint32_t action;
    uint32_t id;   /* to reclaim */
    uint64_t size; /* of a file */
    uint8_t ipc_handle[64];
};

struct wire_control_reply {
    imux_error error;
    uint32_t id; /* a loan's, from 1 to WIRE_MAX_LOANS */
    uint32_t reserved;
    uint64_t weights_version; /* after an update */
};

/* The start of a host arena. Each word has one writer, two excepted, and a pair of cache lines. */
struct wire_shm_header {
    _Alignas(RING_SPACING) _Atomic uint32_t polling; /* the broker is reading `submissions` */
    _Atomic uint32_t contended; /* it is answering many clients so fast that they had better not sleep */
    _Alignas(RING_SPACING) _Atomic uint32_t
        socket_waiting;             /* the client wants WIRE_WAKE; the broker clears it */
    _Atomic uint32_t futex_waiting; /* the same, for a wake-up of this word as a futex */
    /* When the library last had no room, on the monotonic clock. Only reports read them. */
    _Atomic int64_t window_was_full, arena_was_full;
    struct ring submissions;
    _Atomic uint64_t completions[WIRE_MAX_WINDOW]; /* a ring of `window` entries, each naming a slot */
    struct page_states input_pages; /* the client marks the free blocks, and the broker releases them */
    char reserved[RING_SPACING - sizeof(struct page_states) % RING_SPACING];
};
_Static_assert(offsetof(struct wire_shm_header, input_pages) == 66048, "docs/protocol.md gives this offset");

/* After the header comes a body for each slot of the window: a 32-bit size, and that slot's completion. */
enum { WIRE_BODIES_OFFSET = 128 * 1024 };
_Static_assert(sizeof(struct wire_shm_header) <= WIRE_BODIES_OFFSET, "the header overlaps the bodies");

static inline size_t wire_body_offset(size_t slot)
{
    return WIRE_BODIES_OFFSET + slot * WIRE_MAX_RECORD;
}

/* Entries count from 1, so that the client can tell a new one from what the last lap left. */
static inline uint64_t wire_completion_entry(uint64_t earlier_completions, uint32_t slot)
{
    return (earlier_completions + 1) << 16 | slot;
}

static inline uint32_t wire_completion_slot(uint64_t entry)
{
    return entry & 0xffff;
}

/* Records. The first three are numbered, get no reply and may take the ring; the others are calls over nng.
 */

enum wire_type {
    WIRE_SUBMIT = 1,
    WIRE_RELEASE,
    WIRE_CANCEL,
    WIRE_BIND,
    WIRE_LIST,
    WIRE_DESCRIBE,
    WIRE_INSPECT,
    WIRE_LEASE,
    WIRE_ADMIN
};

/* The `number` of a WIRE_DESCRIBE that asks for the model's metadata after its signature. */
enum { WIRE_WITH_METADATA = 1 };

/* Followed by `release_count` 32-bit buffer ids. */
struct wire_header {
    uint32_t type;
    uint32_t release_count;
    uint64_t number;
};

/* Besides IMUX_HOST and IMUX_DEVICE, outputs may prefer whichever memory the model runs in. */
enum { WIRE_MODEL_MEMORY = 2 };

/* Followed by the model's name, the input tensors, the outputs' names and the links. */
struct wire_submit {
    uint16_t slot;
    uint16_t input_count;
    uint16_t output_count;
    uint16_t link_count; /* each is an input's name, a 32-bit slot, and the name of that request's output */
    uint16_t output_memory;
    uint16_t unordered;
    uint32_t latest_only;
    uint64_t deadline_us;
    uint64_t model_version;
};

/* The end of every completion. Times are in nanoseconds. */
struct wire_completion_stats {
    uint64_t model_version, weights_version;
    uint64_t queued, copying, running;
    uint64_t fills_cores; /* nonzero if the model's runs use most of the cores */
};

struct wire_model_info {
    uint64_t version;
    uint32_t max_batch, window;
    uint64_t is_ready;
    char backend[32];
};

/*
 * Where a tensor is, in the arena of its memory type. In a completion, `buffer` is the id that releases a
 * non-empty output. In a submission it is 0, or the id of the loan that `offset` counts from.
 */
struct wire_place {
    uint64_t offset;
    uint32_t buffer;
};

struct wire_lease {
    struct wire_arena arena;
    uint8_t device_uuid[16];
    uint8_t ipc_handle[64];
    uint64_t is_vmm; /* then there is no handle, and WIRE_LEASE_AS_DESCRIPTOR follows */
};

/* Counts what does not fit as well, so that a writer with no capacity measures a record. */
struct wire_writer {
    char *bytes;
    size_t capacity, size;
};

/* Once it runs out of bytes or meets a bad value, it is `broken` and yields zeros and empty strings. */
struct wire_reader {
    const char *next;
    size_t left;
    bool broken;
};

static inline void wire_put(struct wire_writer *writer, const void *value, size_t size)
{
    if (size && writer->size + size <= writer->capacity)
        memcpy(writer->bytes + writer->size, value, size);
    writer->size += size;
}

static inline void wire_get(struct wire_reader *reader, void *value, size_t size)
{
    if (reader->broken || size > reader->left) {
        reader->broken = true;
        memset(value, 0, size);
        return;
    }
    memcpy(value, reader->next, size);
    reader->next += size;
    reader->left -= size;
}

static inline void wire_put_u32(struct wire_writer *writer, uint32_t value)
{
    wire_put(writer, &value, sizeof value);
}

static inline uint32_t wire_get_u32(struct wire_reader *reader)
{
    uint32_t value;
    wire_get(reader, &value, sizeof value);
    return value;
}

/* Whether the record was well formed and has been read to its end. */
static inline bool wire_finished(const struct wire_reader *reader)
{
    return !reader->broken && reader->left == 0;
}

void wire_put_string(struct wire_writer *writer, const char *text);
const char *wire_get_string(struct wire_reader *reader, size_t max_length);

/* A tensor's `data` and `buffer` do not travel, and are read as NULL. */
void wire_put_tensor(struct wire_writer *writer, const imux_tensor *tensor, struct wire_place place);
void wire_get_tensor(struct wire_reader *reader, imux_tensor *tensor, struct wire_place *place);

void wire_put_spec(struct wire_writer *writer, const imux_tensor_spec *spec);
void wire_get_spec(struct wire_reader *reader, imux_tensor_spec *spec);

/* Replies and completions start with an outcome: a status, and a message unless it is IMUX_OK. */
void wire_put_success(struct wire_writer *writer);
void wire_put_failure(struct wire_writer *writer, const imux_error *error);
imux_status wire_get_outcome(struct wire_reader *reader, imux_error *error);

/* Finds the completion in a slot's body, for the caller to copy. Its size is 0 if the body is malformed. */
const char *wire_find_completion(const char *arena, size_t slot, size_t *size);

/* Whether `size` bytes at `offset` lie within the arena's two parts. */
bool wire_arena_contains(const struct wire_arena *arena, uint64_t offset, uint64_t size);

static inline size_t wire_arena_size(const struct wire_arena *arena)
{
    return arena->output.offset + arena->output.size;
}
