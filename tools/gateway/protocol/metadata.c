#include "tools/gateway/protocol/metadata.h"

#include <inttypes.h>

#include "shared/util/util.h"
#include "tools/common/datatype.h"

json_t *metadata_of_server(bool has_statistics)
{
    return json_pack("{ss ss s[sssss*]}", "name", "infermux", "version", IMUX_VERSION, "extensions",
                     "binary_tensor_data", "model_configuration", "model_repository", "schedule_policy",
                     has_statistics ? "statistics" : NULL);
}

static json_t *version_of(const struct model *model)
{
    return json_sprintf("%" PRIu64, model->info.version);
}

/* The protocol cannot say "any rank". */
static json_t *dimensions(const imux_tensor_spec *spec, int32_t first)
{
    json_t *shape = spec->rank == IMUX_ANY ? json_pack("[i]", IMUX_ANY) : json_array();
    for (int32_t i = first; i < spec->rank; i++)
        json_array_append_new(shape, json_integer(spec->shape[i]));
    return shape;
}

static json_t *describe_tensors(const imux_tensor_spec *specs, size_t count)
{
    json_t *list = json_array();
    for (const imux_tensor_spec *spec = specs; spec < specs + count; spec++)
        json_array_append_new(list, json_pack("{ss ss so}", "name", spec->name, "datatype",
                                              datatype_label(spec->dtype), "shape", dimensions(spec, 0)));
    return list;
}

json_t *metadata_of_model(const struct model *model)
{
    const imux_signature *signature = model->signature;
    return json_pack("{ss s[o] ss so so}", "name", model->name, "versions", version_of(model), "platform",
                     model->info.backend, "inputs",
                     describe_tensors(signature->inputs, signature->input_count), "outputs",
                     describe_tensors(signature->outputs, signature->output_count));
}

static bool have_rows(const imux_tensor_spec *specs, size_t count, int32_t least_rank)
{
    for (size_t i = 0; i < count; i++)
        if (specs[i].rank < least_rank || specs[i].shape[0] != IMUX_ANY)
            return false;
    return count > 0;
}

/* Above 0, clients take the first dimension for the batch's, and need not be told its length. */
static uint32_t max_batch_size(const struct model *model)
{
    const imux_signature *signature = model->signature;
    bool has_rows = have_rows(signature->inputs, signature->input_count, model->info.max_batch > 1 ? 1 : 2) &&
                    have_rows(signature->outputs, signature->output_count, 1);
    return has_rows ? MAX(model->info.max_batch, 1) : 0;
}

static json_t *configure_tensors(const imux_tensor_spec *specs, size_t count, bool has_rows)
{
    json_t *list = json_array();
    for (const imux_tensor_spec *spec = specs; spec < specs + count; spec++) {
        json_t *type =
            json_sprintf("TYPE_%s", spec->dtype == IMUX_STRING ? "STRING" : datatype_label(spec->dtype));
        json_array_append_new(list, json_pack("{ss so so so*}", "name", spec->name, "data_type", type, "dims",
                                              dimensions(spec, has_rows), "optional",
                                              spec->optional ? json_true() : NULL));
    }
    return list;
}

json_t *metadata_config(const struct model *model)
{
    const imux_signature *signature = model->signature;
    int rows = (int)max_batch_size(model);
    return json_pack("{ss ss ss si so so}", "name", model->name, "platform", model->info.backend, "backend",
                     model->info.backend, "max_batch_size", rows, "input",
                     configure_tensors(signature->inputs, signature->input_count, rows), "output",
                     configure_tensors(signature->outputs, signature->output_count, rows));
}

json_t *metadata_index_entry(const struct model *model)
{
    return json_pack("{ss so ss}", "name", model->name, "version", version_of(model), "state",
                     model->info.is_ready ? "READY" : "UNAVAILABLE");
}
