#include "broker/executor/batch_run.h"

#include <inttypes.h>

#include "broker/executor/loaded_model.h"
#include "shared/util/error.h"
#include "shared/util/tensor.h"

struct merger {
    struct instance *instance;
    const struct loaded_model *model;
    struct work *const *members;
    size_t count;
    imux_allocator staged; /* for the merged outputs */
};

/* Copies the elements within `box` between two tensors, of which one may be longer in any dimension. */
static imux_status copy_box(struct staging *staging, const imux_tensor *to, char *target,
                            const imux_tensor *from, const char *source, const int64_t *box,
                            uint32_t dimension, imux_error *error)
{
    size_t to_stride = dtype_bits(to->dtype) / 8, from_stride = to_stride;
    bool is_dense = true;
    for (uint32_t d = dimension + 1; d < to->rank; d++) {
        to_stride *= (size_t)to->shape[d];
        from_stride *= (size_t)from->shape[d];
        is_dense &= to->shape[d] == from->shape[d];
    }
    if (is_dense)
        return staging_copy(staging, target, to->memory, source, from->memory,
                            (size_t)box[dimension] * to_stride, error);
    for (size_t i = 0; i < (size_t)box[dimension]; i++)
        TRY(copy_box(staging, to, target + i * to_stride, from, source + i * from_stride, box, dimension + 1,
                     error));
    return IMUX_OK;
}

static char *row_of(const imux_tensor *tensor, int64_t row)
{
    return (char *)tensor->data + tensor->size / (size_t)tensor->shape[0] * (size_t)row;
}

/* Writes one element and doubles it, which works on the device too. */
static imux_status fill(struct staging *staging, const imux_tensor *tensor, const uint64_t *value,
                        imux_error *error)
{
    size_t done = dtype_bits(tensor->dtype) / 8;
    TRY(staging_copy(staging, tensor->data, tensor->memory, value, IMUX_HOST, done, error));
    for (; done < tensor->size; done *= 2)
        TRY(staging_copy(staging, (char *)tensor->data + done, tensor->memory, tensor->data, tensor->memory,
                         MIN(done, tensor->size - done), error));
    return IMUX_OK;
}

static imux_status gather(const struct merger *batch, size_t index, imux_tensor *merged, imux_error *error)
{
    struct staging *staging = &batch->instance->staging;
    uint32_t padded = batch_rules_padded_dimension(&batch->model->batching, index);
    size_t given_bytes = merged->size;
    for (size_t m = 1; m < batch->count; m++) {
        const imux_tensor *input = &batch->members[m]->inputs[index];
        merged->shape[0] += input->shape[0];
        if (padded)
            merged->shape[padded] = MAX(merged->shape[padded], input->shape[padded]);
        given_bytes += input->size;
    }
    merged->memory = staging->memory;
    TRY(tensor_size(merged, &merged->size, error));
    TRY(staging_take(staging, merged->name, merged->size, &merged->data, error));
    if (merged->size > given_bytes)
        TRY(fill(staging, merged, &batch->model->batching.pad_rules[index].value, error));
    int64_t row = 0;
    for (size_t m = 0; m < batch->count; m++) {
        const imux_tensor *input = &batch->members[m]->inputs[index];
        staging->pins = batch->members[m]->pins;
        TRY(copy_box(staging, merged, row_of(merged, row), input, input->data, input->shape, 0, error));
        row += input->shape[0];
    }
    return IMUX_OK;
}

static size_t unite_wanted(const struct merger *batch, uint32_t *wanted)
{
    bool is_wanted[IMUX_MAX_TENSORS] = {false};
    size_t count = 0;
    for (size_t m = 0; m < batch->count; m++) {
        for (size_t i = 0; i < batch->members[m]->wanted_count; i++) {
            uint32_t index = batch->members[m]->wanted[i];
            if (!is_wanted[index])
                wanted[count++] = index;
            is_wanted[index] = true;
        }
    }
    return count;
}

static imux_status allocate_staged(void *staging, const imux_allocation_request *request,
                                   imux_allocation *allocation, imux_error *error)
{
    return staging_take(staging, request->name, request->size, &allocation->data, error);
}

static imux_status release_nothing(void *staging, const imux_allocation *allocation, imux_error *error)
{
    (void)staging, (void)allocation, (void)error;
    return IMUX_OK;
}

static int64_t rows_of(const imux_tensor *inputs)
{
    while (!inputs->name)
        inputs++;
    return inputs->shape[0];
}

/* The shape that an output has for these inputs, given the rest of it. */
static void shape_for(const struct loaded_model *model, uint32_t index, const imux_tensor *inputs,
                      imux_tensor *output)
{
    const struct batch_rules *batching = &model->batching;
    output->shape[0] = rows_of(inputs);
    for (uint32_t d = 1; batching->pads && d < output->rank; d++) {
        size_t follows = batching->trim_rules[index].follows[d];
        if (follows)
            output->shape[d] = inputs[follows - 1].shape[batching->pad_rules[follows - 1].dimension];
    }
}

struct padding_seen {
    bool any, below_probe;
};

static struct padding_seen find_padding(const struct merger *batch)
{
    struct padding_seen seen = {false, false};
    for (size_t i = 0; batch->model->batching.pads && i < batch->model->signature.input_count; i++) {
        const struct pad_rule *rule = &batch->model->batching.pad_rules[i];
        const imux_tensor *merged = &batch->instance->merged_inputs[i];
        for (size_t m = 0; merged->name && rule->dimension && m < batch->count; m++) {
            int64_t length = batch->members[m]->inputs[i].shape[rule->dimension];
            seen.any |= length < merged->shape[rule->dimension];
            seen.below_probe |= length < MIN(rule->shortest, merged->shape[rule->dimension]);
        }
    }
    return seen;
}

/*
 * A dynamic length that the probe saw stand still may yet change in steps, as after a convolution with a long
 * stride. It is known to be every member's only if it is the probe's, and no padded member is shorter than
 * the probe's input.
 */
static bool can_trim(const struct merger *batch, uint32_t index, const imux_tensor *output,
                     struct padding_seen seen)
{
    const struct trim_rule *rule = &batch->model->batching.trim_rules[index];
    const imux_tensor_spec *spec = &batch->model->signature.outputs[index];
    for (uint32_t d = 1; seen.any && d < output->rank; d++)
        if (!rule->follows[d] && (spec->rank == IMUX_ANY || spec->shape[d] == IMUX_ANY) &&
            (seen.below_probe || rule->lengths[d] != output->shape[d]))
            return false;
    return true;
}

static imux_status keep_output(const struct merger *batch, uint32_t index, struct padding_seen seen,
                               imux_error *error)
{
    struct instance *instance = batch->instance;
    const imux_tensor *output = &instance->outputs[index].tensor;
    imux_tensor *kept = &instance->merged_outputs[index];
    *kept = *output;
    shape_for(batch->model, index, instance->merged_inputs, kept);
    if (output->rank == 0 || !tensor_shapes_are_equal(kept, output) || !can_trim(batch, index, output, seen))
        return error_set(error, IMUX_EXECUTION_FAILED,
                         "output '%s' has shape %s for a batch of %" PRId64 " rows", output->name,
                         tensor_shape_text(output).text, rows_of(instance->merged_inputs));
    return IMUX_OK;
}

static imux_status run_together(const struct merger *batch, imux_error *error)
{
    struct instance *instance = batch->instance;
    uint32_t wanted[IMUX_MAX_TENSORS];
    TRY(instance_begin(instance, error));
    for (size_t i = 0; i < batch->model->signature.input_count; i++) {
        instance->merged_inputs[i] = batch->members[0]->inputs[i];
        if (instance->merged_inputs[i].name)
            TRY(gather(batch, i, &instance->merged_inputs[i], error));
    }
    struct work merged = {.inputs = instance->merged_inputs,
                          .wanted = wanted,
                          .wanted_count = unite_wanted(batch, wanted),
                          .preferred = instance->staging.memory,
                          .allocator = &batch->staged};
    TRY(instance_execute(instance, &merged, error));
    struct padding_seen seen = find_padding(batch);
    for (size_t i = 0; i < merged.wanted_count; i++)
        TRY(keep_output(batch, wanted[i], seen, error));
    return IMUX_OK;
}

static imux_status scatter(const struct merger *batch, const struct work *member, int64_t row,
                           imux_error *error)
{
    struct instance *instance = batch->instance;
    instance->staging.pins = member->pins;
    response_start(&instance->response, member->allocator, instance->allocations,
                   batch->model->signature.output_count);
    for (size_t i = 0; i < member->wanted_count; i++) {
        uint32_t index = member->wanted[i];
        const imux_tensor *merged = &instance->merged_outputs[index];
        imux_tensor *output = &instance->outputs[index].tensor;
        shape_for(batch->model, index, member->inputs, output);
        TRY(tensor_size(output, &output->size, error));
        TRY(instance_place_output(instance, index, member->preferred, error));
        if (output->size)
            TRY(copy_box(&instance->staging, output, output->data, merged, row_of(merged, row), output->shape,
                         0, error));
    }
    return IMUX_OK;
}

/* One wait serves all members' copies. If it fails, their outputs cannot be taken back, so that is fatal. */
static void confirm(const struct merger *batch, batch_listener *listener)
{
    struct instance *instance = batch->instance;
    imux_error error;
    instance->owes_copies = false;
    if (fatal_latch_check(batch->model->latch, &error) == IMUX_OK &&
        staging_settle(&instance->staging, &error) == IMUX_OK)
        return;
    fatal_latch_set(batch->model->latch, &error);
    for (size_t m = 0; m < batch->count; m++)
        listener(batch->members[m], instance, &error);
}

imux_status batch_run_merged(struct instance *instance, struct work *const *members, size_t count,
                             batch_listener *listener, imux_error *error)
{
    const struct merger batch = {
        instance,
        instance->model,
        members,
        count,
        {.allocate = allocate_staged, .release = release_nothing, .user = &instance->staging}};
    if (run_together(&batch, error) != IMUX_OK)
        return instance_fail(instance, error);
    int64_t row = 0;
    for (size_t m = 0; m < count; m++) {
        imux_error failure;
        int64_t rows = rows_of(members[m]->inputs);
        imux_status status = fatal_latch_check(batch.model->latch, &failure);
        if (status == IMUX_OK && scatter(&batch, members[m], row, &failure) != IMUX_OK)
            status = instance_fail(instance, &failure);
        listener(members[m], instance, status == IMUX_OK ? NULL : &failure);
        instance->owes_copies = true;
        row += rows;
    }
    confirm(&batch, listener);
    return IMUX_OK;
}

bool batch_run(struct instance *instance, struct work *const *members, size_t count, batch_listener *listener,
               imux_error *why)
{
    imux_error error;
    if (count > 1 && batch_run_merged(instance, members, count, listener, why) == IMUX_OK)
        return false;
    for (size_t m = 0; m < count; m++) {
        imux_status status = members[m]->aborted ? error_set(&error, IMUX_CANCELLED, "it did not run")
                                                 : instance_run(instance, members[m], &error);
        listener(members[m], instance, status == IMUX_OK ? NULL : &error);
    }
    return count > 1;
}
