/* Checks only what the library needs to encode a request; the broker checks it against the model. */
#pragma once

#include "client/infermux.h"

imux_status request_check(const imux_request *request, imux_error *error);

/* `noun` is for the message: "the model". */
imux_status request_check_name(const char *name, const char *noun, imux_error *error);

/* Likewise: "inputs". */
imux_status request_check_list(const void *list, size_t count, size_t limit, const char *noun,
                               imux_error *error);
