/* A tensor's elements as a JSON array. */
#pragma once

#include "tools/gateway/protocol/bytes.h"

static inline bool elements_is_space(char character)
{
    return character == ' ' || character == '\n' || character == '\r' || character == '\t';
}

/* Fails for a type that can only travel as binary data. */
imux_status elements_check_type(imux_dtype dtype, imux_error *error);

/* In both, `array` ends with a ']' that lies outside any string. */

/* Sets the tensor's `size`. It refuses a shape that the array is too short to fill. */
imux_status elements_measure(struct span array, imux_tensor *tensor, imux_error *error);

/* Fills a measured tensor's `data`. The array is flat, or nested in a way that agrees with the shape. */
imux_status elements_read(struct span array, const imux_tensor *tensor, imux_error *error);

/* Writes a flat array. */
imux_status elements_write(struct bytes *out, const imux_tensor *tensor, imux_error *error);
