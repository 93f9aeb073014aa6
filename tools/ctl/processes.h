/* What /proc says of the processes that the broker names. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

/* False in another PID namespace, where the broker's numbers mean other processes, or none. */
bool process_is_broker(int64_t pid);

/* An escaped string, or JSON's null. */
json_t *process_name(int64_t pid);

/* By a signal, or by a debugger. */
bool process_is_stopped(int64_t pid);
