#include "client/connection.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client/framing.h"
#include "shared/util/clock.h"
#include "shared/util/error.h"
#include "shared/util/pages.h"

/* While requests run, unsent releases may hide this share of an arena's output part from the broker. */
enum { UNSENT_SHARE = 16 };

/*
 * A release usually waits for the next request, and so would keep its pages while the client is idle. From
 * the first size on it goes into the ring, where the broker's next sweep finds it. The second is worth waking
 * the broker.
 */
#define SWEPT_RELEASE (256 * KIB)
#define WAKING_RELEASE (4 * MIB)

/* A socket that polls as writable has three quarters of its 208 KiB free, and charges each message this much.
 */
enum { MESSAGE_OVERHEAD = 1024, UNCONFIRMED_LIMIT = 64 * 1024 };

/* The shm header, the bodies and the two parts follow each other, and fill the file. */
static bool is_valid_layout(const struct wire_welcome *welcome, int arena_file)
{
    const struct wire_span *input = &welcome->arena.input, *output = &welcome->arena.output;
    uint64_t size = (uint64_t)lseek(arena_file, 0, SEEK_END);
    return welcome->window > 0 && welcome->window <= WIRE_MAX_WINDOW &&
           input->offset == wire_body_offset(welcome->window) && input->offset <= output->offset &&
           input->size == output->offset - input->offset && output->offset <= size &&
           output->size == size - output->offset;
}

static imux_status map_arena(struct connection *connection, const struct wire_welcome *welcome,
                             imux_error *error)
{
    if (!is_valid_layout(welcome, connection->arena_file))
        return error_set(error, IMUX_PROTOCOL_ERROR, "the broker sent a malformed welcome");
    struct arena *host = &connection->arenas[IMUX_HOST];
    void *base;
    host->layout = welcome->arena;
    TRY(pages_share(connection->arena_file, 0, wire_arena_size(&host->layout), &base, error));
    host->base = base;
    connection->shm = base;
    connection->ring.ring = &connection->shm->submissions;
    connection->window = (uint32_t)welcome->window;
    if (!(connection->slots = malloc(connection->window * sizeof *connection->slots)))
        return error_from_errno(error, "cannot allocate the window");
    for (uint32_t slot = 0; slot < connection->window; slot++)
        connection->slots[slot] = (struct slot){.next_free = slot + 1};
    TRY(ranges_init(&host->inputs, host->layout.input.size, IMUX_HOST, error));
    page_map_init(&host->inputs.pages, &connection->shm->input_pages, host->layout.input.size);
    return IMUX_OK;
}

imux_status connection_open(imux_client *client, int64_t deadline, struct connection **opened,
                            imux_error *error)
{
    void *pages;
    struct wire_welcome welcome;
    TRY(pages_map(sizeof(struct connection), &pages, error));
    struct connection *connection = pages;
    connection->client = client;
    client->references++;
    list_init(&connection->in_flight);
    list_init(&connection->stream_holds);
    list_init(&connection->spare_holds);
    /* A fork meanwhile leaves the child a few descriptors, which hold nothing open, since we hang up
     * explicitly. */
    pthread_mutex_unlock(&client->lock);
    imux_status status = channel_open(&connection->channel, &client->paths, &client->hello, deadline,
                                      &welcome, &connection->arena_file, error);
    pthread_mutex_lock(&client->lock);
    client->got_retry = connection->channel.got_retry;
    list_append(&client->connections, &connection->link);
    if (status == IMUX_OK)
        status = map_arena(connection, &welcome, error);
    if (status == IMUX_OK)
        *opened = connection;
    else
        connection_trim(connection);
    return status;
}

/* The broker gives the device arena to another client once it hears that this one has closed it. */
static void hang_up(struct connection *connection)
{
    if (connection->channel.control < 0)
        return;
    if (!connection->device_close_failed)
        send(connection->channel.control, &(char){WIRE_DEVICE_CLOSED}, 1, MSG_NOSIGNAL);
    channel_shut(&connection->channel);
    channel_close(&connection->channel);
}

bool connection_needs_teardown(const struct connection *connection)
{
    const struct arena *device = &connection->arenas[IMUX_DEVICE];
    bool has_unused_arena = device->base && device->buffer_count == 0 && !connection->is_inherited;
    return !connection->is_current && connection->pins == 0 &&
           (has_unused_arena || connection_has_events(connection));
}

void connection_trim(struct connection *connection)
{
    struct arena *host = &connection->arenas[IMUX_HOST];
    struct arena *device = &connection->arenas[IMUX_DEVICE];
    if (connection->is_current || connection->pins > 0)
        return;
    if (connection_needs_teardown(connection)) {
        connection->client->needs_teardown = true;
        return;
    }
    if (device->buffer_count > 0)
        return;
    hang_up(connection);
    if (host->buffer_count > 0)
        return;
    if (connection->arena_file >= 0)
        close(connection->arena_file);
    pages_unmap(host->base, wire_arena_size(&host->layout));
    free(connection->slots);
    ranges_destroy(&host->inputs);
    ranges_destroy(&device->inputs);
    if (connection->client->connection == connection)
        connection->client->connection = NULL;
    connection->client->references--;
    list_remove(&connection->link);
    pages_unmap(connection, sizeof *connection);
}

struct connection *connection_pin(imux_client *client)
{
    client->connection->pins++;
    return client->connection;
}

void connection_unpin(struct connection *connection)
{
    connection->pins--;
    connection_trim(connection);
}

void connection_disown(struct connection *connection)
{
    struct arena *host = &connection->arenas[IMUX_HOST];
    if (connection->is_inherited)
        return;
    connection->is_inherited = true;
    connection->pins = 0;
    host->inputs.pages.states = NULL;
    connection->end.status = IMUX_BROKER_LOST;
    channel_close(&connection->channel);
    size_t size = wire_arena_size(&host->layout);
    if (mmap(host->base, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE,
             connection->arena_file, 0) == MAP_FAILED)
        mprotect(host->base, size, PROT_READ);
    madvise(host->base, size, MADV_DONTDUMP);
    close(connection->arena_file);
    connection->arena_file = -1;
}

struct wire_writer connection_begin_record(struct connection *connection, enum wire_type type)
{
    struct wire_writer writer = {connection->record, sizeof connection->record, 0};
    struct wire_header header = {type, connection->release_count, connection->next_record++};
    wire_put(&writer, &header, sizeof header);
    for (uint32_t i = 0; i < connection->release_count; i++)
        wire_put_u32(&writer, connection->releases[i]);
    connection->release_count = 0;
    connection->arenas[IMUX_HOST].unsent_release_bytes =
        connection->arenas[IMUX_DEVICE].unsent_release_bytes = 0;
    return writer;
}

static bool broker_is_polling(const struct connection *connection)
{
    return atomic_load_explicit(&connection->shm->polling, memory_order_relaxed);
}

void connection_send(struct connection *connection, const struct wire_writer *record)
{
    connection->unannounced_bytes = 0;
    if (broker_is_polling(connection) && ring_push(&connection->ring, record->bytes, record->size)) {
        /* The broker drops its flag and then looks at the ring; with a fence each, one of us sees the other.
         */
        full_fence();
        if (broker_is_polling(connection))
            return;
    }
    connection->unconfirmed += record->size + MESSAGE_OVERHEAD;
    if (channel_send(&connection->channel, record->bytes, record->size, NULL) != IMUX_OK)
        channel_end(&connection->channel);
}

bool connection_is_congested(const struct connection *connection)
{
    return connection->unconfirmed > UNCONFIRMED_LIMIT;
}

imux_status connection_await_room(imux_client *client, int64_t deadline, imux_error *error)
{
    struct connection *connection = connection_pin(client);
    pthread_mutex_unlock(&connection->client->lock);
    imux_status status = socket_wait(connection->channel.nng, POLLOUT, deadline, error);
    pthread_mutex_lock(&connection->client->lock);
    if (status == IMUX_OK)
        connection->unconfirmed = 0;
    connection_unpin(connection);
    return status;
}

static void send_releases(struct connection *connection, bool wakes_broker)
{
    if (connection->end.status != IMUX_OK)
        return;
    struct wire_writer record = connection_begin_record(connection, WIRE_RELEASE);
    if (wakes_broker || !ring_push(&connection->ring, record.bytes, record.size))
        connection_send(connection, &record);
}

void connection_flush_releases(struct connection *connection)
{
    if (connection->release_count > 0)
        send_releases(connection, true);
}

/* The end of a request starts the broker's sweeps anyway. */
static bool is_worth_waking_for(const struct connection *connection)
{
    return connection->unannounced_bytes >= WAKING_RELEASE && list_is_empty(&connection->in_flight);
}

void connection_note_freed_input(struct connection *connection, size_t size)
{
    connection->unannounced_bytes += size;
    if (is_worth_waking_for(connection) && !connection_is_congested(connection))
        send_releases(connection, true);
}

void connection_release_output(struct connection *connection, imux_memory memory, uint32_t id, size_t size)
{
    struct arena *arena = &connection->arenas[memory];
    if (connection->end.status != IMUX_OK)
        return;
    connection->releases[connection->release_count++] = id;
    arena->unsent_release_bytes += size;
    connection->unannounced_bytes += memory == IMUX_HOST ? size : 0;
    bool is_needed = !list_is_empty(&connection->in_flight) &&
                     arena->unsent_release_bytes >= arena->layout.output.size / UNSENT_SHARE;
    if (is_needed || connection->release_count == WIRE_MAX_RELEASES)
        send_releases(connection, true);
    else if (memory == IMUX_HOST && arena->unsent_release_bytes >= SWEPT_RELEASE &&
             !connection_is_congested(connection))
        send_releases(connection, is_worth_waking_for(connection));
}

void connection_cancel(struct connection *connection, uint32_t slot)
{
    struct wire_writer record = connection_begin_record(connection, WIRE_CANCEL);
    wire_put_u32(&record, slot);
    connection_send(connection, &record);
}

void connection_note_time(_Atomic int64_t *time)
{
    int64_t now = clock_now();
    if (atomic_load_explicit(time, memory_order_relaxed) < now - SECOND / 10)
        atomic_store_explicit(time, now, memory_order_relaxed);
}
