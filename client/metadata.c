/* The public calls that ask about models and the broker. Each answer is one block, for imux_free. */
#include <stdlib.h>
#include <unistd.h>

#include "client/call.h"
#include "client/lifetime.h"
#include "shared/util/clock.h"
#include "shared/util/error.h"
#include "shared/util/tensor.h"

#define SHORTEST_PAUSE (200 * MICROSECOND)
#define LONGEST_PAUSE (20 * MILLISECOND)

static imux_status ask(imux_client *client, enum wire_type type, const char *name, int timeout_ms,
                       struct reply *reply, imux_error *error)
{
    int64_t deadline = client_handshake_deadline(timeout_ms);
    TRY(client_enter(client, timeout_ms, error));
    imux_status status = call_broker(client, type, name, deadline, reply, error);
    client_leave(client);
    return status;
}

/* Moves the rest of the reply behind a table of `table_size` bytes, which can then point into it. */
static imux_status make_block(struct reply *reply, size_t table_size, void **block, imux_error *error)
{
    *block = malloc(table_size + reply->reader.left + 1);
    imux_status status = *block ? IMUX_OK : error_from_errno(error, "cannot keep the broker's answer");
    if (*block)
        reply->reader.next = memcpy((char *)*block + table_size, reply->reader.next, reply->reader.left);
    free(reply->bytes);
    return status;
}

static imux_status check_block(const struct reply *reply, void *block, imux_error *error)
{
    if (wire_finished(&reply->reader))
        return IMUX_OK;
    free(block);
    return error_set(error, IMUX_PROTOCOL_ERROR, "the broker sent a malformed reply");
}

/* Each item takes at least a byte, which bounds what a count can make us allocate. */
static size_t get_count(struct wire_reader *reader)
{
    size_t count = wire_get_u32(reader);
    reader->broken |= count > reader->left;
    return reader->broken ? 0 : count;
}

/* Gives the rest of the reply, which is `count` strings, as a list that ends with NULL. */
static imux_status get_strings(struct reply *reply, size_t count, const char ***strings, imux_error *error)
{
    void *block;
    TRY(make_block(reply, (count + 1) * sizeof(char *), &block, error));
    const char **list = block;
    for (size_t i = 0; i < count; i++)
        list[i] = wire_get_string(&reply->reader, SIZE_MAX);
    list[count] = NULL;
    TRY(check_block(reply, block, error));
    *strings = list;
    return IMUX_OK;
}

imux_status imux_models(imux_client *client, int timeout_ms, const char ***names, imux_error *error)
{
    REQUIRE(names);
    *names = NULL;
    REQUIRE(client);
    struct reply reply;
    TRY(ask(client, WIRE_LIST, NULL, timeout_ms, &reply, error));
    return get_strings(&reply, get_count(&reply.reader), names, error);
}

/* The broker does not keep a call waiting for a load, since that would hold up the client's other calls. */
static imux_status ask_for_description(imux_client *client, const char *model, int timeout_ms,
                                       struct reply *reply, imux_error *error)
{
    int64_t start = clock_now(), deadline = clock_deadline(timeout_ms);
    for (;;) {
        imux_error failure;
        imux_status status = ask(client, WIRE_DESCRIBE, model, timeout_ms, reply, &failure);
        int64_t now = clock_now(), pause = MIN(MAX((now - start) / 8, SHORTEST_PAUSE), LONGEST_PAUSE);
        if (status != IMUX_WOULD_BLOCK || now >= deadline)
            return status == IMUX_OK ? IMUX_OK : error_known_failure(error_copy(error, &failure));
        usleep((useconds_t)(MIN(pause, deadline - now) / MICROSECOND));
        pthread_mutex_lock(&client->lock);
        status = client_check_interruption(client, error);
        client_leave(client);
        TRY(status);
        /* The last moment would be too short for any answer, and 0 allows the usual time for one. */
        timeout_ms = deadline - clock_now() < LONGEST_PAUSE ? 0 : clock_ms_until(deadline);
    }
}

imux_status imux_describe(imux_client *client, const char *model, int timeout_ms, imux_signature **signature,
                          imux_error *error)
{
    REQUIRE(signature);
    *signature = NULL;
    REQUIRE(client);
    REQUIRE(model);
    struct reply reply;
    void *block;
    TRY(ask_for_description(client, model, timeout_ms, &reply, error));
    imux_memory memory = wire_get_u32(&reply.reader);
    size_t inputs = get_count(&reply.reader);
    size_t outputs = get_count(&reply.reader);
    TRY(make_block(&reply, sizeof(imux_signature) + (inputs + outputs) * sizeof(imux_tensor_spec), &block,
                   error));
    imux_signature *described = block;
    imux_tensor_spec *specs = (void *)(described + 1);
    *described = (imux_signature){specs, inputs, specs + inputs, outputs, memory};
    for (size_t i = 0; i < inputs + outputs; i++)
        wire_get_spec(&reply.reader, &specs[i]);
    reply.reader.left = 0; /* The rest is the metadata. */
    TRY(check_block(&reply, block, error));
    *signature = described;
    return IMUX_OK;
}

imux_status imux_metadata(imux_client *client, const char *model, int timeout_ms, const char ***pairs,
                          imux_error *error)
{
    REQUIRE(pairs);
    *pairs = NULL;
    REQUIRE(client);
    REQUIRE(model);
    struct reply reply;
    imux_tensor_spec unused;
    TRY(ask_for_description(client, model, timeout_ms, &reply, error));
    wire_get_u32(&reply.reader);
    size_t specs = get_count(&reply.reader);
    for (specs += get_count(&reply.reader); specs > 0; specs--)
        wire_get_spec(&reply.reader, &unused);
    return get_strings(&reply, reply.reader.left ? 2 * get_count(&reply.reader) : 0, pairs, error);
}

imux_status imux_inspect(imux_client *client, const char *model, int timeout_ms, imux_model_info *info,
                         imux_error *error)
{
    REQUIRE(client);
    REQUIRE(model);
    REQUIRE(info);
    struct reply reply;
    struct wire_model_info received;
    TRY(ask(client, WIRE_INSPECT, model, timeout_ms, &reply, error));
    wire_get(&reply.reader, &received, sizeof received);
    TRY(check_block(&reply, reply.bytes, error));
    free(reply.bytes);
    *info = (imux_model_info){.version = received.version,
                              .max_batch = received.max_batch,
                              .window = received.window,
                              .is_ready = received.is_ready};
    pthread_mutex_lock(&client->lock);
    info->output_room = client->connection ? client->connection->arenas[IMUX_HOST].layout.output.size : 0;
    client_leave(client);
    memcpy(info->backend, received.backend, sizeof info->backend - 1);
    return IMUX_OK;
}

static imux_status ask_as_admin(const char *socket, const char *command, int64_t deadline,
                                struct reply *reply, imux_error *error)
{
    static const struct wire_hello hello = {.version = WIRE_VERSION, .role = WIRE_ROLE_ADMIN};
    struct socket_paths paths;
    struct channel channel;
    struct wire_welcome welcome;
    int no_arena;
    TRY(socket_paths_init(&paths, socket, error));
    TRY(channel_open(&channel, &paths, &hello, deadline, &welcome, &no_arena, error));
    imux_status status = channel_send_call(&channel, WIRE_ADMIN, command, strlen(command) + 1, error);
    if (status == IMUX_OK)
        status = channel_receive(&channel, deadline, reply, error);
    channel_shut(&channel);
    channel_close(&channel);
    return status == IMUX_OK ? reply_outcome(reply, error) : status;
}

imux_status imux_admin(const char *socket, const char *command, int timeout_ms, char **json,
                       imux_error *error)
{
    REQUIRE(json);
    *json = NULL;
    REQUIRE(command);
    struct reply reply;
    void *block;
    TRY(ask_as_admin(socket, command, client_handshake_deadline(timeout_ms), &reply, error));
    TRY(make_block(&reply, 0, &block, error));
    wire_get_string(&reply.reader, SIZE_MAX);
    TRY(check_block(&reply, block, error));
    *json = block;
    return IMUX_OK;
}

void imux_free(void *memory)
{
    free(memory);
}

const char *imux_status_name(imux_status status)
{
    return status_name(status);
}

const char *imux_dtype_name(imux_dtype dtype)
{
    return dtype_name(dtype);
}
