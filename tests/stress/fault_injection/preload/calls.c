/* The calls of libc and nng that can fail. */
#include <errno.h>
#include <fcntl.h>
#include <nng/nng.h>

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "tests/stress/fault_injection/preload/internal.h"

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's are reserved. */

static bool fails(const char *call, void *caller, int code)
{
    struct origin origin = origin_find(call, caller);
    bool is_due = plan_fails(&origin);
    if (is_due)
        errno = code;
    return is_due;
}

#define FAILS(code) fails(__func__, CALLER, code)

#define FALLIBLE(type, name, parameters, arguments, failure, code)                                           \
    type name parameters                                                                                     \
    {                                                                                                        \
        return FAILS(code) ? (failure) : REAL(name) arguments; /* NOLINT(bugprone-macro-parentheses) */      \
    }

FALLIBLE(int, socket, (int a, int b, int c), (a, b, c), -1, EMFILE)
FALLIBLE(int, socketpair, (int a, int b, int c, int d[2]), (a, b, c, d), -1, EMFILE)
FALLIBLE(int, accept4, (int a, __SOCKADDR_ARG b, socklen_t *c, int d), (a, b, c, d), -1, EMFILE)
FALLIBLE(int, memfd_create, (const char *a, unsigned b), (a, b), -1, EMFILE)
FALLIBLE(int, shm_open, (const char *a, int b, mode_t c), (a, b, c), -1, EMFILE)
FALLIBLE(int, epoll_create1, (int a), (a), -1, EMFILE)
FALLIBLE(int, eventfd, (unsigned a, int b), (a, b), -1, EMFILE)
FALLIBLE(int, signalfd, (int a, const sigset_t *b, int c), (a, b, c), -1, EMFILE)
FALLIBLE(int, timerfd_create, (int a, int b), (a, b), -1, EMFILE)
FALLIBLE(FILE *, fopen, (const char *a, const char *b), (a, b), NULL, EMFILE)
FALLIBLE(int, ftruncate, (int a, off_t b), (a, b), -1, ENOSPC)
FALLIBLE(int, fallocate, (int a, int b, off_t c, off_t d), (a, b, c, d), -1, ENOSPC)
FALLIBLE(ssize_t, pwrite, (int a, const void *b, size_t c, off_t d), (a, b, c, d), -1, ENOSPC)
FALLIBLE(int, setenv, (const char *a, const char *b, int c), (a, b, c), -1, ENOMEM)
FALLIBLE(pid_t, fork, (void), (), -1, EAGAIN)
FALLIBLE(int, pthread_create, (pthread_t * a, const pthread_attr_t *b, void *(*c)(void *), void *d),
         (a, b, c, d), EAGAIN, EAGAIN)

FALLIBLE(int, nng_aio_alloc, (nng_aio * *a, void (*b)(void *), void *c), (a, b, c), NNG_ENOMEM, ENOMEM)
FALLIBLE(int, nng_stream_listener_alloc, (nng_stream_listener * *a, const char *b), (a, b), NNG_ENOMEM,
         ENOMEM)
FALLIBLE(int, nng_stream_listener_listen, (nng_stream_listener * a), (a), NNG_ENOFILES, EMFILE)

int open(const char *path, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    mode_t mode = flags & (O_CREAT | O_TMPFILE) ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    return FAILS(EMFILE) ? -1 : REAL(open)(path, flags, mode);
}

int epoll_ctl(int epoll, int operation, int file, struct epoll_event *event)
{
    return operation == EPOLL_CTL_ADD && FAILS(ENOMEM) ? -1 : REAL(epoll_ctl)(epoll, operation, file, event);
}

/* A process that has no descriptor to spare gets the message without them. */
ssize_t recvmsg(int socket, struct msghdr *message, int flags)
{
    ssize_t size = REAL(recvmsg)(socket, message, flags);
    const struct cmsghdr *rights = size < 0 ? NULL : CMSG_FIRSTHDR(message);
    if (!rights || rights->cmsg_type != SCM_RIGHTS || !FAILS(EMFILE))
        return size;
    for (size_t i = 0; i < (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int); i++)
        close(((const int *)(const void *)CMSG_DATA(rights))[i]);
    message->msg_controllen = 0;
    message->msg_flags |= MSG_CTRUNC;
    return size;
}

void *dlopen(const char *name, int flags)
{
    struct origin origin = origin_find(__func__, CALLER);
    if (plan_fails(&origin))
        return REAL(dlopen)("/a library that there is no room for", flags);
    return origin.depth > 0 && strcmp(name, "libcuda.so.1") == 0 ? driver_open(name, flags)
                                                                 : REAL(dlopen)(name, flags);
}

#define HELD(failure, acquisition)                                                                           \
    struct origin origin = origin_find(__func__, CALLER);                                                    \
    if (plan_fails(&origin)) {                                                                               \
        errno = ENOMEM;                                                                                      \
        return failure;                                                                                      \
    }                                                                                                        \
    void *address = acquisition;                                                                             \
    if (address != (failure))                                                                                \
        leak_tracker_add(address, &origin);                                                                  \
    return address

void *malloc(size_t size)
{
    HELD(NULL, REAL(malloc)(size));
}

void *calloc(size_t count, size_t size)
{
    HELD(NULL, REAL(calloc)(count, size));
}

void *aligned_alloc(size_t alignment, size_t size)
{
    HELD(NULL, REAL(aligned_alloc)(alignment, size));
}

void *realloc(void *block, size_t size)
{
    HELD(NULL, (leak_tracker_remove(block), REAL(realloc)(block, size)));
}

void free(void *block)
{
    leak_tracker_remove(block);
    REAL(free)(block);
}

void *mmap(void *place, size_t size, int protection, int flags, int file, off_t offset)
{
    HELD(MAP_FAILED, (leak_tracker_remove(place), REAL(mmap)(place, size, protection, flags, file, offset)));
}

int munmap(void *pages, size_t size)
{
    leak_tracker_remove(pages);
    return REAL(munmap)(pages, size);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
