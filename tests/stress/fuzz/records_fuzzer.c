/* What a client can send over nng: submissions, releases and cancellations, and calls. */
#include "broker/models/version.h"
#include "broker/transport/calls.h"
#include "tests/stress/fuzz/session.h"

enum { CALL_AS_CLIENT = SESSION_ACTION_COUNT, CALL_AS_ADMIN };

static void drop_answer(const struct change *change, json_t *answer, const imux_error *error)
{
    (void)change, (void)answer, (void)error;
}

/* It stops short of loading, which would run whatever file the input names. */
static void read_settings(struct change *change)
{
    struct model_version *version;
    imux_error error;
    const struct model_config *base = change->kind == CHANGE_RELOAD ? config.models : NULL;
    imux_status status =
        change->settings ? version_create(&config, base, change->settings, &version, &error) : IMUX_OK;
    expect_clean_error(status, &error);
    if (change->settings && status == IMUX_OK)
        version_destroy(version, &engine);
    list_remove(&change->link);
    change->reply = drop_answer;
    change_finish(change, NULL, &error);
}

static void call_as(struct client *client, struct wire_reader *step)
{
    struct admin admin = {&config, "socket", &engine, &engine.core};
    struct wire_header header;
    wire_get(step, &header, sizeof header);
    struct call call = {.type = header.type, .arguments = *step, .client = client};
    expect(nng_msg_alloc(&call.message, 0) == 0);
    call_answer(&call, &admin);
    expect_clean_error(call.error.status, &call.error);
    if (call.change)
        read_settings(call.change);
    else
        expect(call_write_reply(&call));
    nng_msg_free(call.message);
    core_set_state(&engine.core, BROKER_OPERATIONAL); /* It may have been told to drain. */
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
    save_call(CALL_AS_CLIENT, WIRE_INSPECT, "w");
    static const char *const commands[] = {
        "status",
        "models",
        "clients",
        "resources",
        "drain",
        "classes",
        "counters",
        "activity",
        "{\"command\":\"evict\",\"id\":1}",
        "{\"command\":\"client\",\"id\":2}",
        "{\"command\":\"unload\",\"name\":\"w\"}",
        "{\"command\":\"load\",\"model\":{\"path\":\"/a.onnx\",\"warm_up\":{\"x\":[1]}}}",
        "{\"command\":\"reload\",\"model\":{\"name\":\"w\",\"options\":{\"a\":1.5},\"pad\":null}}"};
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
