/*
 * A request's JSON without its tensors' elements. jansson would take 50 bytes for each of those, and has no
 * 64-bit unsigned integers, so it parses only the rest, in which each `data` array is replaced by its index.
 */
#pragma once

#include <jansson.h>

#include "shared/util/util.h"
#include "tools/gateway/protocol/bytes.h"

enum { OUTLINE_MAX_DEPTH = 32 };
#define OUTLINE_MAX_SIZE (512 * KIB)

struct outline {
    json_t *root;
    struct span arrays[IMUX_MAX_INPUTS]; /* in the JSON, each from its '[' to the matching ']' */
    size_t array_count;
};

/* On success, pass `outline->root` to json_decref. IMUX_OUT_OF_MEMORY means too large. */
imux_status outline_parse(struct span json, struct outline *outline, imux_error *error);
