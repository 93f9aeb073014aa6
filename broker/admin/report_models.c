#include "broker/admin/fields.h"
#include "broker/admin/reports.h"
#include "broker/executor/batch_decision.h"
#include "broker/executor/weights.h"
#include "shared/util/tensor.h"

static json_t *report_shape(const imux_tensor_spec *spec)
{
    json_t *shape = spec->rank == IMUX_ANY ? json_null() : json_array();
    for (int32_t i = 0; i < spec->rank; i++)
        field_append(&shape, spec->shape[i] == IMUX_ANY ? field_text(spec->symbols[i])
                                                        : json_integer(spec->shape[i]));
    return shape;
}

static json_t *report_specs(const imux_tensor_spec *specs, size_t count)
{
    json_t *list = json_array();
    for (const imux_tensor_spec *spec = specs; spec < specs + count; spec++) {
        const struct field fields[] = {
            {"name", field_text(spec->name)},
            {"dtype", field_text(dtype_name(spec->dtype))},
            {"shape", report_shape(spec)},
            {"optional", json_boolean(spec->optional)},
        };
        field_append(&list, OBJECT(fields));
    }
    return list;
}

static json_t *report_disabled(const struct model *model)
{
    imux_error why;
    return field_text(model_check_enabled(model, clock_now(), &why) == IMUX_OK ? NULL : why.message);
}

static json_t *report_model(const struct model *model)
{
    const struct model_version *version = model->current;
    if (!version) {
        const struct field fields[] = {{"name", field_text(model->name)},
                                       {"disabled", report_disabled(model)}};
        return OBJECT(fields);
    }
    const struct version_queue *queue = &version->queue;
    const struct loaded_model *loaded = queue->model;
    const imux_signature *signature = &loaded->signature;
    const struct batch_rules *batching = &loaded->batching;
    const struct refusal *refusal = batch_decision_refusal(batching);
    double runs = (double)MAX(model->batches, 1);
    bool is_batched = batching->max_rows > 1;
    const struct field fields[] = {
        {"name", field_text(loaded->config->name)},
        {"version", NUMBER(version->number)},
        {"disabled", report_disabled(model)},
        {"path", field_text(loaded->config->path)},
        {"plugin", field_text(loaded->config->plugin)},
        {"backend", field_text(loaded->backend.name)},
        {"device", field_text(!loaded->record                    ? NULL
                              : signature->memory == IMUX_DEVICE ? "cuda"
                                                                 : "cpu")},
        {"provider", field_text(loaded->placement.provider)},
        {"why_cpu", field_text(loaded->placement.why_cpu)},
        {"nodes", loaded->placement.nodes ? NUMBER(loaded->placement.nodes) : json_null()},
        {"cpu_nodes", loaded->placement.nodes ? NUMBER(loaded->placement.cpu_nodes) : json_null()},
        {"device_memory_limit", NUMBER(loaded->placement.device_memory_limit)},
        {"instances", NUMBER(loaded->declared_instances)},
        {"loaded", json_boolean(version->state != VERSION_UNLOADED)},
        {"on_demand", json_boolean(loaded->config->is_on_demand)},
        {"memory_bytes", loaded->record ? NUMBER(version->memory) : json_null()},
        {"load_error", field_text(model->load_error.status == IMUX_OK ? NULL : model->load_error.message)},
        {"weights_version", loaded->weights ? NUMBER(weights_version(loaded)) : json_null()},
        {"inputs", report_specs(signature->inputs, signature->input_count)},
        {"outputs", report_specs(signature->outputs, signature->output_count)},
        {"queued", NUMBER(queue->queued + model->deferred_count)},
        {"running", NUMBER(queue->running)},
        {"succeeded", NUMBER(model->stats.succeeded)},
        {"failed", NUMBER(model->stats.failed)},
        {"mean_run_us", json_real((double)model->total_run_time / MICROSECOND / runs)},
        {"max_batch", NUMBER(batching->max_rows)},
        {"max_batch_bytes", is_batched && batching->max_input_bytes < SIZE_MAX
                                ? NUMBER(batching->max_input_bytes)
                                : json_null()},
        {"pads", json_boolean(batching->pads && is_batched)},
        {"batching", field_text(!loaded->record             ? NULL
                                : !is_batched               ? "off"
                                : batching->are_rows_proven ? "proven"
                                                            : "trusted")},
        {"batching_refusal", field_text(refusal ? refusal->reason.message : NULL)},
        {"batching_remedy", field_text(batch_decision_remedy(loaded))},
        {"batches", NUMBER(model->batches)},
        {"failed_batches", NUMBER(model->failed_batches)},
        {"mean_batch_rows",
         is_batched && model->batches > 0 ? json_real((double)model->rows / runs) : json_null()},
    };
    return OBJECT(fields);
}

json_t *report_models(const struct admin *admin)
{
    const struct model_table *table = &admin->core->models;
    json_t *list = json_array();
    for (size_t i = 0; i < table->count; i++)
        field_append(&list, report_model(table->models[i]));
    return list;
}
