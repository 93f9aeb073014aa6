#include "broker/models/model_log.h"

#include "broker/executor/batch_decision.h"
#include "shared/util/error.h"
#include "shared/util/log.h"
#include "shared/util/text.h"

static void log_placement(const struct loaded_model *model, const char *explained)
{
    const char *why_cpu = model->placement.why_cpu;
    const struct refusal *refusal = batch_decision_refusal(&model->batching);
    char batching[100] = "";
    if (model->batching.max_rows > 1)
        text_append(batching, sizeof batching, ", in %sbatches of up to %u rows",
                    model->batching.pads ? "padded " : "", model->batching.max_rows);
    else if (!refusal && model->config->batching == BATCHING_AUTO && !model->config->max_batch &&
             batch_decision_check_signature(&model->signature, NULL) == IMUX_OK)
        text_append(batching, sizeof batching,
                    "; if its rows are independent, 'batching: trust' may make it faster");
    if (model->batching.max_rows > 1 && model->batching.max_input_bytes < SIZE_MAX)
        text_append(batching, sizeof batching, " or %zu KiB of input",
                    (model->batching.max_input_bytes + KIB - 1) / KIB);
    log_line("model '%s' runs on %s through %s%s", model->config->name,
             model->signature.memory == IMUX_DEVICE ? model->device->name : "the CPU", model->backend.name,
             batching);
    if (refusal)
        log_line("model '%s' %s", model->config->name, refusal->reason.message);
    if (why_cpu && strcmp(why_cpu, explained) != 0)
        log_line("model '%s' is not on the GPU: %s", model->config->name, why_cpu);
}

void model_log_version(const struct model_version *version)
{
    log_placement(&version->loaded, "");
}

/* Models often share one reason for being on the CPU, such as a runtime that has no CUDA provider. */
void model_log_versions(const struct list *versions)
{
    const char *explained = "";
    size_t unloaded = 0;
    list_for_each(struct model_version, version, versions, link) {
        if (!version->loaded.is_loaded) {
            unloaded++;
            continue;
        }
        log_placement(&version->loaded, explained);
        if (version->loaded.placement.why_cpu)
            explained = version->loaded.placement.why_cpu;
    }
    if (unloaded)
        log_line("models that are loaded on demand: %zu", unloaded);
}
