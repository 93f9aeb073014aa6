/* An inference request's body. Binary data goes straight into the arena, and anything else into `body`. */
#pragma once

#include "tools/gateway/inference.h"

imux_status upload_begin(struct exchange *exchange, imux_error *error);
imux_status upload_take(struct exchange *exchange, struct span piece, imux_error *error);
imux_status upload_finish(struct inference *inference, imux_error *error);

/* While requests wait for the arena, slow uploads leave it for `body`, where only what they sent counts. */
void uploads_tick(void);
