/* The interpreter behind python_caller. It imports once, and forks for each measuring process. */
#pragma once

#include <sys/types.h>

#include "tools/bench/options.h"

/* Call it before any measuring process starts, and python_stop whatever it returns. */
imux_status python_start(const struct options *options, bool needs_onnxruntime, imux_error *error);

/* It shares most of its memory with its forks. */
pid_t python_interpreter(void);

void python_stop(void);
