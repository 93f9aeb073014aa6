/* The built-in back end: ONNX Runtime, behind the same table as any plugin. */
#pragma once

#include "shared/abi/infermux_backend.h"

extern const imux_backend onnx_backend;
