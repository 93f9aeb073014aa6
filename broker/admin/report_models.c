#include "broker/admin/fields.h"
#include "broker/admin/reports.h"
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

static json_t *report_load_error(const struct service *service)
{
    imux_error why;
    return field_text(service_check(service, clock_now(), &why) == IMUX_OK ? NULL : why.message);
}

static json_t *report_model(const struct service *service)
{
    const struct version_queue *queue = service->queue;
    if (!queue) {
        const struct field fields[] = {{"name", field_text(service->name)},
                                       {"disabled", report_load_error(service)}};
        return OBJECT(fields);
    }
    const struct loaded_model *model = queue->model;
    const imux_signature *signature = &model->signature;
    const struct batch_rules *batching = &model->batching;
    double runs = (double)MAX(service->batches, 1);
    bool is_batched = batching->max_rows > 1;
    const struct field fields[] = {
        {"name", field_text(model->config->name)},
        {"version", NUMBER(queue->version)},
        {"disabled", report_load_error(service)},
        {"path", field_text(model->config->path)},
        {"plugin", field_text(model->config->plugin)},
        {"backend", field_text(model->backend->name)},
        {"device", field_text(signature->memory == IMUX_DEVICE ? "cuda" : "cpu")},
        {"provider", field_text(model->placement.provider)},
        {"why_cpu", field_text(model->placement.why_cpu)},
        {"nodes", model->placement.nodes ? NUMBER(model->placement.nodes) : json_null()},
        {"cpu_nodes", model->placement.nodes ? NUMBER(model->placement.cpu_nodes) : json_null()},
        {"device_memory_limit", NUMBER(model->placement.device_memory_limit)},
        {"instances", NUMBER(model->instance_count)},
        {"weights_version", model->weights ? NUMBER(weights_version(model)) : json_null()},
        {"inputs", report_specs(signature->inputs, signature->input_count)},
        {"outputs", report_specs(signature->outputs, signature->output_count)},
        {"queued", NUMBER(queue->queued)},
        {"running", NUMBER(queue->running)},
        {"succeeded", NUMBER(service->stats.succeeded)},
        {"failed", NUMBER(service->stats.failed)},
        {"mean_run_us", json_real((double)service->total_run_time / MICROSECOND / runs)},
        {"max_batch", NUMBER(batching->max_rows)},
        {"pads", json_boolean(batching->pads && is_batched)},
        {"batching_refusal",
         field_text(batching->refusal.status != IMUX_OK ? batching->refusal.message : NULL)},
        {"batches", NUMBER(service->batches)},
        {"mean_batch_rows",
         is_batched && service->batches > 0 ? json_real((double)service->rows / runs) : json_null()},
    };
    return OBJECT(fields);
}

json_t *report_models(const struct admin *admin)
{
    const struct scheduler *scheduler = &admin->core->scheduler;
    json_t *list = json_array();
    for (size_t i = 0; i < scheduler->service_count; i++)
        field_append(&list, report_model(scheduler->services[i]));
    return list;
}
