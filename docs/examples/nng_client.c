/*
 * One request through plain libnng, with nothing of infermux's but docs/protocol.md.
 * nng_client SOCKET MODEL INPUT VALUE...    sends a float32 [1, n], and prints the first output, also
 * float32.
 */
#include <err.h>
#include <nng/nng.h>
#include <nng/protocol/reqrep0/req.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { SUBMIT = 1, BIND = 4, FLOAT32 = 1 };
enum { SOCKET_WAITING = 128, COMPLETIONS = 33280, BODIES = 131072 };

struct welcome {
    uint64_t token, window, input_offset, input_size, output_offset, output_size;
};

struct refusal {
    uint32_t status, fatal;
    char message[504];
};

struct header {
    uint32_t type, release_count;
    uint64_t number;
};

struct submit {
    uint16_t slot, input_count, output_count, link_count, output_memory, unordered;
    uint32_t latest_only;
    uint64_t deadline_us, model_version;
};

struct tensor {
    uint8_t dtype, memory, rank, unused;
    uint32_t buffer;
    uint64_t offset, size;
};

static void check(int result)
{
    if (result != 0)
        errx(1, "%s", nng_strerror(result));
}

static int say_hello(const char *path)
{
    struct {
        uint32_t version, role;
        uint64_t sender;
        char name[256], class_name[256];
    } hello = {.version = 1, .name = "nng_client"};
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    int control = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    if (connect(control, (struct sockaddr *)&address, sizeof address) != 0 ||
        send(control, &hello, sizeof hello, 0) < 0)
        err(1, "%s", path);
    return control;
}

static char *map_arena(int control, struct welcome *welcome)
{
    struct refusal packet = {0};
    _Alignas(struct cmsghdr) char rights[CMSG_SPACE(sizeof(int))];
    struct msghdr message = {.msg_iov = &(struct iovec){&packet, sizeof packet},
                             .msg_iovlen = 1,
                             .msg_control = rights,
                             .msg_controllen = sizeof rights};
    if (recvmsg(control, &message, 0) != sizeof *welcome)
        errx(1, "refused: %s", packet.message);
    int file;
    memcpy(welcome, &packet, sizeof *welcome);
    memcpy(&file, CMSG_DATA((struct cmsghdr *)rights), sizeof file);
    char *arena = mmap(NULL, welcome->output_offset + welcome->output_size, PROT_READ | PROT_WRITE,
                       MAP_SHARED, file, 0);
    if (arena == MAP_FAILED)
        err(1, "mmap");
    return arena;
}

/* The socket is raw, since a cooked one would expect a reply to every message. */
static nng_msg *new_record(uint32_t type)
{
    nng_msg *record;
    check(nng_msg_alloc(&record, 0));
    check(nng_msg_header_append_u32(record, 0x80000000));
    check(nng_msg_append(record, &(struct header){.type = type}, sizeof(struct header)));
    return record;
}

static nng_socket bind_pipe(const char *path, uint64_t token)
{
    char url[160];
    nng_socket lane;
    snprintf(url, sizeof url, "ipc://%s.nng", path);
    check(nng_req0_open_raw(&lane));
    check(nng_dial(lane, url, NULL, 0));
    nng_msg *message = new_record(BIND);
    check(nng_msg_append(message, &token, sizeof token));
    check(nng_sendmsg(lane, message, 0));
    check(nng_recvmsg(lane, &message, 0));
    nng_msg_free(message);
    return lane;
}

static void submit(nng_socket lane, const char *model, const char *input, uint64_t offset, int64_t count)
{
    struct tensor tensor = {.dtype = FLOAT32, .rank = 2, .offset = offset, .size = count * sizeof(float)};
    int64_t shape[] = {1, count};
    nng_msg *record = new_record(SUBMIT);
    check(nng_msg_append(record, &(struct submit){.slot = 0, .input_count = 1}, sizeof(struct submit)));
    check(nng_msg_append(record, model, strlen(model) + 1));
    check(nng_msg_append(record, input, strlen(input) + 1));
    check(nng_msg_append(record, &tensor, sizeof tensor));
    check(nng_msg_append(record, shape, sizeof shape));
    check(nng_sendmsg(lane, record, 0));
}

static void await_first_completion(int control, char *arena)
{
    for (;;) {
        struct refusal packet = {.message = "hung up"};
        atomic_store((_Atomic uint32_t *)(arena + SOCKET_WAITING), 1);
        if (atomic_load((_Atomic uint64_t *)(arena + COMPLETIONS)) >> 16 == 1)
            return;
        if (recv(control, &packet, sizeof packet, 0) != 1)
            errx(1, "%s", packet.message);
    }
}

static void print_first_output(const char *arena)
{
    const char *body = arena + BODIES; /* slot 0's */
    uint32_t status;
    struct tensor output;
    memcpy(&status, body + 4, sizeof status);
    if (status != 0)
        errx(1, "%s", body + 8);
    const char *name = body + 12;
    memcpy(&output, name + strlen(name) + 1, sizeof output);
    printf("%s =", name);
    for (size_t i = 0; i < output.size / sizeof(float); i++)
        printf(" %g", ((const float *)(arena + output.offset))[i]);
    printf("\n");
}

int main(int argc, char **argv)
{
    if (argc < 5)
        errx(2, "usage: nng_client SOCKET MODEL INPUT VALUE...");
    struct welcome welcome;
    int control = say_hello(argv[1]);
    char *arena = map_arena(control, &welcome);
    nng_socket lane = bind_pipe(argv[1], welcome.token);
    float *input = (float *)(arena + welcome.input_offset);
    for (int i = 4; i < argc; i++)
        input[i - 4] = strtof(argv[i], NULL);
    submit(lane, argv[2], argv[3], welcome.input_offset, argc - 4);
    await_first_completion(control, arena);
    print_first_output(arena);
    nng_close(lane);
    close(control);
    return 0;
}
