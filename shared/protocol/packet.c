#include "shared/protocol/packet.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

union rights {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(PACKET_FILES * sizeof(int))];
};

bool packet_send(int socket, const void *bytes, size_t size, struct packet_files files)
{
    size_t files_size = 0;
    for (size_t i = 0; i < PACKET_FILES && files.files[i] >= 0; i++)
        files_size += sizeof(int);
    union rights rights = {.bytes = {0}};
    rights.header =
        (struct cmsghdr){.cmsg_len = CMSG_LEN(files_size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(rights.bytes + CMSG_LEN(0), files.files, files_size);
    struct msghdr message = {.msg_iov = &(struct iovec){(void *)bytes, size},
                             .msg_iovlen = 1,
                             .msg_control = files_size ? &rights : NULL,
                             .msg_controllen = files_size ? CMSG_SPACE(files_size) : 0};
    return sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
}

ssize_t packet_receive(int socket, void *bytes, size_t capacity, struct packet_files *files)
{
    union rights rights;
    struct msghdr message = {.msg_iov = &(struct iovec){bytes, capacity},
                             .msg_iovlen = 1,
                             .msg_control = &rights,
                             .msg_controllen = sizeof rights};
    *files = NO_FILES;
    ssize_t size = recvmsg(socket, &message, MSG_CMSG_CLOEXEC | MSG_TRUNC);
    /* A peer that closes with packets unread resets the socket; what it sent before still follows. */
    if (size < 0 && errno == ECONNRESET)
        size = recvmsg(socket, &message, MSG_CMSG_CLOEXEC | MSG_TRUNC);
    if (size < 0)
        return size;
    if (message.msg_controllen > 0 && rights.header.cmsg_type == SCM_RIGHTS)
        memcpy(files->files, rights.bytes + CMSG_LEN(0), rights.header.cmsg_len - CMSG_LEN(0));
    files->were_dropped = message.msg_flags & MSG_CTRUNC;
    return size;
}

void packet_close_files(struct packet_files *files)
{
    for (size_t i = 0; i < PACKET_FILES; i++)
        if (files->files[i] >= 0)
            close(files->files[i]);
    *files = NO_FILES;
}
