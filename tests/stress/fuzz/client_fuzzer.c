/* Whatever a broker can say to the library: welcomes, replies, frames, completions, answers and close
 * reasons. */
#include <sys/mman.h>

#include "client/infermux.h"
#include "shared/util/tensor.h"
#include "tests/stress/fuzz/fake_broker.h"

enum {
    CONNECT,
    LIST_MODELS,
    DESCRIBE,
    ASK_AS_ADMIN,
    SEND_UNFRAMED,
    LEND,
    SUBMIT,
    COMPLETE,
    SEND_PACKET,
    COLLECT,
    INSPECT
};

static imux_client *client;
static imux_result *kept;
static imux_error error;
static volatile size_t sink; /* what is read ends up here, so that the reads stay */

static bool succeeds(imux_status status)
{
    fake_broker_plan(MESSAGE_REPLY, NULL);
    expect_clean_error(status, &error);
    return status == IMUX_OK;
}

static void connect_with(struct wire_reader *welcome)
{
    imux_close(client);
    fake_broker_plan(MESSAGE_WELCOME, welcome);
    succeeds(imux_connect(&(imux_options){.socket = FAKE_BROKER_SOCKET}, 0, &client, &error));
}

static void list_models_with(enum message_kind message_kind, const struct wire_reader *step)
{
    const char **names;
    fake_broker_plan(message_kind, step);
    if (succeeds(imux_models(client, 0, &names, &error)))
        for (const char **name = names; *name; name++)
            expect(strlen(*name) <= IMUX_MAX_NAME);
    imux_free(names);
}

static void list_models(struct wire_reader *step)
{
    list_models_with(MESSAGE_REPLY, step);
}

static void send_unframed(struct wire_reader *step)
{
    list_models_with(MESSAGE_UNFRAMED, step);
}

static void read_specs(const imux_tensor_spec *specs, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        expect(strlen(specs[i].name) <= IMUX_MAX_NAME && specs[i].rank <= IMUX_MAX_RANK);
        for (int32_t axis = 0; axis < specs[i].rank; axis++)
            sink = strlen(specs[i].symbols[axis] ?: "") + strlen(imux_dtype_name(specs[i].dtype));
    }
}

static void describe(struct wire_reader *step)
{
    imux_signature *signature;
    fake_broker_plan(MESSAGE_REPLY, step);
    if (succeeds(imux_describe(client, "model", 0, &signature, &error))) {
        read_specs(signature->inputs, signature->input_count);
        read_specs(signature->outputs, signature->output_count);
    }
    imux_free(signature);
}

static void inspect(struct wire_reader *step)
{
    imux_model_info info;
    fake_broker_plan(MESSAGE_REPLY, step);
    if (succeeds(imux_inspect(client, "model", 0, &info, &error)))
        expect(memchr(info.backend, '\0', sizeof info.backend));
}

static void ask_as_admin(struct wire_reader *step)
{
    char *json;
    fake_broker_plan(MESSAGE_REPLY, step);
    if (succeeds(imux_admin(FAKE_BROKER_SOCKET, "status", 0, &json, &error)))
        sink = strlen(json);
    imux_free(json);
}

static void lend(struct wire_reader *step)
{
    static int file = -1;
    imux_buffer *buffer;
    if (file < 0)
        file = memfd_create("loan", 0);
    fake_broker_plan(MESSAGE_ANSWER, step);
    succeeds(imux_lend_file(client, file, &file, sizeof file, &buffer, &error));
    imux_release(buffer);
}

static imux_status allocate(void *user, const imux_allocation_request *request, imux_allocation *allocation,
                            imux_error *failure)
{
    (void)user, (void)failure;
    allocation->data = request->size < MIB ? malloc(request->size) : NULL;
    allocation->memory = IMUX_HOST;
    return allocation->data ? IMUX_OK : IMUX_OUT_OF_MEMORY;
}

static imux_status release(void *user, const imux_allocation *allocation, imux_error *failure)
{
    (void)user, (void)failure;
    free(allocation->data);
    return IMUX_OK;
}

static void submit(struct wire_reader *step)
{
    static const imux_allocator allocator = {.allocate = allocate, .release = release};
    imux_tensor x = {"x", IMUX_INT32, .data = &(int32_t){1}, .size = sizeof(int32_t)};
    imux_link link = {"z", kept ? kept->id : 0, "y"};
    imux_request request = {.model = "model",
                            .inputs = &x,
                            .input_count = 1,
                            .links = &link,
                            .link_count = step->left / 2 % 2,
                            .allocator = step->left % 2 ? &allocator : NULL};
    succeeds(imux_submit(client, &request, NULL, &error));
}

static void complete(struct wire_reader *step)
{
    uint16_t slot;
    wire_get(step, &slot, sizeof slot);
    fake_broker_complete(slot, step);
}

static void send_packet(struct wire_reader *step)
{
    fake_broker_send_packet(step);
}

static void read_output(const imux_tensor *output)
{
    expect(strlen(output->name) <= IMUX_MAX_NAME && output->rank <= IMUX_MAX_RANK);
    if (output->memory == IMUX_HOST && output->size > 0)
        sink = ((const uint8_t *)output->data)[0] + ((const uint8_t *)output->data)[output->size - 1];
}

/* It keeps each result until the next, and so past the end of a connection. */
static void collect(struct wire_reader *step)
{
    (void)step;
    imux_result *result;
    if (!succeeds(imux_poll(client, &result, &error)))
        return;
    expect_clean_error(result->error.status, &result->error);
    expect(result->error.status == IMUX_OK || result->output_count == 0);
    for (size_t i = 0; i < result->output_count; i++)
        read_output(&result->outputs[i]);
    imux_result_release(kept);
    kept = result;
}

static struct wire_writer *start_success(uint8_t action, const uint32_t *numbers, size_t count)
{
    struct wire_writer *writer = seed_step(action);
    if (action == COMPLETE)
        wire_put(writer, &(uint16_t){0}, sizeof(uint16_t));
    wire_put_success(writer);
    wire_put(writer, numbers, count * sizeof *numbers);
    return writer;
}

static void put_completion_stats(struct wire_writer *writer)
{
    wire_put(writer, &(struct wire_completion_stats){.model_version = 1},
             sizeof(struct wire_completion_stats));
}

static void save_completion_seed(size_t submission_size)
{
    wire_put(seed_step(SUBMIT), "   ", submission_size);
    struct wire_writer *writer = start_success(COMPLETE, (uint32_t[]){1}, 1);
    wire_put_tensor(writer, &(imux_tensor){"y", IMUX_INT32, .size = 8, .rank = 1, .shape = {2}},
                    (struct wire_place){honest_welcome.arena.output.offset, 0});
    put_completion_stats(writer);
    seed_step(COLLECT);
    wire_put(seed_step(SUBMIT), "  ", 2);
    writer = seed_step(COMPLETE);
    wire_put(writer, &(uint16_t){0}, sizeof(uint16_t));
    wire_put_failure(writer, &(imux_error){IMUX_NOT_FOUND, false, "no"});
    put_completion_stats(writer);
    seed_step(COLLECT);
    seed_save();
}

static void save_reply_seeds(void)
{
    wire_put_string(start_success(LIST_MODELS, (uint32_t[]){1}, 1), "model");
    wire_put_string(start_success(ASK_AS_ADMIN, NULL, 0), "{}");
    wire_put(start_success(INSPECT, NULL, 0), &(struct wire_model_info){.version = 1},
             sizeof(struct wire_model_info));
    seed_save();
    wire_put_spec(start_success(DESCRIBE, (uint32_t[]){IMUX_HOST, 1, 0}, 3),
                  &(imux_tensor_spec){"x", IMUX_INT32, 1, .shape = {IMUX_ANY}, .symbols = {"n"}});
    seed_save();
    wire_put(seed_step(SEND_UNFRAMED), (uint8_t[21]){1, [8] = 12, 0x80, [12] = 2}, 21);
    seed_save();
}

/* These once broke the library. */
static void save_regression_seeds(void)
{
    struct wire_welcome welcome = honest_welcome;
    welcome.arena.input.offset = UINT64_C(1) << 47;
    wire_put(seed_step(CONNECT), &welcome, sizeof welcome);
    seed_step(SUBMIT);
    seed_save();
    wire_put_failure(seed_step(LIST_MODELS), &(imux_error){1000, false, "an unknown status"});
    seed_save();
    for (int i = 0; i <= FAKE_BROKER_WINDOW; i++)
        seed_step(COMPLETE);
    seed_step(SEND_UNFRAMED);
    seed_save();
    /* The library refuses a link to nothing, and the broker says that the request succeeded. */
    save_completion_seed(2);
}

static void save_packet_seeds(void)
{
    static const imux_error refusal = {IMUX_UNAVAILABLE, false, "no"};
    wire_put(seed_step(CONNECT), &honest_welcome, sizeof honest_welcome);
    save_completion_seed(0);
    wire_put(seed_step(CONNECT), &refusal, sizeof refusal);
    seed_save();
    wire_put(seed_step(LEND), &(struct wire_control_reply){.id = 1}, sizeof(struct wire_control_reply));
    seed_save();
    seed_step(SUBMIT);
    wire_put(seed_step(SEND_PACKET), &refusal, sizeof refusal);
    seed_step(COLLECT);
    seed_save();
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    fake_broker_listen();
    save_completion_seed(1);
    save_reply_seeds();
    save_packet_seeds();
    save_regression_seeds();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static step_action *const actions[] = {connect_with,  list_models, describe, ask_as_admin,
                                           send_unframed, lend,        submit,   complete,
                                           send_packet,   collect,     inspect};
    connect_with(NULL);
    expect(client);
    script_play(data, size, actions, COUNT_OF(actions));
    imux_close(client);
    imux_result_release(kept);
    client = NULL;
    kept = NULL;
    fake_broker_hang_up();
    return 0;
}
