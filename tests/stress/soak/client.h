/* A client process of the soak. It sends bursts of requests, and checks each result and its place. */
#pragma once

#include "tests/stress/soak/shared_state.h"

/* It exits with 0 once its slot says that it must leave. */
pid_t client_start(size_t slot, uint64_t seed);
