#include "broker/executor/probe/search.h"

#include <math.h>
#include <string.h>

#include "broker/executor/element.h"
#include "shared/util/error.h"

enum { ROWS_TO_COMPARE = 8 };

static imux_status run_cleanly(const struct probe_data *data, struct synthetic_request *request,
                               imux_error *error)
{
    TRY(probe_data_draw(data, (struct probe_draw){.rows = 2, .size = PROBE_SHORT, .scale = 1}, request,
                        error));
    TRY(synthetic_request_run(data->model->instances[0], request, NULL, error));
    for (size_t i = 0; i < data->model->signature.output_count; i++) {
        const imux_tensor *output = &request->outputs[i];
        for (size_t e = 0; element_is_float(output->dtype) && e < element_count(output); e++)
            if (isnan(element_get(output->dtype, output->data, e)))
                return error_set(error, IMUX_EXECUTION_FAILED, "output '%s' has NaNs", output->name);
    }
    return IMUX_OK;
}

/* Typical of text, and of images or audio. */
static bool try_lengths(struct probe_data *data, struct synthetic_request *request, imux_error *error)
{
    static const int64_t lengths[] = {12, 64, 224};
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        data->length = lengths[i];
        if (run_cleanly(data, request, error) == IMUX_OK)
            return true;
    }
    return false;
}

/* For models that take roots or logarithms. */
static void make_floats_positive(struct probe_data *data)
{
    for (size_t i = 0; i < data->model->signature.input_count; i++)
        if (probe_data_is_open(data, i) && data->ranges[i].least < 0)
            data->ranges[i].least = 0.1;
}

/* Widens an integer input's range from 1 to `end`, if the model accepts that value. */
static bool try_up_to(struct probe_data *data, struct synthetic_request *request, size_t input, double end)
{
    imux_error ignored;
    uint64_t element;
    if (!element_set(data->model->signature.inputs[input].dtype, &element, 0, end))
        return false;
    data->ranges[input] = (struct value_range){end, end};
    if (run_cleanly(data, request, &ignored) != IMUX_OK)
        end = 1;
    data->ranges[input] = (struct value_range){fmin(1, end), fmax(1, end)};
    return end != 1;
}

static bool is_open_integer(const struct probe_data *data, size_t input)
{
    const imux_tensor_spec *spec = &data->model->signature.inputs[input];
    return !spec->optional && data->model->batching.layout.inputs[input].row_axis != NO_AXIS &&
           element_is_plain(spec->dtype) && !element_is_float(spec->dtype) && probe_data_is_open(data, input);
}

/* Equal rows hide any influence. Floats always differ, since the probe scales them. */
static bool rows_differ(const struct probe_data *data, struct synthetic_request *request)
{
    if (probe_data_draw(data, (struct probe_draw){.rows = ROWS_TO_COMPARE, .size = PROBE_SHORT, .scale = 1},
                        request, NULL) != IMUX_OK)
        return false;
    for (size_t i = 0; i < data->model->signature.input_count; i++) {
        const imux_tensor *input = &request->inputs[i];
        size_t row = input->size / ROWS_TO_COMPARE;
        if (input->name && (element_is_float(input->dtype) ||
                            memcmp(input->data, (char *)input->data + row, input->size - row) != 0))
            return true;
    }
    return false;
}

/*
 * Only ONNX Runtime on the CPU is sure to survive an index past a table. Bytes are pixels or text. A proven
 * model on the GPU is probed although nobody asked for that, so it gets only zeros and ones.
 */
static void widen_range(struct probe_data *data, struct synthetic_request *request, size_t input)
{
    static const double ends[] = {999, 255, 99, 3};
    const struct loaded_model *model = data->model;
    bool is_bold = model->signature.inputs[input].dtype == IMUX_UINT8 ||
                   (model->config->backend == BACKEND_ONNX && model->signature.memory == IMUX_HOST);
    if (model->batching.are_rows_proven && model->signature.memory == IMUX_DEVICE)
        return;
    for (size_t i = is_bold ? 0 : 2; i < COUNT_OF(ends) && !try_up_to(data, request, input, ends[i]);)
        i++;
}

/* Zeros come last, since a runtime may crash dividing by one. */
static bool vary_integers(struct probe_data *data, struct synthetic_request *request)
{
    const imux_signature *signature = &data->model->signature;
    for (size_t i = 0; i < signature->input_count; i++)
        if (is_open_integer(data, i) && !probe_data_is_mask(&signature->inputs[i]))
            widen_range(data, request, i);
    for (size_t i = 0; i < signature->input_count && !rows_differ(data, request); i++)
        if (is_open_integer(data, i))
            try_up_to(data, request, i, 0);
    return rows_differ(data, request);
}

static bool find_lengths(struct probe_data *data, struct synthetic_request *request, imux_error *error)
{
    if (try_lengths(data, request, error))
        return true;
    make_floats_positive(data);
    return try_lengths(data, request, error);
}

imux_status probe_search(struct probe_data *data, struct synthetic_request *request, imux_error *error)
{
    if (!find_lengths(data, request, error)) {
        error_add_context(error, "the probe needs shapes or values under 'probe' in the config; on its own");
        return error->status;
    }
    if (!vary_integers(data, request))
        return error_set(error, IMUX_UNSUPPORTED,
                         "the probe needs values that differ between rows, under 'probe' in the config");
    return IMUX_OK;
}
