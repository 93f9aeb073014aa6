/* What a client can send over nng: submissions, releases and cancellations, and calls. */
#include "broker/transport/calls.h"
#include "tests/fuzz/session.h"

enum { CALL_AS_CLIENT = SESSION_ACTION_COUNT, CALL_AS_ADMIN };

static void call_as(struct client *client, struct wire_reader *step)
{
    struct admin admin = {&config, "socket", &engine.core};
    struct wire_header header;
    nng_msg *reply;
    wire_get(step, &header, sizeof header);
    struct call call = {.type = header.type, .arguments = *step, .client = client};
    call_answer(&call, &admin);
    expect_clean_error(call.error.status, &call.error);
    expect(nng_msg_alloc(&reply, 0) == 0 && call_write_reply(&call, reply));
    nng_msg_free(reply);
}

static void call_as_client(struct wire_reader *step)
{
    call_as(suspect, step);
}

static void call_as_admin(struct wire_reader *step)
{
    call_as(NULL, step);
}

static void save_call(uint8_t action, enum wire_type type, const char *argument)
{
    struct wire_writer *writer = seed_step(action);
    wire_put(writer, &(struct wire_header){.type = type}, sizeof(struct wire_header));
    if (argument)
        wire_put_string(writer, argument);
    seed_save();
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    session_load();
    session_save_seeds(SEND_OVER_NNG);
    save_call(CALL_AS_CLIENT, WIRE_LIST, NULL);
    save_call(CALL_AS_CLIENT, WIRE_LEASE, NULL);
    save_call(CALL_AS_CLIENT, WIRE_DESCRIBE, "w");
    static const char *const commands[] = {"status", "models", "clients", "resources"};
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        save_call(CALL_AS_ADMIN, WIRE_ADMIN, commands[i]);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static step_action *const actions[] = {SESSION_ACTIONS, call_as_client, call_as_admin};
    session_play(data, size, actions, COUNT_OF(actions));
    return 0;
}
