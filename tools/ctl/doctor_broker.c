/* What the doctor learns from the broker's answers, and from its status page. */
#include <inttypes.h>
#include <string.h>

#include "shared/protocol/status_page.h"
#include "tools/common/report.h"
#include "tools/ctl/findings.h"
#include "tools/ctl/formats.h"
#include "tools/ctl/page.h"
#include "tools/ctl/processes.h"
#include "tools/ctl/rpc.h"

static void examine_silence(struct examination *examination, json_t *page)
{
    double seconds = examination->invocation->timeout;
    int64_t pid = report_integer(page, "pid");
    if (!page)
        find_problem(examination, "broker", "run doctor as the broker's user, in its container",
                     "it did not answer within %g s, and its status page is out of reach", seconds);
    else if (process_is_broker(pid) && process_is_stopped(pid))
        find_problem(examination, "broker", "send it SIGCONT, or detach the debugger",
                     "it did not answer, because its process is stopped: %s", page_summarize(page).text);
    else
        find_problem(examination, "broker",
                     report_integer(page, "supervisor_pid")
                         ? "the supervisor restarts it after --hang-seconds, or at once if you kill that pid"
                         : "kill it and start it again",
                     "it did not answer within %g s: %s", seconds, page_summarize(page).text);
}

static void examine_refusal(struct examination *examination)
{
    imux_client *client;
    imux_error error;
    if (rpc_connect(examination->invocation, &client, &error) == IMUX_OK)
        find_warning(examination, "permissions", "run doctor as the broker's user to see more",
                     "this user may send requests, but not administer the broker");
    else
        find_problem(examination, "permissions", "start infermuxd with --allow-user or --allow-group", "%s",
                     error.message);
    imux_close(client);
}

static void examine_absence(struct examination *examination, json_t *page, const imux_error *error)
{
    if (page)
        find_problem(examination, "broker", "read its log, and wait for it with infermuxctl wait",
                     "it takes no connection: %s", page_summarize(page).text);
    else
        find_warning(examination, "broker",
                     "start infermuxd, or name its socket with --socket or INFERMUX_SOCKET", "%.*s",
                     (int)strcspn(error->message, ";"), error->message);
}

static void examine_state(struct examination *examination, json_t *status)
{
    struct cell cell = {""};
    fill_in(&cell, "{state}, version {version}, pid {pid}; models: {models}, clients: {clients}", status);
    if (report_is_operational(status))
        find_ok(examination, "broker", "%s", cell.text);
    else
        find_warning(examination, "broker", "wait for it with infermuxctl wait, and read its log", "%s",
                     cell.text);
    if (!report_has_text(status, "version", IMUX_VERSION))
        find_warning(examination, "broker", "restart the broker, or use its own infermuxctl",
                     "this tool is version " IMUX_VERSION);
}

static void examine_models(struct examination *examination)
{
    json_auto_t *models = NULL;
    if (rpc_report(examination->invocation, "models", &models, NULL) != IMUX_OK)
        return;
    report_for_each(model, models) {
        const char *name = report_text(model, "name");
        if (report_text(model, "disabled"))
            find_problem(examination, "model", "mend it, and run infermuxctl reload", "'%s': %s", name,
                         report_text(model, "disabled"));
        if (report_text(model, "load_error"))
            find_problem(examination, "model", "mend it, and run infermuxctl reload", "'%s': %s", name,
                         report_text(model, "load_error"));
        if (report_text(model, "why_cpu"))
            find_warning(examination, "model",
                         "install the GPU runtime (docs/gpu.md), or give it device: cpu",
                         "'%s' is not on the GPU: %s", name, report_text(model, "why_cpu"));
        /* What clients do about their lengths cannot be seen from here. */
        if (report_text(model, "batching_remedy") && report_integer(model, "max_batch") > 1)
            find_ok(examination, "model", "'%s' %s; for larger batches, %s", name,
                    report_text(model, "batching_refusal"), report_text(model, "batching_remedy"));
        else if (report_text(model, "batching_remedy"))
            find_warning(examination, "model", report_text(model, "batching_remedy"), "'%s' %s", name,
                         report_text(model, "batching_refusal"));
    }
}

/* Slow loading is no hang, but a run that outlasts the timeout may be one. */
static void examine_activities(struct examination *examination, json_t *page)
{
    report_for_each(activity, report_get(page, "activities")) {
        struct cell cell = {""};
        page_format_activity(&cell, activity);
        if (!report_has_text(activity, "kind", activity_kind_name(ACTIVITY_RUNNING)))
            find_ok(examination, "activity", "%s", cell.text);
        else if (report_real(activity, "seconds") >= examination->invocation->timeout)
            find_warning(
                examination, "activity",
                "if it is stuck, try infermuxctl evict --pid; a supervisor ends it after --hang-seconds",
                "%s", cell.text);
    }
}

static void examine_crashes(struct examination *examination, json_t *page)
{
    report_for_each(crash, report_get(page, "crashes")) {
        struct cell age = {""};
        format_duration(&age, report_get(crash, "seconds_ago"));
        find_warning(examination, "crash", "read the broker's log from that time, and docs/faults.md",
                     "%s ago: %s", age.text, report_text(crash, "text"));
    }
}

void examine_broker(struct examination *examination)
{
    imux_error error;
    json_auto_t *page = NULL;
    imux_status status = rpc_report(examination->invocation, "counters", &examination->report, &error);
    page_read(examination->invocation->socket, &page, NULL);
    if (status == IMUX_OK) {
        examine_state(examination, report_get(examination->report, "status"));
        examine_models(examination);
    } else if (status == IMUX_TIMEOUT) {
        examine_silence(examination, page);
    } else if (status == IMUX_PERMISSION_DENIED) {
        examine_refusal(examination);
    } else if (status == IMUX_UNAVAILABLE) {
        examine_absence(examination, page, &error);
    } else if (status != IMUX_INVALID_ARGUMENT) {
        find_problem(examination, "broker", "use the infermuxctl of the broker's own installation", "%s",
                     error.message);
    }
    examine_activities(examination, page);
    examine_crashes(examination, page);
}
