#include "tools/ctl/rpc.h"

#include <pthread.h>
#include <stdlib.h>

#include "shared/util/clock.h"
#include "shared/util/util.h"
#include "tools/common/arguments.h"
#include "tools/common/report.h"
#include "tools/ctl/commands.h"
#include "tools/ctl/page.h"

int rpc_timeout_ms(const struct invocation *invocation)
{
    bool is_slow = invocation->command->timeout > ANSWER_TIMEOUT;
    return MIN(invocation_timeout_ms(invocation), is_slow ? ANSWER_TIMEOUT * 1000 : INT_MAX);
}

/* The status page is out of reach from another container. */
static imux_status explain(const char *socket, const char *what, double seconds, imux_error *error)
{
    json_auto_t *page = NULL;
    if (page_read(socket, &page, NULL) != IMUX_OK)
        return error_set(error, IMUX_TIMEOUT, "%s within %g s", what, seconds);
    return error_set(error, IMUX_TIMEOUT, "%s within %g s. The status page says: %s", what, seconds,
                     page_summarize(page).text);
}

imux_status rpc_explain(const struct invocation *invocation, imux_status status, imux_error *error)
{
    if (status != IMUX_TIMEOUT && status != IMUX_INTERRUPTED)
        return status;
    return explain(invocation->socket, "the broker did not answer", rpc_timeout_ms(invocation) / 1000.0,
                   error);
}

imux_status rpc_explain_wait(const struct invocation *invocation, const char *what, imux_error *error)
{
    return explain(invocation->socket, what, invocation->timeout, error);
}

imux_status rpc_report(const struct invocation *invocation, const char *report, json_t **answer,
                       imux_error *error)
{
    return rpc_explain(invocation,
                       report_fetch(invocation->socket, report, rpc_timeout_ms(invocation), answer, error),
                       error);
}

static imux_status send_command(const char *socket, json_t *command, int timeout_ms, json_t **answer,
                                imux_error *error)
{
    char *text = json_dumps(command, JSON_COMPACT);
    json_decref(command);
    if (!text)
        return error_set(error, IMUX_OUT_OF_MEMORY, "no memory for the command");
    imux_status status = report_fetch(socket, text, timeout_ms, answer, error);
    free(text);
    return status;
}

imux_status rpc_command(const struct invocation *invocation, json_t *command, json_t **answer,
                        imux_error *error)
{
    return rpc_explain(invocation,
                       send_command(invocation->socket, command, rpc_timeout_ms(invocation), answer, error),
                       error);
}

/* A slow command, which a thread waits for. */
struct pending_call {
    const struct invocation *invocation;
    json_t *command, *answer;
    imux_error error;
};

static void *run_pending_call(void *argument)
{
    struct pending_call *pending_call = argument;
    pending_call->error.status = send_command(pending_call->invocation->socket, pending_call->command,
                                              invocation_timeout_ms(pending_call->invocation),
                                              &pending_call->answer, &pending_call->error);
    return NULL;
}

static bool ends_within_a_second(pthread_t thread)
{
    struct timespec limit;
    clock_gettime(CLOCK_REALTIME, &limit);
    limit.tv_sec++;
    return pthread_timedjoin_np(thread, NULL, &limit) == 0;
}

static imux_status await_answer(const struct invocation *invocation, pthread_t thread, imux_error *error)
{
    while (!ends_within_a_second(thread)) {
        json_auto_t *status = NULL;
        if (rpc_report(invocation, "status", &status, error) == IMUX_TIMEOUT) {
            pthread_detach(thread);
            return IMUX_TIMEOUT;
        }
    }
    return IMUX_OK;
}

imux_status rpc_slow_command(const struct invocation *invocation, json_t *command, json_t **answer,
                             imux_error *error)
{
    static struct pending_call pending_call; /* the thread may outlive this call */
    pending_call = (struct pending_call){.invocation = invocation, .command = command};
    pthread_t thread;
    if (pthread_create(&thread, NULL, run_pending_call, &pending_call) != 0)
        return error_set(error, IMUX_SYSTEM_ERROR, "cannot start a thread");
    TRY(await_answer(invocation, thread, error));
    *answer = pending_call.answer;
    if (pending_call.error.status == IMUX_TIMEOUT)
        return rpc_explain_wait(invocation, "the change, which may still take effect, was not done", error);
    return pending_call.error.status == IMUX_OK ? IMUX_OK : error_copy(error, &pending_call.error);
}

static bool has_passed(void *deadline)
{
    return clock_now() >= *(int64_t *)deadline;
}

imux_status rpc_connect(const struct invocation *invocation, imux_client **client, imux_error *error)
{
    static int64_t deadline;
    imux_options options = {.socket = invocation->socket,
                            .class_name = invocation->class_name,
                            .interrupted = has_passed,
                            .user = &deadline};
    deadline = clock_deadline(rpc_timeout_ms(invocation));
    imux_status status = imux_connect(&options, 0, client, error);
    deadline = NEVER;
    return rpc_explain(invocation, status, error);
}

json_int_t rpc_client_id(const char *operand)
{
    int64_t id;
    imux_error error;
    if (parse_number(operand, 1, INT64_MAX, &id, &error) != IMUX_OK) {
        error_add_context(&error, "ID");
        arguments_refuse(error.message);
    }
    return id;
}
