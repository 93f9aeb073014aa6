#include "client/descriptor.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "shared/util/error.h"

static bool add(const struct descriptor *descriptor, int file)
{
    return epoll_ctl(descriptor->epoll, EPOLL_CTL_ADD, file, &(struct epoll_event){.events = EPOLLIN}) == 0;
}

imux_status descriptor_open(struct descriptor *descriptor, int socket, imux_error *error)
{
    if ((descriptor->epoll = epoll_create1(EPOLL_CLOEXEC)) >= 0 &&
        (descriptor->event = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) >= 0 &&
        add(descriptor, descriptor->event) && descriptor_set_socket(descriptor, socket))
        return IMUX_OK;
    imux_status status = error_from_errno(error, "cannot create the descriptor");
    descriptor_close(descriptor);
    return status;
}

void descriptor_close(struct descriptor *descriptor)
{
    if (descriptor->epoll >= 0)
        close(descriptor->epoll);
    if (descriptor->event >= 0)
        close(descriptor->event);
    *descriptor = DESCRIPTOR_CLOSED;
}

bool descriptor_set_socket(struct descriptor *descriptor, int socket)
{
    if (socket == descriptor->socket)
        return true;
    if (descriptor->socket >= 0)
        epoll_ctl(descriptor->epoll, EPOLL_CTL_DEL, descriptor->socket, NULL);
    descriptor->socket = socket;
    return socket < 0 || add(descriptor, socket);
}

void descriptor_signal(struct descriptor *descriptor, bool is_signalled)
{
    eventfd_t ignored;
    if (is_signalled == descriptor->is_signalled)
        return;
    descriptor->is_signalled = is_signalled;
    if (is_signalled)
        eventfd_write(descriptor->event, 1);
    else
        eventfd_read(descriptor->event, &ignored);
}
