/* Single elements as doubles, for pad values and the batching probe. */
#pragma once

#include "shared/abi/public_types.h"

/* Booleans, integers of 8 to 64 bits, and floats of 16 to 64 bits. The functions below take no other type. */
bool element_is_plain(imux_dtype dtype);

bool element_is_float(imux_dtype dtype);

size_t element_count(const imux_tensor *tensor);

double element_get(imux_dtype dtype, const void *data, size_t index);

/* A float is rounded. False, with something else stored, if the type cannot hold the value. */
bool element_set(imux_dtype dtype, void *data, size_t index, double value);
