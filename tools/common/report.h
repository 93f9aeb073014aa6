/* The broker's admin reports, and other JSON. */
#pragma once

#include <jansson.h>

#include "shared/abi/public_types.h"

#define report_for_each(item, array)                                                                         \
    for (json_t *item##_list = (array), *(item); item##_list; item##_list = NULL)                            \
        for (size_t item##_index = 0; ((item) = json_array_get(item##_list, item##_index)); item##_index++)

/* Pass `*report` to json_decref. */
imux_status report_fetch(const char *socket, const char *command, int timeout_ms, json_t **report,
                         imux_error *error);

/* Follows keys such as "requests.failed". NULL if one is missing; the empty path gives `object`. */
json_t *report_get(json_t *object, const char *path);

/* The string at `path`, or NULL. */
const char *report_text(json_t *object, const char *path);

/* The number at `path`, or 0. */
int64_t report_integer(json_t *object, const char *path);
double report_real(json_t *object, const char *path);

bool report_has_text(json_t *object, const char *path, const char *expected);

/* The object in `array` that has this name, or NULL. */
json_t *report_find(json_t *array, const char *name);

/* Takes a status report. */
bool report_is_operational(json_t *status);

/* Fetches one model's entry in the models report. Pass `*model` to json_decref. */
imux_status report_fetch_model(const char *socket, const char *name, int timeout_ms, json_t **model,
                               imux_error *error);

void report_print_json(const json_t *report);
