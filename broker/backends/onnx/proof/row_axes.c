#include "broker/backends/onnx/proof/row_axes.h"

#include <string.h>

#include "shared/util/error.h"
#include "shared/util/tensor.h"

bool row_axes_is_name(const char *symbol)
{
    return symbol && symbol[0] && strcmp(symbol, "?") != 0;
}

static int first_dynamic_axis(const imux_tensor_spec *spec)
{
    for (int axis = 0; !spec->optional && axis < spec->rank; axis++)
        if (spec->shape[axis] == IMUX_ANY)
            return axis;
    return NO_AXIS;
}

/* A name that says "batch", or else that of the first dynamic dimension. It may be NULL. */
static const char *find_batch_name(const imux_signature *signature)
{
    const char *first = NULL;
    for (const imux_tensor_spec *spec = signature->inputs; spec < signature->inputs + signature->input_count;
         spec++) {
        for (int axis = 0; !spec->optional && axis < spec->rank; axis++) {
            const char *name = spec->symbols[axis] ? spec->symbols[axis] : "";
            if (spec->shape[axis] == IMUX_ANY && strcasestr(name, "batch"))
                return name;
            if (spec->shape[axis] == IMUX_ANY && !first)
                first = name;
        }
    }
    return row_axes_is_name(first) ? first : NULL;
}

static int find_named_axis(const imux_tensor_spec *spec, const char *name)
{
    for (int axis = 0; name && !spec->optional && axis < spec->rank; axis++)
        if (tensor_spec_has_symbol(spec, (uint32_t)axis, name))
            return axis;
    return NO_AXIS;
}

static int guess_axis(const imux_tensor_spec *spec, enum row_guess guess, const char *name)
{
    int named = find_named_axis(spec, name), first = first_dynamic_axis(spec);
    if (guess == GUESS_TIME_MAJOR)
        return first == 0 && spec->rank == 3 && spec->shape[1] == IMUX_ANY && spec->shape[2] != IMUX_ANY
                   ? 1
                   : first;
    return named != NO_AXIS || guess == GUESS_BY_NAME_ALONE ? named : first;
}

bool row_axes_guess(const imux_signature *signature, enum row_guess guess, struct input_layout *inputs)
{
    const char *name = find_batch_name(signature);
    bool has_rows = false, is_new = guess == GUESS_BY_NAME_OR_FIRST;
    for (size_t i = 0; i < signature->input_count; i++) {
        inputs[i].row_axis = guess_axis(&signature->inputs[i], guess, name);
        has_rows |= inputs[i].row_axis != NO_AXIS;
        is_new |= inputs[i].row_axis != guess_axis(&signature->inputs[i], GUESS_BY_NAME_OR_FIRST, name);
    }
    return has_rows && is_new && !(guess == GUESS_TIME_MAJOR && name && strcasestr(name, "batch"));
}

void row_axes_refuse(const imux_signature *signature, struct refusal *refusal)
{
    const imux_tensor_spec *first = signature->inputs;
    refusal->remedy = REMEDY_EXPORT_DYNAMIC;
    if (signature->input_count == 0 || first->optional)
        error_write(&refusal->reason, IMUX_UNSUPPORTED, "it has no required input");
    else if (first->rank == IMUX_ANY)
        error_write(&refusal->reason, IMUX_UNSUPPORTED, "input '%s' declares no shape", first->name);
    else
        error_write(&refusal->reason, IMUX_UNSUPPORTED, "no input has a dynamic dimension: '%s' is %s",
                    first->name, tensor_spec_shape_text(first).text);
}
