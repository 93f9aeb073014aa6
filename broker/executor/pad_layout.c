#include "broker/executor/pad_layout.h"

#include "broker/executor/element.h"
#include "broker/executor/signature.h"
#include "shared/util/error.h"
#include "shared/util/tensor.h"

static bool has_tokens(const imux_tensor_spec *spec)
{
    return !spec->optional && spec->rank >= 2 && spec->shape[1] == IMUX_ANY && element_is_plain(spec->dtype);
}

static int find_mask(const imux_signature *signature)
{
    size_t index = tensor_spec_find(signature->inputs, signature->input_count, "attention_mask", 0);
    return index < signature->input_count && has_tokens(&signature->inputs[index]) &&
                   signature->inputs[index].rank == 2
               ? (int)index
               : NO_MASK;
}

static imux_status add_padded_input(struct batch_layout *layout, const imux_signature *signature,
                                    const struct pad_input *pad, imux_error *error)
{
    size_t index;
    TRY(signature_find_input(signature, pad->name, &index, error));
    const imux_tensor_spec *spec = &signature->inputs[index];
    struct input_layout *input = &layout->inputs[index];
    if (spec->rank != IMUX_ANY &&
        ((int32_t)pad->dimension >= spec->rank || spec->shape[pad->dimension] != IMUX_ANY))
        return error_set(error, IMUX_INVALID_ARGUMENT,
                         "input '%s' is %s, which has no dynamic dimension %u, counting from 0", spec->name,
                         tensor_spec_shape_text(spec).text, pad->dimension);
    if (!element_is_plain(spec->dtype) || !element_set(spec->dtype, &input->pad_value, 0, pad->value))
        return error_set(error, IMUX_INVALID_ARGUMENT, "input '%s' is %s, which cannot be padded with %g",
                         spec->name, dtype_name(spec->dtype), pad->value);
    input->padded_axis = (int)pad->dimension;
    if ((int)index == find_mask(signature) && pad->value == 0)
        layout->mask = (int)index;
    return IMUX_OK;
}

static bool is_symbol_padded(const struct batch_layout *layout, const imux_signature *signature,
                             const char *symbol)
{
    for (size_t i = 0; symbol && symbol[0] && i < signature->input_count; i++) {
        int axis = layout->inputs[i].padded_axis;
        if (axis != NO_AXIS && tensor_spec_has_symbol(&signature->inputs[i], (uint32_t)axis, symbol))
            return true;
    }
    return false;
}

/* Dimensions of one name are equally long, so padding only some of them cannot work. */
static imux_status check_all_padded(const struct batch_layout *layout, const imux_signature *signature,
                                    imux_error *error)
{
    for (size_t i = 0; i < signature->input_count; i++) {
        const imux_tensor_spec *spec = &signature->inputs[i];
        for (int axis = 1; !spec->optional && axis < spec->rank; axis++)
            if (axis != layout->inputs[i].padded_axis &&
                is_symbol_padded(layout, signature, spec->symbols[axis]))
                return error_set(error, IMUX_INVALID_ARGUMENT,
                                 "'pad' leaves out dimension %d of input '%s', which is also '%s'", axis,
                                 spec->name, spec->symbols[axis]);
    }
    return IMUX_OK;
}

imux_status pad_layout_configure(struct batch_layout *layout, const struct model_config *config,
                                 const imux_signature *signature, imux_error *error)
{
    for (size_t i = 0; i < config->pad_count; i++)
        TRY(error_within(add_padded_input(layout, signature, &config->pad[i], error), error, "pad"));
    return check_all_padded(layout, signature, error);
}

/* Some exporters give every dimension a name of its own. Then all inputs with tokens are taken. */
bool pad_layout_follow_mask(struct batch_layout *layout, const imux_signature *signature)
{
    if ((layout->mask = find_mask(signature)) == NO_MASK)
        return false;
    const char *name = signature->inputs[layout->mask].symbols[1];
    size_t namesakes = 0;
    for (size_t i = 0; name && i < signature->input_count; i++)
        namesakes += tensor_spec_has_symbol(&signature->inputs[i], 1, name);
    for (size_t i = 0; i < signature->input_count; i++)
        if (has_tokens(&signature->inputs[i]) &&
            (namesakes < 2 || tensor_spec_has_symbol(&signature->inputs[i], 1, name)))
            layout->inputs[i].padded_axis = 1;
    return true;
}
