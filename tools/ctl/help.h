#pragma once

#include "tools/ctl/commands.h"

/* With no `command`, an overview of all. */
void help_print(const struct command *command);

/* Exits after a mistake if there is no such command. */
const struct command *help_require_command(const char *name);
