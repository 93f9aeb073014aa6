#include "tests/stress/fuzz/fake_broker.h"

#include <endian.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "shared/protocol/packet.h"
#include "shared/protocol/socket_path.h"

enum { INPUT_OFFSET = WIRE_BODIES_OFFSET + FAKE_BROKER_WINDOW * WIRE_MAX_RECORD, PART_SIZE = 64 * 1024 };

struct __attribute__((packed)) frame {
    uint8_t type;
    uint64_t size;
    uint32_t id;
};

struct line {
    int control, nng;
};

const struct wire_welcome honest_welcome = {
    .token = 1,
    .window = FAKE_BROKER_WINDOW,
    .arena = {{INPUT_OFFSET, PART_SIZE}, {INPUT_OFFSET + PART_SIZE, PART_SIZE}}};

static struct line listeners, client = {-1, -1}, admin = {-1, -1}, *newest = &client;
static int arena = -1;
static uint64_t completions;
static enum message_kind planned;
static const struct wire_reader *plan;

int real_poll(struct pollfd *files, nfds_t count, int timeout) __asm__("__real_poll");
int wrapped_poll(struct pollfd *files, nfds_t count, int timeout) __asm__("__wrap_poll");

static int listen_at(const struct sockaddr_un *address, int type)
{
    int listener = socket(AF_UNIX, type | SOCK_NONBLOCK, 0);
    unlink(address->sun_path);
    expect(bind(listener, (const struct sockaddr *)address, sizeof *address) == 0 &&
           listen(listener, 8) == 0);
    return listener;
}

void fake_broker_listen(void)
{
    struct socket_paths paths;
    expect(socket_paths_init(&paths, FAKE_BROKER_SOCKET, NULL) == IMUX_OK);
    listeners = (struct line){listen_at(&paths.control, SOCK_SEQPACKET), listen_at(&paths.nng, SOCK_STREAM)};
}

void fake_broker_plan(enum message_kind message_kind, const struct wire_reader *bytes)
{
    planned = message_kind;
    plan = bytes;
}

static struct wire_reader choose(enum message_kind message_kind, const void *honest, size_t size)
{
    if (!plan || planned != message_kind)
        return (struct wire_reader){honest, size, false};
    struct wire_reader chosen = *plan;
    plan = NULL;
    return chosen;
}

static void replace(int *file, int successor)
{
    if (*file >= 0)
        close(*file);
    *file = successor;
}

static void hang_up(struct line *line)
{
    replace(&line->control, -1);
    replace(&line->nng, -1);
}

void fake_broker_hang_up(void)
{
    hang_up(&client);
    hang_up(&admin);
}

static void welcome(int control)
{
    struct wire_hello hello = {.role = WIRE_ROLE_ADMIN};
    recv(control, &hello, sizeof hello, 0);
    newest = hello.role == WIRE_ROLE_CLIENT ? &client : &admin;
    hang_up(newest);
    newest->control = control;
    if (newest == &client) {
        replace(&arena, memfd_create("arena", 0));
        expect(ftruncate(arena, (off_t)wire_arena_size(&honest_welcome.arena)) == 0);
        completions = 0;
    }
    struct wire_reader said = choose(MESSAGE_WELCOME, &honest_welcome, sizeof honest_welcome);
    packet_send(control, said.next, said.left,
                (struct packet_files){{newest == &client ? arena : -1, -1}, false});
}

static void greet(int nng)
{
    char greeting[8];
    replace(&newest->nng, nng);
    recv(nng, greeting, sizeof greeting, 0);
    send(nng, "\0SP\0\0\x31\0", sizeof greeting, MSG_NOSIGNAL);
}

static void reply(int nng, struct frame frame, uint32_t type)
{
    static const uint32_t success = IMUX_OK;
    struct wire_reader said = {(const char *)&success, sizeof success, false};
    bool is_framed = type == WIRE_BIND || !plan || planned != MESSAGE_UNFRAMED;
    if (type != WIRE_BIND)
        said = choose(is_framed ? MESSAGE_REPLY : MESSAGE_UNFRAMED, said.next, said.left);
    frame.size = htobe64(sizeof frame.id + said.left);
    if (is_framed)
        send(nng, &frame, sizeof frame, MSG_NOSIGNAL);
    send(nng, said.next, said.left, MSG_NOSIGNAL);
}

static void answer_calls(int nng)
{
    static union {
        struct wire_header header;
        char bytes[WIRE_MAX_RECORD];
    } record;
    for (struct frame frame; nng >= 0 && recv(nng, &frame, sizeof frame, 0) == sizeof frame;) {
        expect(recv(nng, &record, be64toh(frame.size) - sizeof frame.id, 0) > 0);
        if (record.header.type >= WIRE_BIND)
            reply(nng, frame, record.header.type);
    }
}

static void answer_control_requests(void)
{
    static const struct wire_control_reply honest = {.id = 1};
    struct wire_control_request request;
    struct packet_files files;
    while (client.control >= 0 && packet_receive(client.control, &request, sizeof request, &files) > 0) {
        struct wire_reader said = choose(MESSAGE_ANSWER, &honest, sizeof honest);
        packet_send(files.files[0], said.next, said.left, NO_FILES);
        packet_close_files(&files);
    }
}

/* Rather than leave the library waiting, it hangs up. */
int wrapped_poll(struct pollfd *files, nfds_t count, int timeout)
{
    for (int control; (control = accept4(listeners.control, NULL, NULL, SOCK_NONBLOCK)) >= 0;)
        welcome(control);
    for (int nng; (nng = accept4(listeners.nng, NULL, NULL, SOCK_NONBLOCK)) >= 0;)
        greet(nng);
    answer_calls(client.nng);
    answer_calls(admin.nng);
    answer_control_requests();
    if (timeout != 0 && real_poll(files, count, 0) == 0)
        fake_broker_hang_up();
    return real_poll(files, count, timeout);
}

static void write_arena(const void *bytes, size_t size, size_t offset)
{
    expect(arena < 0 || pwrite(arena, bytes, size, (off_t)offset) == (ssize_t)size);
}

void fake_broker_complete(uint16_t slot, const struct wire_reader *body)
{
    size_t offset = wire_body_offset(slot % FAKE_BROKER_WINDOW);
    uint32_t size = (uint32_t)(sizeof size + body->left);
    uint64_t entry = wire_completion_entry(completions, slot);
    write_arena(&size, sizeof size, offset);
    write_arena(body->next, body->left, offset + sizeof size);
    write_arena(&entry, sizeof entry,
                offsetof(struct wire_shm_header, completions) +
                    completions++ % FAKE_BROKER_WINDOW * sizeof entry);
}

void fake_broker_send_packet(const struct wire_reader *packet)
{
    packet_send(client.control, packet->next, packet->left, NO_FILES);
}
