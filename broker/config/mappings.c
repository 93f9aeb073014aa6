#include "broker/config/mappings.h"

#include <math.h>

#include "broker/config/storage.h"
#include "shared/util/error.h"

static node_reader read_shape, read_range, read_numbers;

static const struct setting pad_settings[] = {
    {"dimension", offsetof(struct pad_input, dimension), COUNT(1, IMUX_MAX_RANK - 1)},
    {"value", offsetof(struct pad_input, value), .parse = value_real},
    {0},
};

static const struct setting probe_settings[] = {
    {"shape", offsetof(struct probe_input, shape), .read = read_shape},
    {"max_shape", offsetof(struct probe_input, max_shape), .read = read_shape},
    {"range", offsetof(struct probe_input, range), .read = read_range},
    {"values", offsetof(struct probe_input, values), .read = read_numbers},
    {0},
};

static const struct setting real_setting = {.parse = value_real};
static const struct setting dimension_setting = {.parse = value_dimension, .least = 1, .most = INT64_MAX};

_Static_assert(offsetof(imux_option, key) == 0 && offsetof(struct warm_up_input, name) == 0 &&
                   offsetof(struct pad_input, name) == 0 && offsetof(struct probe_input, name) == 0,
               "read_named puts each key at the start of its item");

struct named_items {
    size_t item_size;
    node_reader *read_item;
    char *items;
    size_t count;
};

static imux_status read_named(struct config_file *file, node_id node, struct named_items *named,
                              imux_error *error)
{
    static const struct setting name_setting = {.parse = value_name};
    const yaml_node_pair_t *pairs;
    TRY(document_mapping(&file->document, node, &pairs, &named->count, error));
    named->items = storage_allocate(file->config, named->count * named->item_size, error);
    if (!named->items)
        return IMUX_OUT_OF_MEMORY;
    for (size_t i = 0; i < named->count; i++) {
        void *item = named->items + i * named->item_size;
        TRY(setting_read_value(file, pairs[i].key, &name_setting, item, error));
        TRY(setting_under_key(*(const char **)item, named->read_item(file, pairs[i].value, item, error),
                              error));
    }
    return IMUX_OK;
}

static imux_status read_option(struct config_file *file, node_id node, void *target, imux_error *error)
{
    imux_option *option = target;
    const char *text;
    TRY(document_text(&file->document, node, &text, error));
    return storage_print(file->config, &option->value, error, "%s", text);
}

imux_status mappings_read_options(struct config_file *file, node_id node, void *target, imux_error *error)
{
    struct model_config *model = target;
    struct named_items named = {.item_size = sizeof *model->options, .read_item = read_option};
    TRY(read_named(file, node, &named, error));
    model->options = (void *)named.items;
    model->option_count = named.count;
    return IMUX_OK;
}

static imux_status read_shape(struct config_file *file, node_id node, void *target, imux_error *error)
{
    struct given_shape *shape = target;
    const node_id *dimensions;
    size_t rank;
    TRY(document_list(&file->document, node, &dimensions, &rank, error));
    if (!dimensions || rank > IMUX_MAX_RANK)
        return error_set(error, IMUX_INVALID_ARGUMENT,
                         "expected a shape of at most %d dimensions, like [1, 64]", IMUX_MAX_RANK);
    shape->is_given = true;
    for (; shape->rank < rank; shape->rank++)
        TRY(setting_read_value(file, dimensions[shape->rank], &dimension_setting,
                               &shape->lengths[shape->rank], error));
    return IMUX_OK;
}

static imux_status read_warm_up_input(struct config_file *file, node_id node, void *target, imux_error *error)
{
    return read_shape(file, node, &((struct warm_up_input *)target)->shape, error);
}

imux_status mappings_read_warm_up(struct config_file *file, node_id node, void *target, imux_error *error)
{
    struct model_config *model = target;
    struct named_items named = {.item_size = sizeof *model->warm_up, .read_item = read_warm_up_input};
    TRY(read_named(file, node, &named, error));
    model->warm_up = (void *)named.items;
    model->warm_up_count = named.count;
    return IMUX_OK;
}

static imux_status read_pad_input(struct config_file *file, node_id node, void *target, imux_error *error)
{
    struct pad_input *input = target;
    TRY(setting_read_table(file, node, pad_settings, input, error));
    if (input->dimension == 0)
        return error_set(error, IMUX_INVALID_ARGUMENT, "expected a dimension, like {dimension: 1, value: 0}");
    return IMUX_OK;
}

imux_status mappings_read_pad(struct config_file *file, node_id node, void *target, imux_error *error)
{
    struct model_config *model = target;
    struct named_items named = {.item_size = sizeof *model->pad, .read_item = read_pad_input};
    TRY(read_named(file, node, &named, error));
    model->pad = (void *)named.items;
    model->pad_count = named.count;
    return IMUX_OK;
}

static imux_status read_numbers(struct config_file *file, node_id node, void *target, imux_error *error)
{
    struct given_numbers *numbers = target;
    const node_id *items;
    TRY(document_list(&file->document, node, &items, &numbers->count, error));
    double *parsed = storage_allocate(file->config, numbers->count * sizeof *parsed, error);
    if (!parsed)
        return IMUX_OUT_OF_MEMORY;
    numbers->items = parsed;
    for (size_t i = 0; i < numbers->count; i++)
        TRY(setting_read_value(file, items[i], &real_setting, &parsed[i], error));
    return IMUX_OK;
}

static imux_status read_range(struct config_file *file, node_id node, void *target, imux_error *error)
{
    const struct given_numbers *range = target;
    TRY(read_numbers(file, node, target, error));
    if (range->count != 2 || range->items[0] > range->items[1] ||
        !isfinite(range->items[1] - range->items[0]))
        return error_set(error, IMUX_INVALID_ARGUMENT,
                         "expected the least and the greatest value, like [0, 255]");
    return IMUX_OK;
}

static imux_status read_probe_input(struct config_file *file, node_id node, void *target, imux_error *error)
{
    const struct probe_input *input = target;
    TRY(setting_read_table(file, node, probe_settings, target, error));
    if (input->range.count && input->values.count)
        return error_set(error, IMUX_INVALID_ARGUMENT, "expected range or values, not both");
    if (input->max_shape.is_given && (!input->shape.is_given || input->shape.rank != input->max_shape.rank))
        return error_set(error, IMUX_INVALID_ARGUMENT, "max_shape needs a shape of the same rank");
    return IMUX_OK;
}

imux_status mappings_read_probe(struct config_file *file, node_id node, void *target, imux_error *error)
{
    struct model_config *model = target;
    struct named_items named = {.item_size = sizeof *model->probe, .read_item = read_probe_input};
    TRY(read_named(file, node, &named, error));
    model->probe = (void *)named.items;
    model->probe_count = named.count;
    return IMUX_OK;
}
