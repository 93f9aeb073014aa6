#pragma once

#include <dlfcn.h>
#include <stddef.h>

#include "tests/stress/fault_injection/fault_injection.h"

/* The function that this library hides. */
#define REAL(name)                                                                                           \
    ({                                                                                                       \
        static __typeof__(name) *_Atomic real_;                                                              \
        if (!real_)                                                                                          \
            real_ = (__typeof__(name) *)dlsym(RTLD_NEXT, #name);                                             \
        (__typeof__(name) *)real_;                                                                           \
    })

#define CALLER __builtin_return_address(0)

enum { ORIGIN_DEPTH = 12 };

/* Who asks for something. With a depth of 0 it is none of our business. */
struct origin {
    const char *call;
    int depth;
    bool must_succeed, breaks_gpu;
    void *frames[ORIGIN_DEPTH];
};

struct origin origin_find(const char *call, void *caller);

/* Of the innermost frame, and of so many in our own code. It is the same in every process. */
uint64_t origin_hash(const struct origin *origin, int own_frames);

/* As "malloc in infermuxd+0x1234 ...", for addr2line. */
void origin_describe(const struct origin *origin, char text[FAULT_INJECTION_TEXT]);

bool plan_fails(const struct origin *origin);

void leak_tracker_add(void *address, const struct origin *origin);
void leak_tracker_remove(const void *address);

/* Loads the real driver, and returns a handle through which its functions can fail. */
void *driver_open(const char *name, int flags);
