/* Reading command lines, on top of getopt_long. */
#pragma once

#include "shared/util/parse.h"

enum { EXIT_USAGE = 2 };

struct option;

typedef imux_status option_handler(void *context, int option, char *value, imux_error *error);

/*
 * Hands each option to `handle`, and leaves `optind` at the first operand. It answers --help ('h') and
 * --version ('V'), which `options` must list, and exits after them or after a mistake. With no `help`,
 * --help goes to `handle` too.
 */
void arguments_parse(int argc, char **argv, const struct option *options, const char *help,
                     option_handler *handle, void *context);

/* Prints the mistake, points to --help and exits. */
_Noreturn void arguments_refuse(const char *message);

/* What main returns: it prints any error, and fails if standard output could not be written. */
int exit_code(imux_status status, const imux_error *error);
