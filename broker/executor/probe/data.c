#include "broker/executor/probe/data.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "broker/executor/element.h"
#include "broker/executor/signature.h"
#include "shared/util/error.h"
#include "shared/util/tensor.h"

static imux_status check_numbers(const imux_tensor_spec *spec, struct given_numbers numbers,
                                 imux_error *error)
{
    uint64_t element;
    for (size_t i = 0; i < numbers.count; i++)
        if (!element_is_plain(spec->dtype) || !element_set(spec->dtype, &element, 0, numbers.items[i]))
            return error_set(error, IMUX_INVALID_ARGUMENT, "%s cannot hold %g", dtype_name(spec->dtype),
                             numbers.items[i]);
    return IMUX_OK;
}

static imux_status check_shape(const imux_tensor_spec *spec, const struct given_shape *shape,
                               imux_error *error)
{
    imux_tensor tensor = {.dtype = spec->dtype, .rank = shape->rank};
    memcpy(tensor.shape, shape->lengths, sizeof tensor.shape);
    return shape->is_given ? tensor_check(&tensor, spec, error) : IMUX_OK;
}

static imux_status take_given(struct probe_data *data, const struct probe_input *given, imux_error *error)
{
    size_t index;
    TRY(signature_find_input(&data->model->signature, given->name, &index, error));
    const imux_tensor_spec *spec = &data->model->signature.inputs[index];
    if (check_numbers(spec, given->range, error) || check_numbers(spec, given->values, error) ||
        check_shape(spec, &given->shape, error) || check_shape(spec, &given->max_shape, error)) {
        error_add_context(error, "input '%s'", given->name);
        return error->status;
    }
    data->given[index] = given;
    if (given->range.count)
        data->ranges[index] = (struct value_range){given->range.items[0], given->range.items[1]};
    return IMUX_OK;
}

imux_status probe_data_init(struct probe_data *data, const struct loaded_model *model, imux_error *error)
{
    *data = (struct probe_data){.model = model};
    for (size_t i = 0; i < model->signature.input_count; i++)
        data->ranges[i] =
            (struct value_range){element_is_float(model->signature.inputs[i].dtype) ? -1 : 1, 1};
    for (size_t i = 0; i < model->config->probe_count; i++) {
        if (take_given(data, &model->config->probe[i], error) != IMUX_OK) {
            error_add_context(error, "probe");
            return error->status;
        }
    }
    return IMUX_OK;
}

bool probe_data_is_open(const struct probe_data *data, size_t input)
{
    return !data->given[input] || (!data->given[input]->range.count && !data->given[input]->values.count);
}

static const char *symbol_of(const imux_tensor_spec *spec, uint32_t dimension)
{
    return (int32_t)dimension < spec->rank && spec->symbols[dimension] ? spec->symbols[dimension] : "";
}

static bool has_shape(const struct probe_data *data, size_t input)
{
    return data->given[input] && data->given[input]->shape.is_given;
}

/* Dimensions of one name must agree, so all go by the first with a given shape, or else by the first. */
static void find_head(const struct probe_data *data, size_t *input, uint32_t *dimension)
{
    const imux_signature *signature = &data->model->signature;
    const char *symbol = symbol_of(&signature->inputs[*input], *dimension);
    bool found = false;
    for (size_t i = 0; symbol[0] && i < signature->input_count; i++) {
        for (uint32_t d = 1; (int32_t)d < signature->inputs[i].rank; d++) {
            if (!tensor_spec_has_symbol(&signature->inputs[i], d, symbol) ||
                (found && (has_shape(data, *input) || !has_shape(data, i))))
                continue;
            *input = i;
            *dimension = d;
            found = true;
        }
    }
}

static int64_t choose_length(const struct probe_data *data, size_t input, uint32_t dimension,
                             enum probe_size size)
{
    const struct batch_rules *batching = &data->model->batching;
    bool is_padded = batching->layout.inputs[input].padded_axis == (int)dimension;
    bool is_long = size == PROBE_LONG || (size == PROBE_LONG_WHERE_PADDED && is_padded);
    if (!has_shape(data, input))
        find_head(data, &input, &dimension);
    const struct probe_input *given = has_shape(data, input) ? data->given[input] : NULL;
    int64_t length = given ? given->shape.lengths[dimension] : data->length;
    if (is_long && given && given->max_shape.is_given)
        return given->max_shape.lengths[dimension];
    /* Dimensions of different names grow differently, which shows which of them an output follows. */
    bool is_named =
        !batching->is_padding_proven && symbol_of(&data->model->signature.inputs[input], dimension)[0];
    /* As much as padding adds in service. */
    int64_t growth = MAX(5, length / 4);
    return is_long && is_padded ? length + growth + (is_named ? (int64_t)input : 0) : length;
}

static imux_status choose_shape(const struct probe_data *data, size_t index, struct probe_draw draw,
                                imux_tensor *input, imux_error *error)
{
    const imux_tensor_spec *spec = &data->model->signature.inputs[index];
    const struct input_layout *layout = &data->model->batching.layout.inputs[index];
    if (!element_is_plain(spec->dtype))
        return error_set(error, IMUX_UNSUPPORTED, "input '%s' is of type %s", spec->name,
                         dtype_name(spec->dtype));
    if (spec->rank == IMUX_ANY && !has_shape(data, index))
        return error_set(error, IMUX_UNSUPPORTED, "input '%s' declares no rank", spec->name);
    *input = (imux_tensor){.name = spec->name, .dtype = spec->dtype};
    input->rank = spec->rank == IMUX_ANY ? data->given[index]->shape.rank : (uint32_t)spec->rank;
    if ((int)input->rank <= MAX(layout->row_axis, layout->padded_axis))
        return error_set(error, IMUX_UNSUPPORTED, "the probe's shape for input '%s' has too few dimensions",
                         spec->name);
    for (uint32_t d = 0; d < input->rank; d++)
        input->shape[d] = (int)d == layout->row_axis ? draw.rows
                          : spec->rank != IMUX_ANY && spec->shape[d] != IMUX_ANY
                              ? spec->shape[d]
                              : choose_length(data, index, d, draw.size);
    return tensor_size(input, &input->size, error);
}

/* Integers stay within their range, and crowd at its bottom for a small scale and at its top for a large one.
 */
static double scale_fraction(double fraction, double scale)
{
    return scale < 1 ? fraction / 8 : scale > 1 ? (7 + fraction) / 8 : fraction;
}

static void choose_values(const struct probe_data *data, size_t index, struct probe_draw draw,
                          imux_tensor *input)
{
    unsigned short state[3] = {(unsigned short)index, (unsigned short)draw.seed, 0x1234};
    struct given_numbers values =
        data->given[index] ? data->given[index]->values : (struct given_numbers){NULL, 0};
    struct value_range range = data->ranges[index];
    bool is_float = element_is_float(input->dtype);
    size_t count = element_count(input);
    size_t first = draw.seed * (count / (size_t)draw.rows);
    erand48(state);
    for (size_t i = 0; i < count; i++) {
        double fraction = is_float ? erand48(state) : scale_fraction(erand48(state), draw.scale);
        double value = values.count ? values.items[(first + i) % values.count]
                                    : range.least + fraction * (range.most - range.least + !is_float);
        element_set(input->dtype, input->data, i, is_float ? value * draw.scale : floor(value));
    }
}

bool probe_data_is_mask(const imux_tensor_spec *spec)
{
    return spec->dtype == IMUX_BOOL || strcasestr(spec->name, "mask");
}

/* Each row keeps a part, since a model may divide by a mask's sum. */
static void clear_row_ends(imux_tensor *mask)
{
    size_t count = element_count(mask), row = count / (size_t)MAX(mask->shape[0], 1);
    for (size_t i = 0; i < count; i++)
        if (i % row > (row - 1) / 2)
            element_set(mask->dtype, mask->data, i, 0);
}

imux_status probe_data_draw(const struct probe_data *data, struct probe_draw draw,
                            struct synthetic_request *request, imux_error *error)
{
    const imux_signature *signature = &data->model->signature;
    probe_data_free(request);
    for (size_t i = 0; i < signature->input_count; i++) {
        imux_tensor *input = &request->inputs[i];
        if (signature->inputs[i].optional)
            continue;
        TRY(choose_shape(data, i, draw, input, error));
        if (!(input->data = malloc(MAX(input->size, 1))))
            return error_from_errno(error, "cannot allocate %zu bytes for input '%s'", input->size,
                                    input->name);
        bool has_rows = data->model->batching.layout.inputs[i].row_axis != NO_AXIS;
        choose_values(data, i, has_rows ? draw : (struct probe_draw){.rows = 1, .scale = 1}, input);
        if (draw.cuts_masks && has_rows && probe_data_is_open(data, i) &&
            probe_data_is_mask(&signature->inputs[i]))
            clear_row_ends(input);
    }
    return IMUX_OK;
}

void probe_data_free(struct synthetic_request *request)
{
    for (size_t i = 0; i < request->model->signature.input_count; i++) {
        free(request->inputs[i].data);
        request->inputs[i] = (imux_tensor){.name = NULL};
    }
}
