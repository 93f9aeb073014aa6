/* The least of an HTTP client: requests are built once, and sent any number of times. */
#pragma once

#include <jansson.h>

#include "shared/abi/public_types.h"

struct http_request {
    char *bytes;
    size_t size;
    char *tensors; /* the end of `bytes`, for the caller to fill */
};

/* It lies in the connection's buffer until the next exchange. */
struct http_reply {
    const char *head, *body; /* `head` is a string */
    size_t body_size;
};

struct http_connection {
    int socket;
    char *buffer;
    size_t capacity;
    struct http_reply reply;
};

/* `address` is HOST:PORT. The connection lasts until the process exits. */
imux_status http_connect(struct http_connection *connection, const char *address, imux_error *error);

/* A POST whose body is `json` and then `tensors_size` bytes. It lasts until the process exits. */
imux_status http_prepare(struct http_request *request, const char *address, const char *path,
                         const json_t *json, size_t tensors_size, imux_error *error);

/* Fails unless the reply's status is 200. */
imux_status http_exchange(struct http_connection *connection, const struct http_request *request,
                          imux_error *error);

/* The bytes of JSON with which a reply's body begins. */
size_t http_json_size(const struct http_reply *reply);
