#include "broker/executor/batch_rules.h"

#include "broker/executor/element.h"
#include "broker/executor/signature.h"
#include "shared/util/error.h"
#include "shared/util/tensor.h"

size_t batch_rules_size(const imux_signature *signature)
{
    return signature->input_count * sizeof(struct pad_rule) +
           signature->output_count * sizeof(struct trim_rule);
}

static imux_status add_pad_rule(struct batch_rules *batching, const imux_signature *signature,
                                const struct pad_input *pad, imux_error *error)
{
    size_t index;
    TRY(signature_find_input(signature, pad->name, &index, error));
    const imux_tensor_spec *spec = &signature->inputs[index];
    struct pad_rule *rule = &batching->pad_rules[index];
    if (spec->rank != IMUX_ANY &&
        ((int32_t)pad->dimension >= spec->rank || spec->shape[pad->dimension] != IMUX_ANY))
        return error_set(error, IMUX_INVALID_ARGUMENT,
                         "input '%s' is %s, which has no dynamic dimension %u, counting from 0", spec->name,
                         tensor_spec_shape_text(spec).text, pad->dimension);
    if (!element_is_plain(spec->dtype) || !element_set(spec->dtype, &rule->value, 0, pad->value))
        return error_set(error, IMUX_INVALID_ARGUMENT, "input '%s' is %s, which cannot be padded with %g",
                         spec->name, dtype_name(spec->dtype), pad->value);
    rule->dimension = pad->dimension;
    return IMUX_OK;
}

static bool is_symbol_padded(const struct batch_rules *batching, const imux_signature *signature,
                             const char *symbol)
{
    for (size_t i = 0; symbol && symbol[0] && i < signature->input_count; i++) {
        uint32_t d = batching->pad_rules[i].dimension;
        if (d && tensor_spec_has_symbol(&signature->inputs[i], d, symbol))
            return true;
    }
    return false;
}

/* Dimensions of one name are equally long, so padding only some of them cannot work. */
static imux_status check_all_padded(const struct batch_rules *batching, const imux_signature *signature,
                                    imux_error *error)
{
    for (size_t i = 0; i < signature->input_count; i++) {
        const imux_tensor_spec *spec = &signature->inputs[i];
        for (uint32_t d = 1; !spec->optional && (int32_t)d < spec->rank; d++)
            if (d != batching->pad_rules[i].dimension &&
                is_symbol_padded(batching, signature, spec->symbols[d]))
                return error_set(error, IMUX_INVALID_ARGUMENT,
                                 "'pad' leaves out dimension %u of input '%s', which is also '%s'", d,
                                 spec->name, spec->symbols[d]);
    }
    return IMUX_OK;
}

imux_status batch_rules_init(struct batch_rules *batching, const struct model_config *config,
                             const imux_signature *signature, void *rules, imux_error *error)
{
    *batching = (struct batch_rules){
        .max_rows = config->max_batch, .pads = config->pad_count > 0, .pad_rules = rules};
    batching->trim_rules = (void *)(batching->pad_rules + signature->input_count);
    for (size_t i = 0; i < config->pad_count; i++) {
        if (add_pad_rule(batching, signature, &config->pad[i], error) != IMUX_OK) {
            error_add_context(error, "pad");
            return error->status;
        }
    }
    return check_all_padded(batching, signature, error);
}

static imux_status check_spec(const imux_tensor_spec *spec, const char *noun, imux_error *error)
{
    if (!element_is_plain(spec->dtype))
        return error_set(error, IMUX_UNSUPPORTED, "%s '%s' is of type %s", noun, spec->name,
                         dtype_name(spec->dtype));
    if (spec->rank == 0 || (spec->rank > 0 && spec->shape[0] != IMUX_ANY))
        return error_set(error, IMUX_UNSUPPORTED, "%s '%s' is %s, without a dynamic first dimension", noun,
                         spec->name, tensor_spec_shape_text(spec).text);
    return IMUX_OK;
}

imux_status batch_rules_check_signature(const imux_signature *signature, imux_error *error)
{
    size_t required = 0;
    for (size_t i = 0; i < signature->input_count; i++) {
        if (signature->inputs[i].optional)
            continue;
        TRY(check_spec(&signature->inputs[i], "input", error));
        required++;
    }
    for (size_t i = 0; i < signature->output_count; i++)
        TRY(check_spec(&signature->outputs[i], "output", error));
    return required ? IMUX_OK : error_set(error, IMUX_UNSUPPORTED, "it has no required input");
}

/* Four classes to each doubling, so that padding adds at most a quarter to a length, or 3 to a short one. */
static uint64_t length_class(uint64_t length)
{
    unsigned shift = length <= 32 ? 2 : 61 - (unsigned)__builtin_clzll(length - 1);
    return length == 0 ? 0 : (((length - 1) >> shift) + 1) << shift;
}

/* The probe cannot tell which of two inputs of equal length an output follows, or whether the model accepts
 * unequal ones. */
static bool is_as_long_as_partner(const struct batch_rules *batching, const imux_tensor *inputs, size_t index)
{
    const struct pad_rule *rule = &batching->pad_rules[index];
    return inputs[index].shape[rule->dimension] ==
           inputs[rule->same_length_as].shape[batching->pad_rules[rule->same_length_as].dimension];
}

/* The probe has not seen optional inputs, and a shared one, such as a threshold, has no rows. */
static bool can_share(const struct batch_rules *batching, const imux_signature *signature,
                      const imux_tensor *inputs, size_t index)
{
    uint32_t padded = batch_rules_padded_dimension(batching, index);
    return !signature->inputs[index].optional && inputs[index].size > 0 && inputs[index].rank > padded &&
           (!padded || is_as_long_as_partner(batching, inputs, index));
}

static uint64_t add_to_key(uint64_t key, const imux_tensor *input, uint32_t padded)
{
    for (uint32_t d = 1; d < input->rank; d++) {
        uint64_t length = (uint64_t)input->shape[d];
        key = (key ^ (d == padded ? length_class(length) : length)) * 0x100000001b3;
    }
    return key;
}

struct batch_fit batch_rules_fit(const struct batch_rules *batching, const imux_signature *signature,
                                 const struct work *work)
{
    static const struct batch_fit alone = {0, 0};
    struct batch_fit fit = alone;
    for (size_t i = 0; batching->max_rows > 1 && i < signature->input_count; i++) {
        const imux_tensor *input = &work->inputs[i];
        if (!input->name)
            continue;
        if (!can_share(batching, signature, work->inputs, i) ||
            (fit.rows && fit.rows != (size_t)input->shape[0]))
            return alone;
        fit.rows = (size_t)input->shape[0];
        fit.key = add_to_key(fit.key, input, batch_rules_padded_dimension(batching, i));
    }
    return fit;
}

bool batch_rules_can_merge(const struct batch_rules *batching, const imux_signature *signature,
                           const struct work *a, const struct work *b)
{
    for (size_t i = 0; i < signature->input_count; i++) {
        const imux_tensor *first = &a->inputs[i], *second = &b->inputs[i];
        if (!first->name)
            continue;
        if (first->rank != second->rank)
            return false;
        for (uint32_t d = 1; d < first->rank; d++)
            if (first->shape[d] != second->shape[d] && d != batch_rules_padded_dimension(batching, i))
                return false;
    }
    return true;
}
