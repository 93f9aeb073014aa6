/* A call through the broker, as a client makes it. */
#include "client/infermux.h"
#include "shared/util/error.h"
#include "tools/bench/caller.h"
#include "tools/bench/memory.h"

static imux_client *client;
static struct {
    imux_request request;
    imux_tensor inputs[IMUX_MAX_TENSORS];
} turns[MAX_TURNS];
static size_t turn_count;
static imux_result *result;

static imux_status prepare_input(imux_tensor *input, const imux_tensor *planned, bool copy, imux_error *error)
{
    *input = *planned;
    TRY(copy ? memory_allocate(input->memory, input->size, &input->data, error)
             : imux_alloc(client, input, error));
    return memory_fill(input, planned, error);
}

static imux_status prepare_request(const struct setting *setting, size_t turn, imux_error *error)
{
    const struct workload *workload = &setting->workloads[turn];
    turns[turn].request = (imux_request){.model = setting->target->name,
                                         .inputs = turns[turn].inputs,
                                         .input_count = workload->input_count,
                                         .output_memory = setting->options->memory};
    for (size_t i = 0; i < workload->input_count; i++)
        TRY(prepare_input(&turns[turn].inputs[i], &workload->inputs[i], setting->options->copy, error));
    return IMUX_OK;
}

static imux_status connect_broker(const struct setting *setting, imux_error *error)
{
    return imux_connect(&(imux_options){.socket = setting->endpoint->socket}, BROKER_TIMEOUT_MS, &client,
                        error);
}

static imux_status open_broker(const struct setting *setting, imux_error *error)
{
    TRY(connect_broker(setting, error));
    if (setting->options->memory == IMUX_DEVICE)
        TRY(memory_use_gpu(report_text(setting->endpoint->status, "device.uuid"), error));
    turn_count = setting->turn_count;
    for (size_t turn = 0; turn < turn_count; turn++)
        TRY(prepare_request(setting, turn, error));
    return IMUX_OK;
}

static imux_status call_broker(size_t turn, imux_error *error)
{
    imux_result_release(result);
    return imux_infer(client, &turns[turn].request, IMUX_FOREVER, &result, error);
}

static imux_status get_outputs(size_t turn, const imux_tensor **outputs, imux_error *error)
{
    (void)turn, (void)error;
    *outputs = result->outputs;
    return IMUX_OK;
}

const struct caller broker_caller = {
    .connect = connect_broker, .open = open_broker, .call = call_broker, .outputs = get_outputs};

static imux_status collect(imux_error *error)
{
    imux_result_release(result);
    TRY(imux_wait(client, IMUX_FOREVER, &result, error));
    return result->error.status == IMUX_OK ? IMUX_OK : error_copy(error, &result->error);
}

imux_status broker_flood(int64_t start, int64_t end, uint64_t *completed, imux_error *error)
{
    uint64_t submitted = 0, collected = 0;
    for (int64_t now; (now = clock_now()) < end;) {
        imux_status status = imux_submit(client, &turns[submitted % turn_count].request, NULL, error);
        submitted += status == IMUX_OK;
        if (status == IMUX_WOULD_BLOCK) {
            status = collect(error);
            collected++;
            *completed += now >= start;
        }
        TRY(status);
    }
    for (; collected < submitted; collected++)
        TRY(collect(error));
    return IMUX_OK;
}
