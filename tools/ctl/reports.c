/* The commands that print one of the broker's reports. */
#include "tools/common/metrics.h"
#include "tools/common/report.h"
#include "tools/ctl/commands.h"
#include "tools/ctl/rpc.h"
#include "tools/ctl/views.h"

static imux_status show(const struct invocation *invocation, const char *name, view *print, imux_error *error)
{
    json_auto_t *report = NULL;
    TRY(rpc_report(invocation, name, &report, error));
    output_show(invocation, report, print);
    if (print == view_status && !report_is_operational(report))
        return error_set(error, IMUX_UNAVAILABLE, "the broker is not Operational");
    return IMUX_OK;
}

imux_status run_status(const struct invocation *invocation, imux_error *error)
{
    return show(invocation, "status", view_status, error);
}

imux_status run_models(const struct invocation *invocation, imux_error *error)
{
    return show(invocation, "models", view_models, error);
}

imux_status run_clients(const struct invocation *invocation, imux_error *error)
{
    return show(invocation, "clients", view_clients, error);
}

imux_status run_resources(const struct invocation *invocation, imux_error *error)
{
    return show(invocation, "resources", view_resources, error);
}

imux_status run_client(const struct invocation *invocation, imux_error *error)
{
    json_auto_t *report = NULL;
    json_int_t id = rpc_client_id(invocation->operands[0]);
    TRY(rpc_command(invocation, json_pack("{ss sI}", "command", "client", "id", id), &report, error));
    output_show(invocation, report, view_client);
    return IMUX_OK;
}

static void view_metrics(json_t *counters)
{
    metrics_write(stdout, counters);
}

imux_status run_metrics(const struct invocation *invocation, imux_error *error)
{
    return show(invocation, "counters", view_metrics, error);
}
