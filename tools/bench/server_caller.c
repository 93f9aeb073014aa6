/* A call to a server of the Open Inference Protocol, which resends one prebuilt request. */
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "shared/util/error.h"
#include "shared/util/tensor.h"
#include "shared/util/util.h"
#include "tools/bench/http.h"
#include "tools/bench/reference.h"
#include "tools/common/datatype.h"

static const struct setting *opened;
static struct http_connection connection;
static struct http_request requests[MAX_TURNS];
static json_t *descriptions;
static imux_tensor outputs[MAX_TURNS][IMUX_MAX_TENSORS];

/* Triton's system shared memory. It holds the tensors of every turn. */
static struct {
    char name[32];
    char *data;
    size_t used;
} region;

static imux_status tell_about_region(const char *action, json_t *json, imux_error *error)
{
    char path[128];
    struct http_request request;
    snprintf(path, sizeof path, "/v2/systemsharedmemory/region%s/%s", region.name, action);
    imux_status status = http_prepare(&request, opened->server->address, path, json, 0, error);
    json_decref(json);
    TRY(status);
    status = http_exchange(&connection, &request, error);
    free(request.bytes);
    return status;
}

static size_t output_size(size_t turn, size_t index)
{
    return opened->reference->outputs[turn][index].size;
}

static size_t region_size(void)
{
    size_t size = 0;
    for (size_t turn = 0; turn < opened->turn_count; turn++) {
        size += opened->workloads[turn].size + opened->workloads[turn].input_count * CACHE_LINE;
        for (size_t i = 0; i < opened->target->signature->output_count; i++)
            size += output_size(turn, i) + CACHE_LINE;
    }
    return size;
}

static imux_status share_region(int file, size_t size, imux_error *error)
{
    if (fallocate(file, 0, 0, (off_t)size) != 0 ||
        (region.data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)) == MAP_FAILED)
        return error_from_errno(error, "cannot have %zu bytes of shared memory", size);
    return tell_about_region(
        "register", json_pack("{ss si sI}", "key", region.name, "offset", 0, "byte_size", (json_int_t)size),
        error);
}

static imux_status open_region(imux_error *error)
{
    snprintf(region.name, sizeof region.name, "/bench%d", getpid());
    int file = shm_open(region.name, O_CREAT | O_EXCL | O_RDWR, 0600);
    if (file < 0)
        return error_from_errno(error, "cannot create shared memory '%s'", region.name);
    imux_status status = share_region(file, region_size(), error);
    shm_unlink(region.name);
    close(file);
    return status;
}

/* Gives the tensor a place in the region, and returns the parameters that name it. */
static json_t *place(imux_tensor *tensor)
{
    size_t offset = region.used;
    region.used += align_up(tensor->size, CACHE_LINE);
    tensor->data = region.data + offset;
    return json_pack("{ss sI sI}", "shared_memory_region", region.name + 1, "shared_memory_offset",
                     (json_int_t)offset, "shared_memory_byte_size", (json_int_t)tensor->size);
}

static json_t *describe_input(const imux_tensor *planned)
{
    imux_tensor input = *planned;
    json_t *parameters =
        region.data ? place(&input) : json_pack("{sI}", "binary_data_size", (json_int_t)input.size);
    if (region.data)
        workload_fill(planned, input.data);
    return json_pack("{ss ss so so}", "name", input.name, "datatype", datatype_name(input.dtype), "shape",
                     workload_shape(&input), "parameters", parameters);
}

static json_t *describe_output(size_t turn, size_t index)
{
    imux_tensor *output = &outputs[turn][index];
    *output = (imux_tensor){.name = opened->target->signature->outputs[index].name,
                            .size = output_size(turn, index)};
    return json_pack("{ss so}", "name", output->name, "parameters",
                     region.data ? place(output) : json_pack("{sb}", "binary_data", true));
}

static json_t *describe(size_t turn)
{
    json_t *inputs = json_array(), *wanted = json_array();
    for (size_t i = 0; i < opened->workloads[turn].input_count; i++)
        json_array_append_new(inputs, describe_input(&opened->workloads[turn].inputs[i]));
    for (size_t i = 0; i < opened->target->signature->output_count; i++)
        json_array_append_new(wanted, describe_output(turn, i));
    return json_pack("{so so}", "inputs", inputs, "outputs", wanted);
}

/* Triton ends a batch at the first request of another shape, so each padded length needs its own queue. */
static json_t *name_model(const struct workload *workload)
{
    const imux_tensor *first = &workload->inputs[0];
    return opened->server->pad && first->rank
               ? json_sprintf("%s_%" PRId64, opened->server->model, first->shape[first->rank - 1])
               : json_string(opened->server->model);
}

static imux_status prepare_request(size_t turn, imux_error *error)
{
    const struct workload *workload = &opened->workloads[turn];
    for (const imux_tensor *input = workload->inputs; input < workload->inputs + workload->input_count;
         input++)
        if (!datatype_name(input->dtype))
            return error_set(error, IMUX_UNSUPPORTED, "input '%s' is %s, which the protocol lacks",
                             input->name, dtype_name(input->dtype));
    char path[PATH_MAX];
    json_t *model = name_model(workload), *request = describe(turn);
    snprintf(path, sizeof path, "/v2/models/%s/infer", json_string_value(model));
    json_array_append_new(descriptions, json_pack("[oo]", model, request));
    TRY(http_prepare(&requests[turn], opened->server->address, path, request,
                     region.data ? 0 : workload->size, error));
    char *next = requests[turn].tensors;
    for (size_t i = 0; !region.data && i < workload->input_count; next += workload->inputs[i++].size)
        workload_fill(&workload->inputs[i], next);
    return IMUX_OK;
}

static imux_status connect_server(const struct setting *setting, imux_error *error)
{
    return http_connect(&connection, setting->server->address, error);
}

static imux_status open_server(const struct setting *setting, imux_error *error)
{
    opened = setting;
    descriptions = json_array();
    TRY(connect_server(setting, error));
    if (setting->server->via != VIA_BODY)
        TRY(open_region(error));
    for (size_t turn = 0; turn < setting->turn_count; turn++)
        TRY(prepare_request(turn, error));
    return IMUX_OK;
}

static imux_status call_server(size_t turn, imux_error *error)
{
    return http_exchange(&connection, &requests[turn], error);
}

/* The outputs follow the JSON in the order in which it lists them, which need not be the model's. */
static imux_status locate_outputs(json_t *listed, size_t offset, imux_tensor *found, imux_error *error)
{
    const imux_signature *signature = opened->target->signature;
    memset(found, 0, signature->output_count * sizeof *found);
    for (size_t i = 0; i < json_array_size(listed); i++) {
        const char *name = report_text(json_array_get(listed, i), "name");
        size_t index = tensor_spec_find(signature->outputs, signature->output_count, name ? name : "", i);
        size_t size =
            json_integer_value(report_get(json_array_get(listed, i), "parameters.binary_data_size"));
        if (index == signature->output_count || size > connection.reply.body_size - offset)
            return error_set(error, IMUX_PROTOCOL_ERROR, "the server's output %zu is unknown or cut short",
                             i);
        found[index] = (imux_tensor){.data = (char *)connection.reply.body + offset, .size = size};
        offset += size;
    }
    return IMUX_OK;
}

static imux_status get_outputs(size_t turn, const imux_tensor **tensors, imux_error *error)
{
    *tensors = outputs[turn];
    if (region.data)
        return IMUX_OK;
    size_t json_size = http_json_size(&connection.reply);
    json_t *reply = json_loadb(connection.reply.body, json_size, 0, NULL);
    imux_status status = locate_outputs(report_get(reply, "outputs"), json_size, outputs[turn], error);
    json_decref(reply);
    return status;
}

/* Triton keeps the regions of clients that have gone. */
static void close_server(void)
{
    if (region.data)
        tell_about_region("unregister", json_object(), NULL);
}

json_t *server_requests(void)
{
    return descriptions;
}

const struct caller server_caller = {.connect = connect_server,
                                     .open = open_server,
                                     .call = call_server,
                                     .outputs = get_outputs,
                                     .close = close_server};
