#include "broker/executor/batch_scatter.h"

#include <inttypes.h>

#include "broker/executor/loaded_model.h"
#include "broker/executor/tensor_rows.h"
#include "shared/util/error.h"
#include "shared/util/string_tensor.h"
#include "shared/util/tensor.h"

static int64_t rows_of(const struct batch_layout *layout, const imux_tensor *inputs)
{
    size_t i = 0;
    while (!inputs[i].name || layout->inputs[i].row_axis == NO_AXIS)
        i++;
    return inputs[i].shape[layout->inputs[i].row_axis];
}

/* The shape that an output has for these inputs, given the rest of it. */
static void shape_for(const struct batch_rules *batching, uint32_t index, const imux_tensor *inputs,
                      imux_tensor *output)
{
    const struct batch_layout *layout = &batching->layout;
    const struct output_layout *own = &layout->outputs[index];
    if (own->row_axis != NO_AXIS)
        output->shape[own->row_axis] = rows_of(layout, inputs);
    for (uint32_t d = 0; batching->pads && d < output->rank; d++)
        if (own->follows[d])
            output->shape[d] =
                inputs[own->follows[d] - 1].shape[layout->inputs[own->follows[d] - 1].padded_axis];
}

/* Checking */

struct padding_seen {
    bool any, below_probe;
};

static struct padding_seen find_padding(const struct instance *instance, struct work *const *members,
                                        size_t count)
{
    const struct loaded_model *model = instance->model;
    struct padding_seen seen = {false, false};
    for (size_t i = 0; model->batching.pads && i < model->signature.input_count; i++) {
        const struct input_layout *layout = &model->batching.layout.inputs[i];
        const imux_tensor *merged = &instance->merged_inputs[i];
        for (size_t m = 0; merged->name && layout->padded_axis != NO_AXIS && m < count; m++) {
            int64_t length = members[m]->inputs[i].shape[layout->padded_axis];
            seen.any |= length < merged->shape[layout->padded_axis];
            seen.below_probe |= length < MIN(layout->shortest, merged->shape[layout->padded_axis]);
        }
    }
    return seen;
}

/*
 * A dynamic length that the probe saw stand still may yet change in steps, as after a convolution with a long
 * stride. It is known to be every member's only if it is the probe's, and no padded member is shorter than
 * the probe's input.
 */
static bool can_trim(const struct loaded_model *model, uint32_t index, const imux_tensor *output,
                     struct padding_seen seen)
{
    const struct output_layout *layout = &model->batching.layout.outputs[index];
    const imux_tensor_spec *spec = &model->signature.outputs[index];
    for (int d = 0; seen.any && !model->batching.is_padding_proven && d < (int)output->rank; d++)
        if (d != layout->row_axis && !layout->follows[d] &&
            (spec->rank == IMUX_ANY || spec->shape[d] == IMUX_ANY) &&
            (seen.below_probe || layout->lengths[d] != output->shape[d]))
            return false;
    return true;
}

imux_status batch_scatter_begin(struct instance *instance, const struct work *merged,
                                struct work *const *members, size_t count, imux_error *error)
{
    const struct batch_rules *batching = &instance->model->batching;
    struct padding_seen seen = find_padding(instance, members, count);
    for (size_t i = 0; i < merged->wanted_count; i++) {
        uint32_t index = merged->wanted[i];
        const imux_tensor *output = &instance->outputs[index].tensor;
        imux_tensor *kept = &instance->merged_outputs[index];
        *kept = *output;
        shape_for(batching, index, merged->inputs, kept);
        if ((int)output->rank <= batching->layout.outputs[index].row_axis ||
            !tensor_shapes_are_equal(kept, output) || !can_trim(instance->model, index, output, seen))
            return error_set(error, IMUX_EXECUTION_FAILED,
                             "output '%s' has shape %s for a batch of %" PRId64 " rows", output->name,
                             tensor_shape_text(output).text, rows_of(&batching->layout, merged->inputs));
    }
    return IMUX_OK;
}

/* Handing out */

/* Strings have no fixed size, so each member's are cut off the front of the batch's. */
static void cut_strings(imux_tensor *whole, imux_tensor *part)
{
    struct strings rest = {whole->data, whole->size};
    const char *text;
    uint32_t length;
    size_t count = 0;
    tensor_count(part, &count, NULL);
    while (count > 0 && strings_next(&rest, &text, &length))
        count--;
    part->size = whole->size - rest.left;
    whole->data = (char *)rest.next;
    whole->size = rest.left;
}

static imux_status hand_out(struct instance *instance, uint32_t index, imux_memory preferred, int64_t row,
                            imux_error *error)
{
    const imux_tensor *whole = &instance->merged_outputs[index];
    imux_tensor *part = &instance->outputs[index].tensor;
    int axis = instance->model->batching.layout.outputs[index].row_axis;
    bool is_text = part->dtype == IMUX_STRING;
    if (!is_text)
        TRY(tensor_size(part, &part->size, error));
    TRY(instance_place_output(instance, index, is_text ? IMUX_HOST : preferred, error));
    if (part->size == 0)
        return IMUX_OK;
    if (!is_text && (axis != NO_AXIS || part->size < whole->size))
        return tensor_rows_get(&instance->staging, whole, part, MAX(axis, 0), axis == NO_AXIS ? 0 : row,
                               error);
    const char *from = (char *)whole->data - (is_text && axis != NO_AXIS ? part->size : 0);
    return staging_copy(&instance->staging, part->data, part->memory, from, whole->memory, part->size, error);
}

imux_status batch_scatter(struct instance *instance, const struct work *merged, const struct work *member,
                          int64_t *row, imux_error *error)
{
    const struct loaded_model *model = instance->model;
    int64_t first = *row;
    *row += rows_of(&model->batching.layout, member->inputs);
    for (size_t i = 0; i < merged->wanted_count; i++) {
        uint32_t index = merged->wanted[i];
        imux_tensor *part = &instance->outputs[index].tensor;
        shape_for(&model->batching, index, member->inputs, part);
        if (part->dtype == IMUX_STRING && model->batching.layout.outputs[index].row_axis != NO_AXIS)
            cut_strings(&instance->merged_outputs[index], part);
    }
    instance->staging.pins = member->pins;
    response_start(&instance->response, member->allocator, instance->allocations,
                   model->signature.output_count);
    for (size_t i = 0; i < member->wanted_count; i++)
        TRY(hand_out(instance, member->wanted[i], member->preferred, first, error));
    return IMUX_OK;
}
