#include "tools/bench/http.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "shared/util/error.h"
#include "shared/util/util.h"

#define JSON_SIZE_HEADER "Inference-Header-Content-Length:"

enum { HEAD_LIMIT = 16 * KIB };

static imux_status resolve(const char *address, struct addrinfo **found, imux_error *error)
{
    const char *colon = strrchr(address, ':');
    if (!colon)
        return error_set(error, IMUX_INVALID_ARGUMENT, "expected HOST:PORT, got '%s'", address);
    const char *host = strndupa(address, (size_t)(colon - address));
    int cause = getaddrinfo(host, colon + 1, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, found);
    return cause ? error_set(error, IMUX_NOT_FOUND, "cannot find '%s': %s", address, gai_strerror(cause))
                 : IMUX_OK;
}

imux_status http_connect(struct http_connection *connection, const char *address, imux_error *error)
{
    struct addrinfo *found;
    TRY(resolve(address, &found, error));
    int opened = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool connected = opened >= 0 && connect(opened, found->ai_addr, found->ai_addrlen) == 0 &&
                     setsockopt(opened, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) == 0;
    imux_status status = connected ? IMUX_OK : error_from_errno(error, "cannot connect to '%s'", address);
    freeaddrinfo(found);
    *connection = (struct http_connection){.socket = opened};
    return status;
}

imux_status http_prepare(struct http_request *request, const char *address, const char *path,
                         const json_t *json, size_t tensors_size, imux_error *error)
{
    char head[HEAD_LIMIT], split[sizeof JSON_SIZE_HEADER + 32] = "";
    size_t json_size = json_dumpb(json, NULL, 0, JSON_COMPACT);
    if (tensors_size)
        snprintf(split, sizeof split, JSON_SIZE_HEADER " %zu\r\n", json_size);
    snprintf(head, sizeof head, "POST %s HTTP/1.1\r\nHost: %s\r\n%sContent-Length: %zu\r\n\r\n", path,
             address, split, json_size + tensors_size);
    request->size = strlen(head) + json_size + tensors_size;
    request->bytes = malloc(request->size);
    if (!request->bytes)
        return error_from_errno(error, "cannot allocate a request of %zu bytes", request->size);
    char *body = mempcpy(request->bytes, head, strlen(head));
    request->tensors = body + json_dumpb(json, body, json_size, JSON_COMPACT);
    return IMUX_OK;
}

static imux_status send_request(int socket, const struct http_request *request, imux_error *error)
{
    for (size_t done = 0; done < request->size;) {
        ssize_t sent = send(socket, request->bytes + done, request->size - done, MSG_NOSIGNAL);
        if (sent < 0)
            return error_from_errno(error, "cannot send a request");
        done += (size_t)sent;
    }
    return IMUX_OK;
}

/* Receives some bytes, so that there are at most `limit`, and ends them with a NUL. */
static imux_status receive(struct http_connection *connection, size_t *size, size_t limit, int flags,
                           imux_error *error)
{
    if (connection->capacity <= limit) {
        char *grown = realloc(connection->buffer, limit + 1);
        if (!grown)
            return error_from_errno(error, "cannot allocate a reply of %zu bytes", limit);
        connection->buffer = grown;
        connection->capacity = limit + 1;
    }
    ssize_t received = recv(connection->socket, connection->buffer + *size, limit - *size, flags);
    if (received <= 0)
        return error_set(error, IMUX_PROTOCOL_ERROR, "the server gave no whole HTTP reply");
    *size += (size_t)received;
    connection->buffer[*size] = '\0';
    return IMUX_OK;
}

static bool find_size(const char *head, const char *header, size_t *size)
{
    const char *found = strcasestr(head, header);
    if (found)
        *size = MIN(strtoull(found + strlen(header), NULL, 10), SIZE_MAX / 4);
    return found;
}

static imux_status receive_reply(struct http_connection *connection, imux_error *error)
{
    size_t size = 0, body_size;
    char *gap = NULL;
    while (!gap) {
        TRY(receive(connection, &size, HEAD_LIMIT, 0, error));
        gap = strstr(connection->buffer, "\r\n\r\n");
    }
    *gap = '\0';
    size_t head_size = (size_t)(gap + strlen("\r\n\r\n") - connection->buffer);
    if (!find_size(connection->buffer, "\nContent-Length:", &body_size))
        return error_set(error, IMUX_PROTOCOL_ERROR, "the server's reply has no Content-Length");
    while (size < head_size + body_size)
        TRY(receive(connection, &size, head_size + body_size, MSG_WAITALL, error));
    connection->reply = (struct http_reply){connection->buffer, connection->buffer + head_size, body_size};
    return IMUX_OK;
}

imux_status http_exchange(struct http_connection *connection, const struct http_request *request,
                          imux_error *error)
{
    TRY(send_request(connection->socket, request, error));
    TRY(receive_reply(connection, error));
    const struct http_reply *reply = &connection->reply;
    const char *status = strchrnul(reply->head, ' ');
    return strncmp(status, " 200", 4) == 0
               ? IMUX_OK
               : error_set(error, IMUX_EXECUTION_FAILED, "the server answered%.4s: %s", status, reply->body);
}

size_t http_json_size(const struct http_reply *reply)
{
    size_t size = reply->body_size;
    find_size(reply->head, "\n" JSON_SIZE_HEADER, &size);
    return MIN(size, reply->body_size);
}
