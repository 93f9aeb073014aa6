/* The commands that wait for the broker to change its state: wait and drain. */
#include "shared/protocol/status_page.h"
#include "shared/util/clock.h"
#include "tools/common/report.h"
#include "tools/ctl/commands.h"
#include "tools/ctl/output.h"
#include "tools/ctl/page.h"
#include "tools/ctl/rpc.h"

/* A short wait ends promptly, and a long one costs the broker little. */
static void pause_after(int64_t start, int64_t deadline)
{
    int64_t now = clock_now();
    struct timespec length =
        clock_timespec(MIN(MIN((now - start) / 8 + MILLISECOND, SECOND / 10), deadline - now));
    nanosleep(&length, NULL);
}

static imux_status check_model(const char *name, bool is_ready, imux_error *error)
{
    return is_ready ? IMUX_OK : error_set(error, IMUX_UNAVAILABLE, "model '%s' is disabled", name);
}

/* For a user who may use the broker, but not ask for its reports. */
static imux_status look_as_client(const struct invocation *invocation, imux_error *error)
{
    const char *name = invocation->operands[0];
    imux_client *client;
    imux_model_info info = {.is_ready = true};
    TRY(rpc_connect(invocation, &client, error));
    imux_status status =
        name ? imux_inspect(client, name, rpc_timeout_ms(invocation), &info, error) : IMUX_OK;
    imux_close(client);
    return status == IMUX_OK ? check_model(name, info.is_ready, error) : status;
}

static imux_status look(const struct invocation *invocation, imux_error *error)
{
    const char *name = invocation->operands[0];
    json_auto_t *report = NULL;
    imux_status status = rpc_report(invocation, "counters", &report, error);
    if (status == IMUX_PERMISSION_DENIED)
        return look_as_client(invocation, error);
    TRY(status);
    if (!report_is_operational(report_get(report, "status")))
        return error_set(error, IMUX_UNAVAILABLE, "the broker's state is %s",
                         report_text(report, "status.state"));
    json_t *model = name ? report_find(report_get(report, "models"), name) : NULL;
    if (name && !model)
        return error_set(error, IMUX_NOT_FOUND, "the broker has no model '%s'", name);
    return name ? check_model(name, json_is_true(report_get(model, "ready")), error) : IMUX_OK;
}

static void view_nothing(json_t *answer)
{
    (void)answer;
}

static imux_status conclude(const struct invocation *invocation, int64_t start, view *print)
{
    json_auto_t *answer = json_pack("{sf}", "waited_seconds", (double)(clock_now() - start) / SECOND);
    output_show(invocation, answer, print);
    return IMUX_OK;
}

imux_status run_wait(const struct invocation *invocation, imux_error *error)
{
    int64_t start = clock_now(), deadline = clock_deadline(invocation_timeout_ms(invocation));
    for (imux_status status; (status = look(invocation, error)) != IMUX_OK; pause_after(start, deadline)) {
        if (status == IMUX_PERMISSION_DENIED || status == IMUX_INVALID_ARGUMENT)
            return status;
        if (clock_now() >= deadline) {
            error_add_context(error, "not ready after %g s", invocation->timeout);
            return IMUX_TIMEOUT;
        }
    }
    return conclude(invocation, start, view_nothing);
}

static void view_drained(json_t *answer)
{
    printf("The broker stopped after %.1f s\n", report_real(answer, "waited_seconds"));
}

static bool page_says(const char *socket, enum broker_state state)
{
    json_auto_t *page = NULL;
    return page_read(socket, &page, NULL) == IMUX_OK &&
           report_has_text(page, "state", broker_state_name(state));
}

/* A broker with nothing to finish may hang up before its answer has left. */
static imux_status start_draining(const struct invocation *invocation, imux_error *error)
{
    const char *socket = invocation->socket;
    json_auto_t *answer = NULL;
    imux_status status = rpc_command(invocation, json_pack("{ss}", "command", "drain"), &answer, error);
    if (status != IMUX_BROKER_LOST)
        return status;
    bool has_obeyed =
        page_says(socket, BROKER_DRAINING) || page_says(socket, BROKER_CLOSED) || !page_has_owner(socket);
    return has_obeyed ? IMUX_OK : status;
}

/* It stops answering before it has released its models, and a service manager may start another at once. */
static imux_status check_stopped(const struct invocation *invocation, bool *has_stopped, imux_error *error)
{
    json_auto_t *report = NULL;
    imux_status status = rpc_report(invocation, "status", &report, error);
    if (status == IMUX_OK)
        *has_stopped = report_is_operational(report) ||
                       report_has_text(report, "state", broker_state_name(BROKER_INITIALIZATION));
    else
        *has_stopped = !page_has_owner(invocation->socket);
    return status == IMUX_TIMEOUT && !page_says(invocation->socket, BROKER_CLOSED) ? status : IMUX_OK;
}

imux_status run_drain(const struct invocation *invocation, imux_error *error)
{
    int64_t start = clock_now(), deadline = clock_deadline(invocation_timeout_ms(invocation));
    TRY(start_draining(invocation, error));
    for (bool has_stopped = false; !has_stopped;) {
        if (clock_now() >= deadline)
            return rpc_explain_wait(invocation, "the broker is draining, but did not stop", error);
        pause_after(start, deadline);
        TRY(check_stopped(invocation, &has_stopped, error));
    }
    return conclude(invocation, start, view_drained);
}
