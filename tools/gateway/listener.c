#include "tools/gateway/listener.h"

#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "shared/util/log.h"
#include "shared/util/parse.h"

static imux_status resolve(const char *address, struct addrinfo **found, imux_error *error)
{
    const char *colon = strrchr(address, ':'), *port = colon ? colon + 1 : address;
    char host[NI_MAXHOST] = "127.0.0.1";
    int64_t number;
    if (colon) {
        bool has_brackets = address[0] == '[' && colon[-1] == ']';
        snprintf(host, sizeof host, "%.*s", (int)(colon - address) - 2 * has_brackets,
                 address + has_brackets);
    }
    if (!host[0] || parse_number(port, 0, UINT16_MAX, &number, NULL) != IMUX_OK)
        return error_set(error, IMUX_INVALID_ARGUMENT,
                         "expected [HOST:]PORT, such as 0.0.0.0:8000 or [::1]:8000");
    int outcome = getaddrinfo(host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, found);
    return outcome ? error_set(error, IMUX_NOT_FOUND, "%s", gai_strerror(outcome)) : IMUX_OK;
}

static imux_status listen_at(const struct addrinfo *place, int *listener, imux_error *error)
{
    *listener = socket(place->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (*listener < 0)
        return error_from_errno(error, "socket");
    if (setsockopt(*listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
        bind(*listener, place->ai_addr, place->ai_addrlen) == 0 && listen(*listener, SOMAXCONN) == 0)
        return IMUX_OK;
    imux_status status = error_from_errno(error, "bind");
    close(*listener);
    return status;
}

imux_status listener_open(const char *address, int *listener, imux_error *error)
{
    struct addrinfo *found;
    imux_status status = resolve(address, &found, error);
    if (status == IMUX_OK) {
        status = listen_at(found, listener, error);
        freeaddrinfo(found);
    }
    return error_within(status, error, "cannot listen on '%s'", address);
}

void listener_announce(int listener)
{
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof address;
    char host[NI_MAXHOST] = "", port[NI_MAXSERV] = "";
    getsockname(listener, (struct sockaddr *)&address, &size);
    getnameinfo((struct sockaddr *)&address, size, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    log_line(address.ss_family == AF_INET6 ? "listening on http://[%s]:%s" : "listening on http://%s:%s",
             host, port);
}
