/* JSON strings. Those with nothing to escape are copied; jansson gets the rest. */
#pragma once

#include <jansson.h>

#include "tools/gateway/protocol/bytes.h"

/* Takes a string's opening quote, and returns what follows its closing one, or NULL if `end` comes first. */
const char *quoting_skip(const char *quote, const char *end);

/* Decodes a whole string, quotes included, into `to`, unless that is NULL. False if it is malformed. */
bool quoting_read(struct span quoted, char *to, size_t *length);

/* False if the text is not UTF-8. */
bool quoting_write(struct bytes *out, struct span text);

/* Writes any JSON value, and drops the reference to it. False if it is NULL. */
bool quoting_write_document(struct bytes *out, json_t *document);
