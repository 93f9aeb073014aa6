#include "shared/protocol/runner_channel.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "shared/util/clock.h"
#include "shared/util/error.h"
#include "shared/util/pages.h"
#include "shared/util/tensor.h"
#include "shared/util/util.h"

/* A model's environment has its own copy of the Python package, which may be of another release. */
enum { VERSION = 1 };

#define FIRST_MAPPING (64 * KIB)

/* About twice what sleeping and being woken costs. */
#define SPIN_TIME (100 * MICROSECOND)

struct runner_header {
    uint32_t version;
    struct {
        _Alignas(RING_SPACING) _Atomic uint32_t sent; /* messages */
        _Atomic uint32_t received;
        _Atomic uint32_t is_asleep; /* the other side clears it, and writes to the socket */
        uint64_t size;              /* of the last message, with this header */
    } sides[2];
};

/* Either side may grow the file, which is sealed against shrinking. */
static imux_status reach(struct runner_channel *channel, size_t end, imux_error *error)
{
    size_t size = FIRST_MAPPING;
    struct stat file;
    void *pages;
    if (end <= channel->mapped)
        return IMUX_OK;
    while (size < end)
        size *= 2;
    if (fstat(channel->file, &file) != 0 ||
        ((size_t)file.st_size < size && ftruncate(channel->file, (off_t)size) != 0))
        return error_from_errno(error, "cannot pass %zu bytes between the broker and a runner", end);
    TRY(pages_share(channel->file, 0, size, &pages, error));
    pages_unmap(channel->header, channel->mapped);
    channel->header = pages;
    channel->mapped = size;
    return IMUX_OK;
}

imux_status runner_channel_create(struct runner_channel *channel, int *other_socket, imux_error *error)
{
    int sockets[2] = {-1, -1};
    *channel = (struct runner_channel){
        .side = SIDE_BROKER, .file = memfd_create("infermux-runner", MFD_CLOEXEC | MFD_ALLOW_SEALING)};
    bool is_made = channel->file >= 0 &&
                   fcntl(channel->file, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) == 0 &&
                   socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, sockets) == 0;
    channel->socket = sockets[0];
    *other_socket = sockets[1];
    if (!is_made)
        return error_from_errno(error, "cannot make a channel to its process");
    TRY(reach(channel, sizeof *channel->header, error));
    channel->header->version = VERSION;
    return IMUX_OK;
}

imux_status runner_channel_attach(struct runner_channel *channel, imux_error *error)
{
    *channel = (struct runner_channel){.side = SIDE_RUNNER, .socket = RUNNER_SOCKET, .file = RUNNER_FILE};
    if (fcntl(RUNNER_FILE, F_SETFD, FD_CLOEXEC) != 0 || fcntl(RUNNER_SOCKET, F_SETFD, FD_CLOEXEC) != 0)
        return error_from_errno(error, "only infermuxd can start a runner");

    TRY(reach(channel, sizeof *channel->header, error));
    if (channel->header->version != VERSION)
        return error_set(error, IMUX_PROTOCOL_ERROR,
                         "this environment has infermux " IMUX_VERSION ", which cannot run this broker's "
                         "models; install the broker's release");
    return IMUX_OK;
}

void runner_channel_close(struct runner_channel *channel)
{
    pages_unmap(channel->header, channel->mapped);
    if (channel->socket >= 0)
        close(channel->socket);
    if (channel->file >= 0)
        close(channel->file);
    *channel = (struct runner_channel){.socket = -1, .file = -1};
}

/* Sending */

static void put_message(struct wire_writer *writer, const struct runner_message *message)
{
    static const imux_tensor left_out = {.name = ""};
    wire_put_u32(writer, message->kind);
    wire_put_u32(writer, (uint32_t)message->count);
    wire_put_string(writer, message->text ? message->text : "");
    for (size_t i = 0; i < message->count; i++) {
        const imux_tensor *tensor = message->tensors[i].name ? &message->tensors[i] : &left_out;
        wire_put_tensor(writer, tensor, (struct wire_place){0});
        wire_put(writer, tensor->data, tensor->size);
    }
}

size_t runner_message_size(const struct runner_message *message)
{
    char nowhere;
    struct wire_writer measurer = {&nowhere, 0, sizeof(struct runner_header)};
    put_message(&measurer, message);
    return measurer.size;
}

imux_status runner_channel_send(struct runner_channel *channel, const struct runner_message *message,
                                imux_error *error)
{
    size_t size = runner_message_size(message);
    TRY(reach(channel, size, error));
    struct runner_header *header = channel->header;
    put_message(&(struct wire_writer){(char *)header, size, sizeof *header}, message);
    header->sides[channel->side].size = channel->used = size;
    /* The other side sets its flag and then looks at this count, so one of us sees the other. */
    header->sides[channel->side].sent++;
    _Atomic uint32_t *is_asleep = &header->sides[!channel->side].is_asleep;
    if (*is_asleep && atomic_exchange(is_asleep, 0))
        send(channel->socket, "", 1, MSG_NOSIGNAL);
    return IMUX_OK;
}

/* Receiving */

static bool has_message(const struct runner_channel *channel)
{
    return channel->header->sides[!channel->side].sent != channel->received;
}

bool runner_channel_is_unread(const struct runner_channel *channel)
{
    return channel->header->sides[channel->side].sent != channel->header->sides[!channel->side].received;
}

static void spin(struct runner_channel *channel, int64_t start)
{
    struct spinner *spinner = &channel->spinner;
    spinner_start(spinner, start);
    while (!has_message(channel) && spinner->now - start < SPIN_TIME && !spinner_would_lose_core(spinner))
        spinner_relax(spinner);
}

static imux_status sleep_once(struct runner_channel *channel, int64_t deadline, imux_error *error)
{
    char wake_ups[16];
    channel->header->sides[channel->side].is_asleep = true;
    if (has_message(channel))
        return IMUX_OK;
    if (poll(&(struct pollfd){channel->socket, POLLIN, 0}, 1, clock_ms_until(deadline)) == 0)
        return error_set(error, IMUX_TIMEOUT, "no answer in time");
    ssize_t count = recv(channel->socket, wake_ups, sizeof wake_ups, 0);
    if (count > 0 || (count < 0 && (errno == EAGAIN || errno == EINTR)) || has_message(channel))
        return IMUX_OK;
    return error_set(error, IMUX_BROKER_LOST, "the other process has gone");
}

static imux_status check_reader(const struct runner_channel *channel, imux_error *error)
{
    return channel->reader.broken
               ? error_set(error, IMUX_PROTOCOL_ERROR, "its process sent a malformed message")
               : IMUX_OK;
}

imux_status runner_channel_receive(struct runner_channel *channel, int64_t deadline,
                                   struct runner_message *message, imux_error *error)
{
    int64_t start = clock_now();
    if (channel->was_quick)
        spin(channel, start);
    while (!has_message(channel))
        TRY(sleep_once(channel, deadline, error));
    channel->was_quick = clock_now() - start < SPIN_TIME;
    channel->header->sides[channel->side].received = ++channel->received;
    size_t size = channel->header->sides[!channel->side].size;
    channel->used = MIN(MAX(size, sizeof *channel->header), SIZE_MAX / 4);
    TRY(reach(channel, channel->used, error));
    struct wire_reader *reader = &channel->reader;
    *reader = (struct wire_reader){(const char *)(channel->header + 1),
                                   channel->used - sizeof *channel->header, false};
    *message = (struct runner_message){.kind = wire_get_u32(reader)};
    message->count = wire_get_u32(reader);
    message->text = wire_get_string(reader, SIZE_MAX);
    reader->broken |= message->count > reader->left;
    return check_reader(channel, error);
}

imux_status runner_channel_next_tensor(struct runner_channel *channel, imux_tensor *tensor, imux_error *error)
{
    struct wire_reader *reader = &channel->reader;
    wire_get_tensor(reader, tensor, &(struct wire_place){0});
    reader->broken |= tensor->size > reader->left;
    TRY(check_reader(channel, error));
    tensor->data = (void *)reader->next;
    reader->next += tensor->size;
    reader->left -= tensor->size;
    tensor->name = tensor->name[0] ? tensor->name : NULL;
    return tensor->name ? tensor_validate(tensor, error) : IMUX_OK;
}
