/* What one run of infermuxctl has been asked to do. */
#pragma once

#include <jansson.h>

#include "shared/util/error.h"

/* Strings point into the command line. */
struct invocation {
    const struct command *command;
    char **operands; /* ends with NULL */
    size_t operand_count;
    const char *socket; /* NULL for the default */
    double timeout;     /* seconds */
    bool json, wants_help;
    json_t *settings; /* a model's keys; owned */
    int64_t pid;
    const char *outputs[IMUX_MAX_TENSORS];
    size_t output_count;
    const char *save_folder, *class_name;
    double interval;
    int64_t count, order;
    const char *onnxruntime;
};

/* Exits after help, the version or a mistake. */
void invocation_parse(struct invocation *invocation, int argc, char **argv);

static inline int invocation_timeout_ms(const struct invocation *invocation)
{
    return (int)(invocation->timeout * 1000);
}
