/* One JSON value in memory that outlives a broker. A crash in mid-write leaves the one before. */
#pragma once

#include <jansson.h>

#include "shared/abi/public_types.h"

struct journal;

/* Shared with the processes that are forked later. */
imux_status journal_create(struct journal **journal, imux_error *error);
void journal_destroy(struct journal *journal);

imux_status journal_write(struct journal *journal, const json_t *value, imux_error *error);

/* Gives a new reference, or NULL if nothing has been written. */
imux_status journal_read(const struct journal *journal, json_t **value, imux_error *error);
