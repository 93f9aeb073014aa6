#include "broker/engine/wakeups.h"

#include "shared/protocol/futex.h"
#include "shared/util/error.h"
#include "shared/util/log.h"

void wakeups_collect(struct wakeups *wakeups, struct list *to_wake)
{
    wakeups->count = 0;
    list_for_each(struct client, client, to_wake, wakeups.link) {
        /* A client that stayed in the list could be destroyed there. So many at once are rare. */
        if (wakeups->count == MAX_DEFERRED_WAKEUPS) {
            wakeups_send(wakeups);
            wakeups->count = 0;
        }
        list_remove(&client->wakeups.link);
        client->wakeups_in_flight++;
        wakeups->entries[wakeups->count++] = (struct wakeup){client, client->wakeups.kinds};
        client->wakeups.kinds = 0;
    }
}

static void send_close_reason(const struct client *client)
{
    const imux_error *reason = &client->lifetime.close_reason;
    if (reason->status == IMUX_PROTOCOL_ERROR || reason->status == IMUX_EVICTED)
        log_line("disconnecting client '%s' (pid %d): %s", client->name, client->credentials.pid,
                 reason->message);
    send(client->socket, reason, sizeof *reason, MSG_DONTWAIT | MSG_NOSIGNAL);
    shutdown(client->socket, client->lifetime.is_half_closed ? SHUT_WR : SHUT_RDWR);
}

void wakeups_send(const struct wakeups *wakeups)
{
    for (const struct wakeup *wakeup = wakeups->entries; wakeup < wakeups->entries + wakeups->count;
         wakeup++) {
        struct client *client = wakeup->client;
        /* A send that fails needs no retry, since a full socket already wakes the client. */
        if (wakeup->kinds & WAKEUP_CLOSE)
            send_close_reason(client);
        else if (wakeup->kinds & WAKEUP_SOCKET)
            send(client->socket, &(char){WIRE_WAKE}, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (wakeup->kinds & WAKEUP_FUTEX)
            futex_wake(&client->shm->futex_waiting);
        client->wakeups_in_flight--;
    }
}
