/* What a client can send on the control socket: hellos, and requests with their files, loans and weights. */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "broker/transport/control_dispatch.h"
#include "broker/transport/peer.h"
#include "shared/protocol/weights_file.h"
#include "tests/stress/fuzz/session.h"

enum { GREET = SESSION_ACTION_COUNT, ASK_REQUEST };

static void greet(struct wire_reader *step)
{
    int ends[2];
    struct wire_hello hello = {0};
    memcpy(&hello, step->next, MIN(step->left, sizeof hello));
    expect(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends) == 0);
    struct peer *peer = peer_create(ends[0], &broker.config, (struct overflow_ids){UNMAPPED_ID, UNMAPPED_ID});
    expect(peer);
    engine_unlock(&broker.engine);
    imux_status status = peer_greet(peer, &broker.engine, &broker.config, &hello, step->left);
    engine_lock(&broker.engine);
    struct client *client = peer->client;
    imux_error said;
    expect(recv(ends[1], &said, sizeof said, 0) > 0 && (status == IMUX_OK || !client));
    expect_clean_error(status, &said);
    peer_destroy(peer);
    if (client)
        session_destroy_client(client);
    close(ends[1]);
}

static int make_file(const struct wire_reader *contents)
{
    int file = memfd_create("request", MFD_ALLOW_SEALING);
    expect(write(file, contents->next, contents->left) == (ssize_t)contents->left);
    expect(fcntl(file, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK) == 0);
    return file;
}

/* What follows the request is its file. */
static void ask_request(struct wire_reader *step)
{
    int ends[2];
    struct wire_control_request request;
    struct wire_control_reply answer;
    wire_get(step, &request, sizeof request);
    expect(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends) == 0);
    engine_unlock(&broker.engine);
    control_dispatch(&broker.reclaimer, &broker.tasks, fuzzed, &request,
                     (struct packet_files){{ends[0], step->left ? make_file(step) : -1}, false});
    engine_lock(&broker.engine);
    while (reclaimer_step(&broker.reclaimer) || task_queue_step(&broker.tasks, THREAD_FIRST_UPDATER))
        ;
    bool is_done = recv(ends[1], &answer, sizeof answer, 0) == sizeof answer;
    expect(is_done || fuzzed->lifetime.has_ended);
    if (is_done)
        expect_clean_error(answer.error.status, &answer.error);
    close(ends[1]);
}

static struct wire_writer *start_request(struct wire_control_request request)
{
    struct wire_writer *writer = seed_step(ASK_REQUEST);
    wire_put(writer, &request, sizeof request);
    return writer;
}

static void save_loan_seed(void)
{
    wire_put(start_request((struct wire_control_request){.action = WIRE_LEND_FILE, .size = 16}),
             (char[16]){0}, 16);
    struct wire_writer *writer = seed_step(SEND_OVER_NNG);
    session_put_submission(writer, 0, (struct wire_submit){.input_count = 1}, "i");
    wire_put_tensor(writer, &(imux_tensor){"x", IMUX_INT32, .size = 8, .rank = 1, .shape = {2}},
                    (struct wire_place){.offset = 8, .buffer = 1});
    seed_step(START_JOB);
    start_request((struct wire_control_request){.action = WIRE_RECLAIM, .id = 1});
    seed_step(FINISH_JOB);
    start_request((struct wire_control_request){.action = WIRE_RECLAIM, .id = 1});
    seed_save();
}

static void save_weights_seed(void)
{
    char bytes[KIB];
    int file = memfd_create("weights", 0);
    imux_tensor weight = {"w", IMUX_INT32, .data = (int32_t[2]){0}, .size = 8, .rank = 1, .shape = {2}};
    expect(weights_file_write(file, (struct weights_header){.count = 1, .model = "w"}, &weight, NULL) ==
           IMUX_OK);
    ssize_t size = pread(file, bytes, sizeof bytes, 0);
    wire_put(start_request((struct wire_control_request){.action = WIRE_UPDATE_WEIGHTS}), bytes,
             (size_t)size);
    seed_save();
    close(file);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    struct wire_hello hello = {.version = WIRE_VERSION, .name = "name", .class_name = "default"};
    session_load();
    save_loan_seed();
    save_weights_seed();
    wire_put(seed_step(GREET), &hello, sizeof hello);
    seed_save();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static step_action *const actions[] = {SESSION_ACTIONS, greet, ask_request};
    session_play(data, size, actions, COUNT_OF(actions));
    return 0;
}
