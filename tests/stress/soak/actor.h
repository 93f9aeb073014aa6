/* A client process of the soak. It sends bursts of requests, and checks each result and its place. */
#pragma once

#include "tests/stress/soak/board.h"

/* It exits with 0 once its seat says that it must leave. */
pid_t actor_start(size_t seat, uint64_t seed);
