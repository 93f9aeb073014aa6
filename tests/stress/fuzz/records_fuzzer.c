/* What a client can send over nng: submissions, releases and cancellations, and calls. */
#include "broker/models/version.h"
#include "broker/transport/calls.h"
#include "tests/stress/fuzz/session.h"

enum { CALL_AS_CLIENT = SESSION_ACTION_COUNT, CALL_AS_ADMIN };

static void expect_refusal(const struct change_reply *reply, json_t *answer, const imux_error *error)
{
    (void)reply;
    expect(!answer && error->status == IMUX_UNAVAILABLE);
}

/* It stops short of loading, which would run whatever file the input names. */
static void read_settings(const char *text)
{
    struct model_version *version;
    imux_error error;
    json_t *command = json_loads(text, 0, NULL), *settings = json_object_get(command, "model");
    bool is_reload = strcmp(json_string_value(json_object_get(command, "command")), "reload") == 0;
    if (json_is_object(settings)) {
        imux_status status = version_create(&broker.config, is_reload ? broker.config.models : NULL, settings,
                                            &version, &error);
        expect_clean_error(status, &error);
        if (status == IMUX_OK)
            version_destroy(version, &broker.engine);
    }
    json_decref(command);
    core_set_state(&broker.engine.core, BROKER_DRAINING);
    expect(task_queue_step(&broker.tasks, THREAD_LOADER));
}

static void call_as(struct client *client, struct wire_reader *step)
{
    struct admin admin = {&broker.config,      "socket",        &broker.engine,
                          &broker.engine.core, &broker.workers, &broker.tasks};
    struct wire_header header;
    wire_get(step, &header, sizeof header);
    struct call call = {
        .type = header.type, .arguments = *step, .client = client, .later.send = expect_refusal};
    call_answer(&call, &admin);
    expect_clean_error(call.error.status, &call.error);
    if (call.answer.is_deferred)
        read_settings(step->next);
    else
        expect(call_encode_reply(&call));
    free(call.reply);
    core_set_state(&broker.engine.core, BROKER_OPERATIONAL); /* It may have been told to drain. */
}

static void call_as_client(struct wire_reader *step)
{
    call_as(fuzzed, step);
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
