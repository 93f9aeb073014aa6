/* The shells' scripts run `infermuxctl --complete WORD...`, and so know no command or option themselves. */
#pragma once

#include <stddef.h>

/*
 * Prints what the last of `words` may become, a line each, with a tab before any description. Returns the
 * exit status, which is 1 if the shell should offer files instead.
 */
int completion_answer(char **words, size_t count);
