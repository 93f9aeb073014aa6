#include "broker/executor/probe/trimming.h"

#include "shared/util/error.h"

/* One dimension, in the two requests. */
struct growth {
    int64_t from, to;
};

struct growths {
    struct growth inputs[IMUX_MAX_INPUTS]; /* zeros for those that are not padded */
    size_t count;
};

/* The first padded input that grew like this, or `count`. */
static size_t find_input(const struct growths *growths, struct growth growth)
{
    size_t i = 0;
    while (i < growths->count &&
           (growths->inputs[i].from != growth.from || growths->inputs[i].to != growth.to))
        i++;
    return i;
}

static imux_status find_trim_rule(const struct growths *growths, const imux_tensor *brief,
                                  const imux_tensor *lengthy, struct output_layout *rule, imux_error *error)
{
    for (uint32_t d = 0; d < brief->rank; d++) {
        rule->lengths[d] = brief->shape[d];
        if ((int)d == rule->row_axis || brief->shape[d] == lengthy->shape[d])
            continue;
        size_t input = find_input(growths, (struct growth){brief->shape[d], lengthy->shape[d]});
        if (input == growths->count)
            return error_set(
                error, IMUX_UNSUPPORTED,
                "dimension %u of output '%s' changes with the inputs' lengths, but equals none of them", d,
                brief->name);
        rule->follows[d] = (uint16_t)(input + 1);
    }
    return IMUX_OK;
}

imux_status probe_trimming(struct batch_layout *layout, const struct synthetic_request *brief,
                           const struct synthetic_request *lengthy, imux_error *error)
{
    const imux_signature *signature = &brief->model->signature;
    struct growths growths = {.count = signature->input_count};
    for (size_t i = 0; i < signature->input_count; i++) {
        struct input_layout *rule = &layout->inputs[i];
        struct growth *growth = &growths.inputs[i];
        if (rule->padded_axis == NO_AXIS || !brief->inputs[i].name)
            continue;
        *growth = (struct growth){brief->inputs[i].shape[rule->padded_axis],
                                  lengthy->inputs[i].shape[rule->padded_axis]};
        if (growth->to <= growth->from)
            return error_set(error, IMUX_UNSUPPORTED,
                             "the probe needs a max_shape for input '%s' that is longer than its shape",
                             brief->inputs[i].name);
        rule->shortest = growth->from;
        rule->same_length_as = (uint32_t)find_input(&growths, *growth);
    }
    for (size_t i = 0; i < signature->output_count; i++)
        TRY(find_trim_rule(&growths, &brief->outputs[i], &lengthy->outputs[i], &layout->outputs[i], error));
    return IMUX_OK;
}
