/* The back end for PyTorch's AOTInductor packages, as infermux.export writes them. */
#pragma once

#include "shared/abi/infermux_backend.h"

extern const imux_backend aoti_backend;
