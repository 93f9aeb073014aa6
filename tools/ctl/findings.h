/* What infermuxctl doctor finds: an array of {check, level, finding, remedy}. */
#pragma once

#include "tools/ctl/invocation.h"

struct examination {
    const struct invocation *invocation;
    json_t *findings;
    json_t *report; /* the broker's counters, once it has answered */
};

PRINTF_LIKE(3) void find_ok(struct examination *examination, const char *check, const char *format, ...);

/* Something that may be meant, or that limits the broker. */
PRINTF_LIKE(4)
void find_warning(struct examination *examination, const char *check, const char *remedy, const char *format,
                  ...);

/* Something that does not work. */
PRINTF_LIKE(4)
void find_problem(struct examination *examination, const char *check, const char *remedy, const char *format,
                  ...);

typedef void examiner(struct examination *examination);

examiner examine_socket, examine_broker, examine_shared_memory, examine_limits;

/* These load foreign code, which may hang or crash, so each needs a process of its own. */
examiner examine_gpu, examine_runtime;
