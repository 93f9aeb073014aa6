/* The floating-point types of 8 bits or fewer. */
#pragma once

#include "shared/abi/public_types.h"

bool small_float_is_type(imux_dtype dtype);

/* Exact. `dtype` is one of them. */
float small_float_widen(imux_dtype dtype, uint8_t bits);
