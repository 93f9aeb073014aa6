#include "shared/util/log.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

#include "shared/util/text.h"

/* Less than the page that a writable pipe has room for. */
enum { LINE_SIZE = 1000 };

/* A reader that is only slow gets this long. One that has already cost a line gets no time. */
enum { READER_WAIT_MS = 20 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool may_drop;
static size_t dropped;

void log_never_block(void)
{
    may_drop = true;
}

static bool is_writable(void)
{
    return poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, dropped ? 0 : READER_WAIT_MS) !=
           0;
}

void log_line(const char *format, ...)
{
    const char *program = program_invocation_short_name;
    char draft[LINE_SIZE + 8], line[LINE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(draft, sizeof draft, format, arguments);
    va_end(arguments);
    text_escape(line, sizeof line, draft);
    pthread_mutex_lock(&lock);
    if (may_drop && !is_writable()) {
        dropped++;
    } else if (dropped) {
        fprintf(stderr, "%s: %zu lines were dropped, because nothing read this log\n%s: %s\n", program,
                dropped, program, line);
        dropped = 0;
    } else {
        fprintf(stderr, "%s: %s\n", program, line);
    }
    pthread_mutex_unlock(&lock);
}
