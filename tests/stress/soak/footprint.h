/* What a process holds, and whether that has grown. */
#pragma once

#include "tests/fixtures/support/system.h"

struct footprint {
    int64_t kibibytes; /* resident, files aside */
    int descriptors, mappings;
};

struct footprint footprint_of(pid_t process);

/* Fails unless it holds no more than before, give or take the slack of its heap. Returns what it holds. */
struct footprint footprint_assert_flat(const char *who, pid_t process, struct footprint before,
                                       struct footprint slack);

void footprint_print(const char *who, struct footprint before, struct footprint after);
