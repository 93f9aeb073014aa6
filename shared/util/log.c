#include "shared/util/log.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "shared/util/text.h"

/* Less than the page that a writable pipe has room for. */
enum { LINE_SIZE = 1000 };

/* A reader that is only slow gets this long. One that has already cost a line gets no time. */
enum { READER_WAIT_MS = 20 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool may_drop;
static size_t dropped;
static int terminal = -1;

/* A terminal polls as writable with less than a line of room. Others share the flags of our own descriptor.
 */
void log_never_block(void)
{
    may_drop = true;
    if (isatty(STDERR_FILENO))
        terminal = open("/proc/self/fd/2", O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
}

static bool write_line(const char *text)
{
    int file = terminal >= 0 ? terminal : fileno(stderr);
    if (may_drop &&
        poll(&(struct pollfd){.fd = file, .events = POLLOUT}, 1, dropped ? 0 : READER_WAIT_MS) == 0)
        return false;
    return write(file, text, strlen(text)) == (ssize_t)strlen(text);
}

void log_line(const char *format, ...)
{
    const char *program = program_invocation_short_name;
    char draft[LINE_SIZE + 8], line[LINE_SIZE], text[2 * LINE_SIZE] = "";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(draft, sizeof draft, format, arguments);
    va_end(arguments);
    text_escape(line, sizeof line, draft);
    pthread_mutex_lock(&lock);
    if (dropped)
        text_append(text, sizeof text, "%s: %zu lines were dropped, because nothing read this log\n", program,
                    dropped);
    text_append(text, sizeof text, "%s: %s\n", program, line);
    dropped = write_line(text) ? 0 : dropped + 1;
    pthread_mutex_unlock(&lock);
}
