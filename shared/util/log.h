/* The program's log, on standard error. */
#pragma once

/* Writes one line, after the program's name. Control characters in it are escaped. */
__attribute__((format(printf, 1, 2))) void log_line(const char *format, ...);

/*
 * For a daemon, which must not stop with a paused terminal or a full pipe. From now on a line that cannot be
 * written soon is dropped, and the next one that can says how many were.
 */
void log_never_block(void);
