/* One message on a SOCK_SEQPACKET socket, with the descriptors that go along. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

enum { PACKET_FILES = 2 };

/* Those in use come first, and the others are -1. */
struct packet_files {
    int files[PACKET_FILES];
    bool were_dropped; /* more were sent than could be received */
};

#define NO_FILES ((struct packet_files){{-1, -1}, false})

/* Never blocks or raises SIGPIPE. False, with errno set, if nothing was sent. */
bool packet_send(int socket, const void *bytes, size_t size, struct packet_files files);

/* Like recv, but the size may exceed `capacity`. The files are the caller's. */
ssize_t packet_receive(int socket, void *bytes, size_t capacity, struct packet_files *files);

void packet_close_files(struct packet_files *files);
