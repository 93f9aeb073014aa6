#include "broker/executor/batch_rules.h"

#include "broker/executor/element.h"
#include "shared/util/hash.h"

/* Four classes to each doubling, so that padding adds at most a quarter to a length, or 3 to a short one. */
static uint64_t length_class(uint64_t length)
{
    unsigned shift = length <= 32 ? 2 : 61 - (unsigned)__builtin_clzll(length - 1);
    return length == 0 ? 0 : (((length - 1) >> shift) + 1) << shift;
}

/* Without a one, a softmax has only masked scores, and spreads its weight over the padding too. */
static bool is_ones_then_zeros(const imux_tensor *mask, bool needs_full)
{
    size_t length = (size_t)mask->shape[1], count = element_count(mask);
    if (mask->memory != IMUX_HOST || count > MAX_MASK_ELEMENTS)
        return false;
    for (size_t start = 0; start < count; start += length) {
        size_t i = 0;
        while (i < length && element_get(mask->dtype, mask->data, start + i) == 1)
            i++;
        if (i == 0 || (needs_full && i < length))
            return false;
        for (; i < length; i++)
            if (element_get(mask->dtype, mask->data, start + i) != 0)
                return false;
    }
    return true;
}

/* Padding must not mend a request whose lengths disagree. */
static bool can_be_padded(const struct batch_layout *layout, size_t input_count, const imux_tensor *inputs)
{
    for (size_t i = 0; i < input_count; i++) {
        const struct input_layout *own = &layout->inputs[i], *partner = &layout->inputs[own->same_length_as];
        if (inputs[i].name && own->padded_axis != NO_AXIS &&
            inputs[i].shape[own->padded_axis] != inputs[own->same_length_as].shape[partner->padded_axis])
            return false;
    }
    return conditions_hold(&layout->for_padding, inputs) &&
           (layout->mask == NO_MASK || is_ones_then_zeros(&inputs[layout->mask], layout->needs_full_mask));
}

/*
 * Returns 0 if it must run alone. An optional input, or a scalar given with dimensions, is not what the proof
 * or the probe has seen.
 */
static size_t count_rows(const struct batch_layout *layout, const imux_signature *signature,
                         const imux_tensor *inputs)
{
    size_t rows = 0;
    for (size_t i = 0; i < signature->input_count; i++) {
        const imux_tensor *input = &inputs[i];
        const struct input_layout *own = &layout->inputs[i];
        if (!input->name)
            continue;
        const imux_tensor_spec *spec = &signature->inputs[i];
        if (spec->optional || (spec->rank == 0 && input->rank > 0) || input->size == 0 ||
            (int)input->rank <= MAX(own->row_axis, own->padded_axis))
            return 0;
        if (own->row_axis == NO_AXIS ? input->memory != IMUX_HOST || input->size > MAX_SHARED_INPUT_BYTES
                                     : rows && rows != (size_t)input->shape[own->row_axis])
            return 0;
        if (own->row_axis != NO_AXIS)
            rows = (size_t)input->shape[own->row_axis];
    }
    return conditions_hold(&layout->for_batching, inputs) ? rows : 0;
}

static uint64_t add_to_key(uint64_t key, const imux_tensor *input, const struct input_layout *layout,
                           bool is_padded)
{
    for (int axis = 0; axis < (int)input->rank; axis++) {
        uint64_t length = (uint64_t)input->shape[axis];
        if (axis != layout->row_axis)
            key = hash_word(key, is_padded && axis == layout->padded_axis ? length_class(length) : length, 0);
    }
    return layout->row_axis == NO_AXIS ? hash_add(key, input->data, input->size) : key;
}

struct batch_fit batch_rules_fit(const struct batch_rules *batching, const imux_signature *signature,
                                 const struct work *work)
{
    const struct batch_layout *layout = &batching->layout;
    struct batch_fit fit = {.rows = batching->max_rows > 1 ? count_rows(layout, signature, work->inputs) : 0};
    if (fit.rows == 0)
        return fit;
    fit.key = fit.may_pad = batching->pads && can_be_padded(layout, signature->input_count, work->inputs);
    for (size_t i = 0; i < signature->input_count; i++)
        if (work->inputs[i].name)
            fit.key = add_to_key(fit.key, &work->inputs[i], &layout->inputs[i], fit.may_pad);
    return fit;
}

bool batch_rules_can_merge(const struct batch_rules *batching, const imux_signature *signature,
                           const struct work *a, const struct work *b, bool may_pad)
{
    for (size_t i = 0; i < signature->input_count; i++) {
        const imux_tensor *first = &a->inputs[i], *second = &b->inputs[i];
        const struct input_layout *layout = &batching->layout.inputs[i];
        if (!first->name)
            continue;
        if (first->rank != second->rank)
            return false;
        for (int axis = 0; axis < (int)first->rank; axis++)
            if (first->shape[axis] != second->shape[axis] && axis != layout->row_axis &&
                !(may_pad && batching->pads && axis == layout->padded_axis))
                return false;
    }
    return true;
}
