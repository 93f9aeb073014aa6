/* Element types as the Open Inference Protocol names them. */
#pragma once

#include "shared/abi/public_types.h"

/* NULL if the protocol has no such type. */
const char *datatype_name(imux_dtype dtype);

/* The protocol's name or, for a type that it lacks, infermux's own, such as "complex64". */
const char *datatype_label(imux_dtype dtype);

/* The type with this label, or 0. */
imux_dtype datatype_find(const char *label);

bool datatype_is_float(imux_dtype dtype);
bool datatype_is_signed(imux_dtype dtype);
