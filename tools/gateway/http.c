#include "tools/gateway/http.h"

#include <stdio.h>
#include <unistd.h>

#include "shared/util/parse.h"
#include "tools/gateway/infer_route.h"
#include "tools/gateway/inference.h"
#include "tools/gateway/metadata_routes.h"
#include "tools/gateway/peers.h"
#include "tools/gateway/protocol/decimal.h"
#include "tools/gateway/settings.h"
#include "tools/gateway/statuses.h"

/* It holds a request's headers and each piece of its body. libmicrohttpd clears it for every request. */
#define CONNECTION_MEMORY (16 * KIB)

/* It spares a system call for each resumed connection. */
#if MHD_VERSION >= 0x01000000
#define ONE_THREAD MHD_USE_NO_THREAD_SAFETY
#else
#define ONE_THREAD 0
#endif

static struct MHD_Daemon *server;
static bool needs_run; /* it has been given a connection, which does not make its descriptor readable */

static void on_connection(void *unused, struct MHD_Connection *connection, void **peer,
                          enum MHD_ConnectionNotificationCode event)
{
    (void)unused;
    if (event == MHD_CONNECTION_NOTIFY_STARTED)
        *peer = peer_open(connection);
    else if (*peer)
        peer_free(*peer);
}

static void *on_request_line(void *unused, const char *url, struct MHD_Connection *connection)
{
    (void)unused, (void)url;
    struct peer *peer = peer_of(connection);
    if (peer)
        peer_enter(peer, PHASE_RECEIVING);
    return peer;
}

static size_t keep_escapes(void *unused, struct MHD_Connection *connection, char *text)
{
    (void)unused, (void)connection;
    return strlen(text);
}

static void on_completion(void *unused, struct MHD_Connection *connection, void **context,
                          enum MHD_RequestTerminationCode how)
{
    (void)unused, (void)connection;
    struct peer *peer = *context;
    if (!peer)
        return;
    struct exchange *exchange = peer->exchange;
    peer->exchange = NULL;
    peer_enter(peer, how == MHD_REQUEST_TERMINATED_COMPLETED_OK ? PHASE_IDLE : PHASE_CLOSED);
    if (!exchange)
        return;
    exchange_abandon(exchange);
    exchange->connection = NULL;
    exchange_release(exchange);
}

static void refuse_size(struct peer *peer)
{
    char message[128];
    snprintf(message, sizeof message, "the body is larger than %zu bytes (--max-body)",
             (size_t)settings.max_body);
    peer_refuse(peer, statuses_translate(IMUX_OUT_OF_MEMORY), message);
}

static imux_status read_headers(struct exchange *exchange, imux_error *error)
{
    exchange->accepted_coding = coding_choose(exchange_header(exchange, MHD_HTTP_HEADER_ACCEPT_ENCODING));
    TRY(coding_find(exchange_header(exchange, MHD_HTTP_HEADER_CONTENT_ENCODING), &exchange->coding, error));
    exchange->body.expected = exchange->declared_size;
    return exchange->kind->begin ? exchange->kind->begin(exchange, error) : IMUX_OK;
}

static bool is_too_large(struct exchange *exchange)
{
    const char *length = exchange_header(exchange, MHD_HTTP_HEADER_CONTENT_LENGTH);
    int64_t size = 0;
    bool is_refused = length && parse_number(length, 0, settings.max_body, &size, NULL) != IMUX_OK;
    exchange->declared_size = (size_t)size;
    return is_refused;
}

static bool suits(const struct route *route, const char *method)
{
    return route_wants_post(route) ? strcmp(method, "POST") == 0
                                   : strcmp(method, "GET") == 0 || strcmp(method, "HEAD") == 0;
}

static enum MHD_Result begin(struct peer *peer, const char *path, const char *method)
{
    struct route route;
    imux_error error;
    imux_status status = route_parse(path, &route, &error);
    bool infers = status == IMUX_OK && route.endpoint == ENDPOINT_INFER;
    struct exchange *exchange = peer->exchange =
        exchange_create(infers ? &infer_route_kind : &metadata_routes_kind, peer->connection);
    if (!exchange)
        return MHD_NO;
    exchange->route = route;
    if (is_too_large(exchange))
        refuse_size(peer);
    else if (status == IMUX_OK && !suits(&route, method))
        exchange_fail_with(exchange, MHD_HTTP_METHOD_NOT_ALLOWED,
                           route_wants_post(&route) ? "this path takes POST" : "this path takes GET");
    else if (status != IMUX_OK || read_headers(exchange, &error) != IMUX_OK)
        exchange_fail(exchange, &error);
    return MHD_YES;
}

/* The rest of a request that has failed is still read, since most clients write all before they read. */
static void take(struct peer *peer, struct span piece)
{
    struct exchange *exchange = peer->exchange;
    imux_error error;
    if (peer->phase != PHASE_RECEIVING)
        return;
    peer->received += piece.size;
    exchange->received += piece.size;
    if (exchange->received > (size_t)settings.max_body)
        refuse_size(peer);
    else if (!exchange->is_answered && exchange->kind->take(exchange, piece, &error) != IMUX_OK)
        exchange_fail(exchange, &error);
}

static void add_headers(struct MHD_Response *response, const struct exchange *exchange)
{
    const struct answer *answer = &exchange->answer;
    char size[DECIMAL_SIZE];
    if (answer->body.size)
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
                                answer->type ? answer->type : "application/json");
    if (answer->json_size) {
        *decimal_write_unsigned(size, answer->json_size) = '\0';
        MHD_add_response_header(response, JSON_SIZE_HEADER, size);
    }
    if (answer->coding != CODING_IDENTITY)
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_ENCODING, coding_name(answer->coding));
    if (answer->status == MHD_HTTP_METHOD_NOT_ALLOWED)
        MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW,
                                route_wants_post(&exchange->route) ? "POST" : "GET, HEAD");
    if (answer->status == MHD_HTTP_TOO_MANY_REQUESTS || answer->status == MHD_HTTP_SERVICE_UNAVAILABLE)
        MHD_add_response_header(response, MHD_HTTP_HEADER_RETRY_AFTER, "1");
    if (peers_are_draining())
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONNECTION, "close");
}

static struct MHD_Response *make_response(const struct answer *answer)
{
    struct MHD_IoVec parts[1 + IMUX_MAX_TENSORS];
    if (!answer->parts)
        return MHD_create_response_from_buffer(answer->body.size, answer->body.data, MHD_RESPMEM_PERSISTENT);
    for (size_t i = 0; i < answer->part_count; i++)
        parts[i] = (struct MHD_IoVec){answer->parts[i].iov_base, answer->parts[i].iov_len};
    return MHD_create_response_from_iovec(parts, (unsigned)answer->part_count, NULL, NULL);
}

static enum MHD_Result send_answer(struct peer *peer)
{
    struct exchange *exchange = peer->exchange;
    struct MHD_Response *response = make_response(&exchange->answer);
    if (!response)
        return MHD_NO;
    add_headers(response, exchange);
    statuses_count(exchange->answer.status);
    peer_enter(peer, PHASE_SENDING);
    enum MHD_Result outcome = MHD_queue_response(peer->connection, exchange->answer.status, response);
    MHD_destroy_response(response);
    return outcome;
}

static void resume(struct MHD_Connection *connection)
{
    MHD_resume_connection(connection);
    needs_run = true;
}

/* The whole request has arrived. This is called again and again until it answers or suspends. */
static enum MHD_Result finish(struct peer *peer)
{
    struct exchange *exchange = peer->exchange;
    if (peer->phase == PHASE_RECEIVING) {
        peer_enter(peer, PHASE_WORKING);
        if (!exchange->is_answered)
            exchange->kind->start(exchange);
    }
    if (exchange->is_answered)
        return send_answer(peer);
    exchange->resume = resume;
    MHD_suspend_connection(peer->connection);
    return MHD_YES;
}

static enum MHD_Result on_request(void *unused, struct MHD_Connection *connection, const char *path,
                                  const char *method, const char *version, const char *piece, size_t *size,
                                  void **context)
{
    (void)unused, (void)connection, (void)version;
    struct peer *peer = *context;
    if (!peer || peer->phase == PHASE_CLOSED || (peer->phase == PHASE_REFUSED && *size == 0))
        return MHD_NO;
    if (!peer->exchange)
        return begin(peer, path, method);
    if (*size == 0)
        return finish(peer);
    take(peer, (struct span){piece, *size});
    *size = 0;
    return MHD_YES;
}

imux_status http_start(int listener, int *descriptor, imux_error *error)
{
    server = MHD_start_daemon(
        MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME | ONE_THREAD, 0, NULL, NULL, on_request, NULL,
        MHD_OPTION_LISTEN_SOCKET, listener, MHD_OPTION_CONNECTION_LIMIT,
        (unsigned)settings.max_connections + HTTP_SPARE_CONNECTIONS, MHD_OPTION_CONNECTION_MEMORY_LIMIT,
        CONNECTION_MEMORY, MHD_OPTION_NOTIFY_CONNECTION, on_connection, NULL, MHD_OPTION_URI_LOG_CALLBACK,
        on_request_line, NULL, MHD_OPTION_UNESCAPE_CALLBACK, keep_escapes, NULL, MHD_OPTION_NOTIFY_COMPLETED,
        on_completion, NULL, MHD_OPTION_END);
    if (!server)
        return error_from_errno(error, "cannot start libmicrohttpd");
    *descriptor = MHD_get_daemon_info(server, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    return IMUX_OK;
}

/* It keeps no timeouts of its own, so it has one only when work is left. */
bool http_is_due(void)
{
    MHD_UNSIGNED_LONG_LONG timeout;
    return needs_run || MHD_get_timeout(server, &timeout) == MHD_YES;
}

void http_run(void)
{
    needs_run = false;
    MHD_run(server);
}

/* Closing it would reset the callers that the kernel has already let in. */
void http_stop_listening(void)
{
    int listener = MHD_quiesce_daemon(server);
    for (int i = 0; i < SOMAXCONN; i++) {
        struct sockaddr_storage address;
        socklen_t size = sizeof address;
        int caller = accept4(listener, (struct sockaddr *)&address, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (caller < 0)
            break;
        MHD_add_connection(server, caller, (struct sockaddr *)&address, size);
    }
    close(listener);
    needs_run = true;
}

void http_stop(void)
{
    MHD_stop_daemon(server);
}
