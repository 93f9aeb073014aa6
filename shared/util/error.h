/* Filling in an imux_error. Every function accepts a NULL error, and leaves the message printable. */
#pragma once

#include "shared/abi/public_types.h"

#define PRINTF_LIKE(position) __attribute__((format(printf, position, (position) + 1)))

/* Returns from the calling function unless `call` succeeds. */
#define TRY(call)                                                                                            \
    do {                                                                                                     \
        imux_status tried_ = (call);                                                                         \
        if (tried_ != IMUX_OK)                                                                               \
            return tried_;                                                                                   \
    } while (0)

__attribute__((cold))
PRINTF_LIKE(3) void error_write(imux_error *error, imux_status status, const char *format, ...);

/* Evaluates to `status`, in a way that compilers and analysers can follow. */
#define error_set(error, status, ...) (error_write(error, status, __VA_ARGS__), (status))

__attribute__((cold)) PRINTF_LIKE(2) imux_status
    error_write_errno(imux_error *error, const char *format, ...);

static inline imux_status error_known_failure(imux_status status)
{
    return status == IMUX_OK ? IMUX_SYSTEM_ERROR : status;
}

/* Translates errno, and appends its description to the message. */
#define error_from_errno(error, ...) error_known_failure(error_write_errno(error, __VA_ARGS__))

/* Puts "context: " before the message. */
__attribute__((cold)) PRINTF_LIKE(2) void error_add_context(imux_error *error, const char *format, ...);

/* Evaluates to `call`'s status, and adds the context to a failure. */
#define error_within(call, error, ...)                                                                       \
    __extension__({                                                                                          \
        imux_status within_ = (call);                                                                        \
        if (within_ != IMUX_OK)                                                                              \
            error_add_context(error, __VA_ARGS__);                                                           \
        within_;                                                                                             \
    })

/* Returns `from`'s status. */
imux_status error_copy(imux_error *to, const imux_error *from);

/* The failure of a request whose input was to come from one that failed. It keeps the chain's first cause. */
imux_status error_pass_down(imux_error *error, const imux_error *source);

/* Prepares an error for a plugin or a user's callback, which may fill in all, part or none of it. */
static inline void error_clear(imux_error *error)
{
    error->status = IMUX_OK;
    error->fatal = false;
    error->message[0] = '\0';
}

/* Makes a well-formed error of what such foreign code returned and wrote. */
imux_status error_adopt(imux_error *error, imux_status status);

bool status_is_known(imux_status status);
const char *status_name(imux_status status);
