#include "broker/transport/peer_table.h"

#include <stdlib.h>

struct stray {
    struct list link;
    nng_pipe pipe;
    struct ucred process;
    int64_t deadline;
};

static const nng_pipe no_pipe = NNG_PIPE_INITIALIZER;

void roster_init(struct roster *roster)
{
    list_init(&roster->all);
    list_init(&roster->arriving);
    list_init(&roster->strays);
    for (size_t i = 0; i < PIPE_BUCKETS; i++)
        list_init(&roster->by_pipe[i]);
}

void roster_add(struct roster *roster, struct peer *peer)
{
    list_append(&roster->all, &peer->link);
    list_append(&roster->arriving, &peer->arriving_link);
}

static struct peer *find_welcomed(struct roster *roster, const struct ucred *process, uint32_t least_dials)
{
    list_for_each(struct peer, peer, &roster->arriving, arriving_link)
        if (peer->stage == PEER_WELCOMED && peer->dials_left >= least_dials &&
            is_same_process(&peer->credentials, process))
            return peer;
    return NULL;
}

static void give_up_on_strays(struct roster *roster, const struct ucred *process)
{
    list_for_each(struct stray, stray, &roster->strays, link)
        if (is_same_process(&stray->process, process))
            stray->deadline = 0;
}

/* Its own dial may have been counted against another handshake of its process, which then gets this one's. */
static void stop_arriving(struct roster *roster, struct peer *peer)
{
    list_remove(&peer->arriving_link);
    if (peer->stage != PEER_WELCOMED)
        return;
    struct peer *sibling = find_welcomed(roster, &peer->credentials, 0);
    if (sibling)
        sibling->dials_left += peer->dials_left;
    else
        give_up_on_strays(roster, &peer->credentials);
}

nng_pipe roster_disconnect(struct roster *roster, struct peer *peer)
{
    nng_pipe pipe = peer->stage == PEER_OPEN ? peer->pipe : no_pipe;
    if (list_is_linked(&peer->arriving_link))
        stop_arriving(roster, peer);
    if (peer->stage == PEER_OPEN)
        list_remove(&peer->pipe_link);
    peer->stage = PEER_LINGERING;
    return pipe;
}

bool roster_allow_dial(struct roster *roster, const struct ucred *process)
{
    struct peer *peer = find_welcomed(roster, process, 1);
    if (peer)
        peer->dials_left--;
    return peer;
}

bool roster_add_pipe(struct roster *roster, const struct ucred *process, nng_pipe pipe, int64_t deadline)
{
    struct stray *stray = find_welcomed(roster, process, 0) ? malloc(sizeof *stray) : NULL;
    if (!stray)
        return false;
    *stray = (struct stray){.pipe = pipe, .process = *process, .deadline = deadline};
    list_append(&roster->strays, &stray->link);
    return true;
}

static struct stray *find_stray(struct roster *roster, nng_pipe pipe)
{
    list_for_each(struct stray, stray, &roster->strays, link)
        if (stray->pipe.id == pipe.id)
            return stray;
    return NULL;
}

static nng_pipe forget_stray(struct stray *stray)
{
    nng_pipe pipe = stray->pipe;
    list_remove(&stray->link);
    free(stray);
    return pipe;
}

nng_pipe roster_take_overdue(struct roster *roster, int64_t now, int64_t *next)
{
    *next = NEVER;
    list_for_each(struct stray, stray, &roster->strays, link) {
        if (stray->deadline <= now)
            return forget_stray(stray);
        *next = MIN(*next, stray->deadline);
    }
    return no_pipe;
}

static struct peer *find_by_token(struct roster *roster, uint64_t token)
{
    list_for_each(struct peer, peer, &roster->arriving, arriving_link)
        if (peer->stage == PEER_WELCOMED && peer->token == token)
            return peer;
    return NULL;
}

bool roster_bind(struct roster *roster, nng_pipe pipe, uint64_t token)
{
    struct stray *stray = find_stray(roster, pipe);
    struct peer *peer = find_by_token(roster, token);
    if (!stray || !peer || !is_same_process(&peer->credentials, &stray->process))
        return false;
    peer->pipe = forget_stray(stray);
    list_append(&roster->by_pipe[pipe.id % PIPE_BUCKETS], &peer->pipe_link);
    stop_arriving(roster, peer);
    peer->stage = PEER_OPEN;
    return true;
}

struct peer *roster_find(struct roster *roster, nng_pipe pipe)
{
    list_for_each(struct peer, peer, &roster->by_pipe[pipe.id % PIPE_BUCKETS], pipe_link)
        if (peer->pipe.id == pipe.id)
            return peer;
    return NULL;
}

struct peer *roster_remove_pipe(struct roster *roster, nng_pipe pipe)
{
    struct peer *peer = roster_find(roster, pipe);
    struct stray *stray = peer ? NULL : find_stray(roster, pipe);
    if (stray)
        forget_stray(stray);
    return peer;
}
