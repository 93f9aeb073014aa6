#include "tools/gateway/peers.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#include "shared/util/clock.h"
#include "tools/gateway/exchange.h"
#include "tools/gateway/settings.h"
#include "tools/gateway/statuses.h"

/* In bytes a second. */
#define MIN_RATE ((double)KIB)
#define FAST_RATE (8. * MIB)

/* Most phases are over before the first check. Checks cost system calls, so they grow rarer as a phase lasts.
 */
#define SHORTEST_PAUSE (10 * MILLISECOND)
#define LONGEST_PAUSE (500 * MILLISECOND)
#define LONGEST_LAG SECOND
#define LINGER_TIME (2 * SECOND)
/* A caller that is busy sends its next request within this time, and is then told to close. */
#define DRAINING_IDLE_TIME (200 * MILLISECOND)
enum { IDLE_TIMEOUTS = 10 };

static struct list peers = {&peers, &peers};
static size_t count, open_count, busy_count;
static bool is_draining;

void peer_enter(struct peer *peer, enum phase phase)
{
    if (peer->phase >= PHASE_REFUSED && phase <= peer->phase)
        return;
    busy_count += (phase != PHASE_IDLE) - (peer->phase != PHASE_IDLE);
    open_count -= phase == PHASE_CLOSED;
    peer->phase = phase;
    peer->entered = peer->last_check = clock_now();
    peer->stall = peer->lag = 0;
}

/* libmicrohttpd notices, and frees it. */
static void hang_up(struct peer *peer)
{
    if (peer->phase == PHASE_SENDING)
        setsockopt(peer->socket, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
                   sizeof(struct linger));
    shutdown(peer->socket, SHUT_RDWR);
    peer_enter(peer, PHASE_CLOSED);
}

/* Closing with unread bytes would reset the connection, and the caller might never see the answer. */
void peer_refuse(struct peer *peer, unsigned status, const char *message)
{
    char text[512];
    int size = snprintf(text, sizeof text,
                        "HTTP/1.1 %u %s\r\nConnection: close\r\nContent-Type: application/json\r\n"
                        "Content-Length: %zu\r\n\r\n{\"error\":\"%s\"}",
                        status, MHD_get_reason_phrase_for(status),
                        strlen("{\"error\":\"\"}") + strlen(message), message);
    send(peer->socket, text, (size_t)size, MSG_DONTWAIT | MSG_NOSIGNAL);
    shutdown(peer->socket, SHUT_WR);
    statuses_count(status);
    peer_enter(peer, PHASE_REFUSED);
    if (peer->exchange)
        exchange_abandon(peer->exchange);
}

static void drop(struct peer *peer, const char *why)
{
    if (peer->phase == PHASE_RECEIVING)
        peer_refuse(peer, MHD_HTTP_REQUEST_TIMEOUT, why);
    else
        hang_up(peer);
}

static void drop_most_stalled(struct peer *new_peer)
{
    struct peer *worst = new_peer;
    int64_t longest = 0;
    list_for_each(struct peer, peer, &peers, link) {
        int64_t stall =
            peer->stall + (peer->phase == PHASE_IDLE ? new_peer->last_check - peer->last_check : 0);
        if (stall > longest) {
            worst = peer;
            longest = stall;
        }
    }
    if (worst == new_peer)
        peer_refuse(worst, MHD_HTTP_SERVICE_UNAVAILABLE, "all connections are busy (--max-connections)");
    else
        drop(worst, "the request is too slow, and its connection is needed");
    if (worst->phase != PHASE_CLOSED)
        hang_up(worst);
}

struct peer *peer_open(struct MHD_Connection *connection)
{
    struct peer *peer = malloc(sizeof *peer);
    if (!peer)
        return NULL;
    int socket = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    *peer = (struct peer){.connection = connection, .socket = socket};
    peer->entered = peer->last_check = clock_now();
    list_append(&peers, &peer->link);
    count++;
    if (++open_count > (size_t)settings.max_connections)
        drop_most_stalled(peer);
    return peer;
}

void peer_free(struct peer *peer)
{
    peer_enter(peer, PHASE_CLOSED);
    list_remove(&peer->link);
    busy_count--;
    count--;
    free(peer);
}

/* Only the kernel knows how much of an answer the caller has taken. */
static uint64_t bytes_moved(const struct peer *peer)
{
    struct tcp_info info = {0};
    if (peer->phase == PHASE_RECEIVING || peer->phase == PHASE_SENDING)
        getsockopt(peer->socket, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return MAX(peer->received + info.tcpi_bytes_acked, peer->moved);
}

/* Speed makes up for time lost before, but earns no credit. */
static int64_t fall_behind(int64_t behind, int64_t time, uint64_t bytes, double rate)
{
    return (int64_t)MAX((double)(behind + time) - (double)bytes / rate * SECOND, 0);
}

static void measure(struct peer *peer, int64_t now)
{
    uint64_t moved = bytes_moved(peer);
    peer->stall = fall_behind(peer->stall, now - peer->last_check, moved - peer->moved, MIN_RATE);
    peer->lag = fall_behind(peer->lag, now - peer->last_check, moved - peer->moved, FAST_RATE);
    peer->moved = moved;
    peer->last_check = now;
}

static int64_t longest_stall(const struct peer *peer)
{
    if (peer->phase == PHASE_IDLE)
        return is_draining ? DRAINING_IDLE_TIME : IDLE_TIMEOUTS * settings.client_timeout;
    return peer->phase == PHASE_REFUSED ? LINGER_TIME : settings.client_timeout;
}

static bool holds_scarce_memory(const struct peer *peer, bool outputs_are_scarce)
{
    const struct exchange *exchange = peer->exchange;
    if (!exchange || peer->lag < LONGEST_LAG || peer->phase == PHASE_REFUSED)
        return false;
    return (outputs_are_scarce && exchange->answer.parts) ||
           (bytes_are_scarce() &&
            (bytes_are_counted(&exchange->body) || bytes_are_counted(&exchange->answer.body)));
}

/* libmicrohttpd does not watch a suspended connection. */
static void check_waiter(struct peer *peer, int64_t now)
{
    peer->last_check = now;
    if (poll(&(struct pollfd){peer->socket, POLLRDHUP, 0}, 1, 0) == 1)
        exchange_abandon(peer->exchange);
}

/* It also misses an end that comes with part of a request. While bytes wait unread, we are the slow side. */
static void check(struct peer *peer, int64_t now, bool outputs_are_scarce)
{
    ssize_t unread =
        peer->phase == PHASE_SENDING ? -1 : recv(peer->socket, &(char){0}, 1, MSG_PEEK | MSG_DONTWAIT);
    if (unread > 0 && peer->phase != PHASE_REFUSED)
        peer->last_check = now;
    measure(peer, now);
    if (unread == 0)
        hang_up(peer);
    else if (peer->stall > longest_stall(peer))
        drop(peer, "the request has stalled (--client-timeout)");
    else if (holds_scarce_memory(peer, outputs_are_scarce))
        drop(peer, "the request is too slow, and its memory is needed");
}

void peers_tick(int64_t now, bool outputs_are_scarce)
{
    list_for_each(struct peer, peer, &peers, link) {
        int64_t pause = MIN(SHORTEST_PAUSE + (now - peer->entered) / 8, LONGEST_PAUSE);
        if (peer->phase == PHASE_CLOSED || now - peer->last_check < pause)
            continue;
        if (peer->phase == PHASE_WORKING)
            check_waiter(peer, now);
        else
            check(peer, now, outputs_are_scarce);
    }
}

void peers_drain(void)
{
    is_draining = true;
}

bool peers_are_draining(void)
{
    return is_draining;
}

size_t peers_count(void)
{
    return count;
}

bool peers_are_idle(void)
{
    return busy_count == 0;
}

struct peer *peer_of(struct MHD_Connection *connection)
{
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}
