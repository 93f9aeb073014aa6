/* The command line. It is set once, before anything else starts. */
#pragma once

#include <stdint.h>

struct settings {
    const char *socket, *class_name; /* NULL for the defaults */
    const char *address;
    int64_t max_body, memory, max_connections;
    int64_t client_timeout, queue_timeout, drain_time; /* in nanoseconds */
};

extern struct settings settings;

/* Exits after --help, --version or a mistake. */
void settings_parse(int argc, char **argv);
