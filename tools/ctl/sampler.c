#include "tools/ctl/sampler.h"

#include <inttypes.h>

#include "tools/common/report.h"
#include "tools/ctl/processes.h"
#include "tools/ctl/rpc.h"
#include "tools/ctl/sample.h"

static void name_processes(struct sampler *sampler, json_t *report)
{
    json_t *names = json_object();
    bool shares_pid_namespace = process_is_broker(report_integer(report, "status.pid"));
    report_for_each(client, report_get(report, "clients")) {
        char id[24];
        snprintf(id, sizeof id, "%" PRId64, report_integer(client, "id"));
        json_t *name = json_incref(json_object_get(sampler->processes, id));
        if (!name)
            name = shares_pid_namespace ? process_name(report_integer(client, "pid")) : json_null();
        json_object_set(client, "process", name);
        json_object_set_new(names, id, name);
    }
    json_decref(sampler->processes);
    sampler->processes = names;
}

imux_status sampler_next(struct sampler *sampler, json_t **sample, imux_error *error)
{
    json_t *report;
    TRY(rpc_report(sampler->invocation, "activity", &report, error));
    if (!sample_is_continuous(sampler->last, report))
        sampler_destroy(sampler);
    name_processes(sampler, report);
    *sample = sample_take(sampler->last, report);
    json_decref(sampler->last);
    sampler->last = report;
    return IMUX_OK;
}

void sampler_destroy(struct sampler *sampler)
{
    json_decref(sampler->last);
    json_decref(sampler->processes);
    sampler->last = sampler->processes = NULL;
}
