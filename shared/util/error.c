#include "shared/util/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "shared/util/text.h"

/* Longer than a message, so that text_escape does the cutting, between characters. */
enum { DRAFT_SIZE = 2 * IMUX_MAX_MESSAGE };

static const char *const names[] = {
    [IMUX_OK] = "ok",
    [IMUX_INVALID_ARGUMENT] = "invalid_argument",
    [IMUX_NOT_FOUND] = "not_found",
    [IMUX_ALREADY_EXISTS] = "already_exists",
    [IMUX_INVALID_STATE] = "invalid_state",
    [IMUX_OUT_OF_MEMORY] = "out_of_memory",
    [IMUX_WOULD_BLOCK] = "would_block",
    [IMUX_TIMEOUT] = "timeout",
    [IMUX_UNAVAILABLE] = "unavailable",
    [IMUX_BROKER_LOST] = "broker_lost",
    [IMUX_PERMISSION_DENIED] = "permission_denied",
    [IMUX_UNSUPPORTED] = "unsupported",
    [IMUX_EXECUTION_FAILED] = "execution_failed",
    [IMUX_CUDA_ERROR] = "cuda_error",
    [IMUX_PROTOCOL_ERROR] = "protocol_error",
    [IMUX_SYSTEM_ERROR] = "system_error",
    [IMUX_INTERRUPTED] = "interrupted",
    [IMUX_CANCELLED] = "cancelled",
    [IMUX_DEADLINE_EXCEEDED] = "deadline_exceeded",
    [IMUX_REPLACED] = "replaced",
    [IMUX_STATE_LOST] = "state_lost",
    [IMUX_QUARANTINED] = "quarantined",
    [IMUX_EVICTED] = "evicted",
};

bool status_is_known(imux_status status)
{
    return (size_t)status < sizeof names / sizeof *names;
}

const char *status_name(imux_status status)
{
    return status_is_known(status) ? names[status] : "unknown";
}

static void compose(char *out, size_t capacity, const char *format, va_list arguments, const char *cause)
{
    char draft[DRAFT_SIZE];
    vsnprintf(draft, sizeof draft, format, arguments);
    if (cause)
        text_append(draft, sizeof draft, ": %s", cause);
    text_escape(out, capacity, draft);
}

void error_write(imux_error *error, imux_status status, const char *format, ...)
{
    if (!error)
        return;
    va_list arguments;
    va_start(arguments, format);
    compose(error->message, sizeof error->message, format, arguments, NULL);
    va_end(arguments);
    error->status = status;
    error->fatal = false;
}

static imux_status status_of_errno(int number)
{
    switch (number) {
    case ENOENT:
        return IMUX_NOT_FOUND;
    case ENOMEM:
        return IMUX_OUT_OF_MEMORY;
    case EACCES:
    case EPERM:
        return IMUX_PERMISSION_DENIED;
    default:
        return IMUX_SYSTEM_ERROR;
    }
}

imux_status error_write_errno(imux_error *error, const char *format, ...)
{
    int number = errno;
    imux_status status = status_of_errno(number);
    if (!error)
        return status;
    char cause[128];
    va_list arguments;
    va_start(arguments, format);
    compose(error->message, sizeof error->message, format, arguments,
            strerror_r(number, cause, sizeof cause));
    va_end(arguments);
    error->status = status;
    error->fatal = false;
    return status;
}

void error_add_context(imux_error *error, const char *format, ...)
{
    if (!error)
        return;
    va_list arguments;
    va_start(arguments, format);
    compose(error->message, sizeof error->message, format, arguments, error->message);
    va_end(arguments);
}

imux_status error_copy(imux_error *to, const imux_error *from)
{
    if (to)
        *to = *from;
    return from->status;
}

imux_status error_pass_down(imux_error *error, const imux_error *source)
{
    static const char prefix[] = "an earlier request in its chain failed: ";
    const char *cause = strstr(source->message, prefix);
    return error_set(error, source->status, "%s%s", prefix, cause ? cause + strlen(prefix) : source->message);
}

imux_status error_adopt(imux_error *error, imux_status status)
{
    if (status == IMUX_OK)
        return IMUX_OK;
    bool fatal = error->fatal;
    if (!status_is_known(status))
        status = IMUX_EXECUTION_FAILED;
    error->message[IMUX_MAX_MESSAGE] = '\0';
    error_write(error, status, "%s", error->message[0] ? error->message : status_name(status));
    error->fatal = fatal;
    return status;
}
