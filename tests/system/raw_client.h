/* A client that speaks the wire protocol itself, through the real libnng. */
#pragma once

#include <nng/nng.h>
#include <nng/protocol/reqrep0/req.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>

#include "shared/packet.h"
#include "shared/pages.h"
#include "shared/socket_path.h"
#include "shared/wire.h"
#include "tests/support/system.h"

struct raw_client {
    int control;
    nng_socket lane;
    struct wire_welcome welcome;
    char *arena;
    struct wire_board *board;
    struct ring_producer ring;
    uint64_t completions;
};

struct record {
    char bytes[512];
    size_t size;
};

static inline struct socket_paths broker_paths(void)
{
    struct socket_paths paths;
    imux_error error;
    assert_ok(socket_paths_init(&paths, NULL, &error));
    return paths;
}

static inline int send_hello(const void *hello, size_t size)
{
    struct socket_paths paths = broker_paths();
    int control = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    require(connect(control, (struct sockaddr *)&paths.control, sizeof paths.control) == 0);
    require(send(control, hello, size, 0) == (ssize_t)size);
    return control;
}

static inline nng_socket dial(void)
{
    char url[160];
    nng_socket lane;
    snprintf(url, sizeof url, "ipc://%s", broker_paths().nng.sun_path);
    require(nng_req0_open_raw(&lane) == 0 && nng_dial(lane, url, NULL, 0) == 0);
    return lane;
}

static inline bool try_to_send(nng_socket lane, const void *bytes, size_t size)
{
    nng_msg *message;
    require(nng_msg_alloc(&message, 0) == 0 && nng_msg_header_append_u32(message, 0x80000001) == 0);
    require(nng_msg_append(message, bytes, size) == 0);
    bool is_sent = nng_sendmsg(lane, message, 0) == 0;
    if (!is_sent)
        nng_msg_free(message);
    return is_sent;
}

static inline void send_bytes(nng_socket lane, const void *bytes, size_t size)
{
    require(try_to_send(lane, bytes, size));
}

struct bind_record {
    struct wire_header header;
    uint64_t token;
};

static inline void send_bind(nng_socket lane, uint64_t token)
{
    send_bytes(lane, &(struct bind_record){{.type = WIRE_BIND}, token}, sizeof(struct bind_record));
}

static inline struct raw_client raw_connect(void)
{
    struct raw_client client = {
        .control = send_hello(&(struct wire_hello){.version = WIRE_VERSION}, sizeof(struct wire_hello))};
    struct packet_files files;
    require(packet_receive(client.control, &client.welcome, sizeof client.welcome, &files) ==
            sizeof client.welcome);
    int file = files.files[0];
    void *arena;
    imux_error error;
    require(ftruncate(file, 0) != 0);
    assert_ok(pages_share(file, wire_arena_size(&client.welcome.arena), &arena, &error));
    close(file);
    client.arena = arena;
    client.board = arena;
    client.ring.ring = &client.board->submissions;

    nng_msg *reply;
    client.lane = dial();
    send_bind(client.lane, client.welcome.token);
    require(nng_recvmsg(client.lane, &reply, 0) == 0);
    nng_msg_free(reply);
    return client;
}

typedef void (*script)(struct raw_client *client);

static inline void perform(void *body)
{
    struct raw_client client = raw_connect();
    (*(script *)body)(&client);
    nng_close(client.lane);
    nng_fini();
}

/* In a process of its own, since libnng keeps a descriptor for good. A bystander must notice nothing. */
static inline void with_libnng(script body)
{
    imux_client *bystander = serve_puppet("");
    process_join(process_fork(perform, &body));
    eventually(report_number("status.clients") == 1);
    assert_puppet_answers(bystander);
    imux_close(bystander);
}

/* A request to the puppet for its `value`, and how it may differ from the usual one. */
struct draft {
    uint64_t number;
    struct wire_submit submit; /* with a link, its input x is the output y of `source` */
    struct wire_place orders;
    uint32_t source;
    const char *model, *output; /* for another model, whose `input` then lies at `orders` */
    const imux_tensor *input;
};

static inline struct record encode(struct draft draft)
{
    struct record record;
    struct wire_writer writer = {record.bytes, sizeof record.bytes, 0};
    imux_tensor orders = ORDERS(0);
    draft.submit.input_count = draft.submit.output_count = 1;
    wire_put(&writer, &(struct wire_header){WIRE_SUBMIT, 0, draft.number}, sizeof(struct wire_header));
    wire_put(&writer, &draft.submit, sizeof draft.submit);
    wire_put_string(&writer, draft.model ?: "puppet");
    wire_put_tensor(&writer, draft.input ?: &orders, draft.orders);
    wire_put_string(&writer, draft.output ?: "value");
    if (draft.submit.link_count) {
        wire_put_string(&writer, "x");
        wire_put_u32(&writer, draft.source);
        wire_put_string(&writer, "y");
    }
    record.size = writer.size;
    return record;
}

static inline struct record submission_at(uint64_t number, uint16_t slot, uint64_t offset)
{
    return encode((struct draft){number, {.slot = slot}, .orders = {offset, 0}});
}

static inline struct record linked(const struct raw_client *client, uint64_t number, uint32_t source)
{
    return encode(
        (struct draft){number, {.link_count = 1}, {client->welcome.arena.input.offset, 0}, .source = source});
}

static inline struct record cancellation(uint64_t number, uint32_t slot)
{
    struct record record;
    struct wire_writer writer = {record.bytes, sizeof record.bytes, 0};
    wire_put(&writer, &(struct wire_header){WIRE_CANCEL, 0, number}, sizeof(struct wire_header));
    wire_put_u32(&writer, slot);
    record.size = writer.size;
    return record;
}

static inline struct record submission(const struct raw_client *client, uint64_t number, uint16_t slot,
                                       struct orders orders)
{
    uint64_t offset = client->welcome.arena.input.offset + slot * 256U;
    memcpy(client->arena + offset, &orders, sizeof orders);
    return submission_at(number, slot, offset);
}

static inline void by_nng(const struct raw_client *client, struct record record)
{
    send_bytes(client->lane, record.bytes, record.size);
}

static inline void by_ring(struct raw_client *client, struct record record)
{
    require(ring_push(&client->ring, record.bytes, record.size));
}

static inline struct wire_reader next_completion(struct raw_client *client, uint32_t slot)
{
    _Atomic uint64_t *entry = &client->board->completions[client->completions % client->welcome.window];
    eventually(*entry >= wire_completion_entry(client->completions, 0));
    ck_assert_uint_eq(*entry, wire_completion_entry(client->completions++, slot));
    const char *body = client->arena + wire_body_offset(slot);
    return (struct wire_reader){body + sizeof(uint32_t), *(const uint32_t *)body - sizeof(uint32_t), false};
}

/* Returns the output's buffer id. */
static inline uint32_t expect_completion(struct raw_client *client, uint32_t slot, int64_t value)
{
    struct wire_reader reader = next_completion(client, slot);
    imux_error error;
    imux_tensor output;
    struct wire_place place;
    assert_ok(wire_get_outcome(&reader, &error));
    ck_assert_uint_eq(wire_get_u32(&reader), 1);
    wire_get_tensor(&reader, &output, &place);
    wire_get(&reader, &(struct wire_receipt){0}, sizeof(struct wire_receipt));
    require(wire_finished(&reader));
    ck_assert_int_eq(*(const int64_t *)(client->arena + place.offset), value);
    return place.buffer;
}

static inline void expect_failed_completion(struct raw_client *client, uint32_t slot, imux_status status,
                                            const char *words)
{
    imux_error error;
    struct wire_reader reader = next_completion(client, slot);
    assert_fails(wire_get_outcome(&reader, &error), status, words);
}

static inline void expect_farewell(int control, imux_status status, const char *words)
{
    imux_error error;
    require(poll(&(struct pollfd){control, POLLIN, 0}, 1, PATIENCE_MS) == 1);
    require(recv(control, &error, sizeof error, 0) == sizeof error);
    assert_fails(error.status, status, words);
    require(recv(control, &error, sizeof error, 0) == 0);
}
