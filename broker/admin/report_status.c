#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "broker/admin/fields.h"
#include "broker/admin/reports.h"
#include "broker/resources/budget.h"
#include "shared/util/ort_loader.h"
#include "shared/util/proc.h"

static const char *export_in_use(const struct core *core)
{
    bool ipc = false, vmm = false;
    for (const struct client_class *class = core->classes; class < core->classes + core->class_count;
         class ++)
        for (uint32_t i = 0;
             class->device_arenas.export_error.status == IMUX_OK && i < class->device_arenas.count; i++)
            *(class->device_arenas.arenas[i].vmm ? &vmm : &ipc) = true;
    return ipc && vmm ? "cuda-ipc and vmm" : ipc ? "cuda-ipc" : vmm ? "vmm" : "none";
}

/* Classes, and with them the device, are known once the broker has started. */
static const struct device *device_of(const struct core *core)
{
    return core->class_count ? core->classes[0].device_arenas.device : NULL;
}

static json_t *report_device(const struct core *core)
{
    const struct device *device = device_of(core);
    if (!device || !device->context)
        return json_null();
    const struct field fields[] = {
        {"name", field_text(device->name)},
        {"uuid", field_text(cuda_uuid_text(&device->uuid).text)},
        {"ordinal", NUMBER(device->ordinal)},
        {"export", field_text(export_in_use(core))},
    };
    return OBJECT(fields);
}

/* The loader sets the version, so it may be read only once a model that needed it has been served. */
static const char *runtime_in_use(const struct model_table *table)
{
    for (size_t i = 0; i < table->count; i++) {
        const struct model_version *version = table->models[i]->current;
        if (version && version->loaded.record && version_config(version)->backend == BACKEND_ONNX)
            return ort_version;
    }
    return NULL;
}

static uint32_t count_busy_workers(const struct admin *admin)
{
    uint32_t busy = 0;
    for (size_t i = THREAD_INLINE; i < THREAD_FIRST_WORKER + admin->workers->count; i++)
        busy += admin->core->page->threads[i].since != 0;
    return MIN(busy, admin->workers->count);
}

json_t *report_status(const struct admin *admin)
{
    const struct core *core = admin->core;
    const struct status_page *page = core->page;
    const struct config *config = admin->config;
    const struct device *device = device_of(core);
    const struct field requests[] = {
        {"by_ring", NUMBER(page->by_ring)},      {"by_nng", NUMBER(page->by_nng)},
        {"in_flight", NUMBER(core->unfinished)}, {"succeeded", NUMBER(page->succeeded)},
        {"failed", NUMBER(page->failed)},
    };
    const struct field fields[] = {
        {"state", field_text(broker_state_name(core->state))},
        {"version", field_text(IMUX_VERSION)},
        {"pid", NUMBER(page->pid)},
        {"supervisor_pid", page->supervisor_pid ? NUMBER(page->supervisor_pid) : json_null()},
        {"restarts", NUMBER(page->restarts)},
        {"last_crash",
         field_text(page->restarts ? page->crashes[(page->restarts - 1) % STATUS_PAGE_CRASHES].text : NULL)},
        {"uptime_seconds", json_real((double)(clock_now() - page->started) / SECOND)},
        {"socket", field_text(admin->socket)},
        {"lane", field_text(config->lane == LANE_NNG ? "nng" : "auto")},
        {"spin_us", NUMBER(config->spin / MICROSECOND)},
        {"workers", NUMBER(admin->workers->count)},
        {"busy_workers", NUMBER(count_busy_workers(admin))},
        {"onnxruntime", field_text(runtime_in_use(&core->models))},
        {"onnxruntime_path", field_text(config->onnxruntime)},
        {"device", report_device(core)},
        {"why_no_device", field_text(device && !device->context ? device->absence.message : NULL)},
        {"models", NUMBER(core->models.count)},
        {"clients", NUMBER(page->clients)},
        {"requests", OBJECT(requests)},
    };
    return OBJECT(fields);
}

json_t *render_status(const struct snapshot *snapshot)
{
    struct rlimit descriptors = {0};
    getrlimit(RLIMIT_NOFILE, &descriptors);
    const struct field fields[] = {
        {"resident_bytes", NUMBER(proc_resident_bytes(PROC_SELF))},
        {"memory_budget_bytes", NUMBER(MIN(budget_limit(), INT64_MAX))},
        {"memory_used_bytes", NUMBER(budget_used())},
        {"descriptor_limit", NUMBER(MIN(descriptors.rlim_cur, INT32_MAX))},
    };
    return EXTEND(json_incref(snapshot->status), fields);
}
