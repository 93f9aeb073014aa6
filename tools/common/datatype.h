/* Element types as the Open Inference Protocol names them. */
#pragma once

#include "shared/public_types.h"

/* NULL if the protocol has no such type. */
const char *datatype_name(imux_dtype dtype);
