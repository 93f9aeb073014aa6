#include "broker/transport/peer_table.h"

#include <stdlib.h>

struct unbound_pipe {
    struct list link;
    nng_pipe pipe;
    struct ucred process;
    int64_t deadline;
};

static const nng_pipe no_pipe = NNG_PIPE_INITIALIZER;

void peer_table_init(struct peer_table *peer_table)
{
    list_init(&peer_table->all);
    list_init(&peer_table->arriving);
    list_init(&peer_table->unbound_pipes);
    for (size_t i = 0; i < PIPE_BUCKETS; i++)
        list_init(&peer_table->by_pipe[i]);
}

void peer_table_add(struct peer_table *peer_table, struct peer *peer)
{
    list_append(&peer_table->all, &peer->link);
    list_append(&peer_table->arriving, &peer->arriving_link);
}

static struct peer *find_welcomed(struct peer_table *peer_table, const struct ucred *process,
                                  uint32_t least_dials)
{
    list_for_each(struct peer, peer, &peer_table->arriving, arriving_link)
        if (peer->stage == PEER_WELCOMED && peer->dials_left >= least_dials &&
            is_same_process(&peer->credentials, process))
            return peer;
    return NULL;
}

static void give_up_on_strays(struct peer_table *peer_table, const struct ucred *process)
{
    list_for_each(struct unbound_pipe, unbound_pipe, &peer_table->unbound_pipes, link)
        if (is_same_process(&unbound_pipe->process, process))
            unbound_pipe->deadline = 0;
}

/* Its own dial may have been counted against another handshake of its process, which then gets this one's. */
static void stop_arriving(struct peer_table *peer_table, struct peer *peer)
{
    list_remove(&peer->arriving_link);
    if (peer->stage != PEER_WELCOMED)
        return;
    struct peer *sibling = find_welcomed(peer_table, &peer->credentials, 0);
    if (sibling)
        sibling->dials_left += peer->dials_left;
    else
        give_up_on_strays(peer_table, &peer->credentials);
}

nng_pipe peer_table_disconnect(struct peer_table *peer_table, struct peer *peer)
{
    nng_pipe pipe = peer->stage == PEER_OPEN ? peer->pipe : no_pipe;
    if (list_is_linked(&peer->arriving_link))
        stop_arriving(peer_table, peer);
    if (peer->stage == PEER_OPEN)
        list_remove(&peer->pipe_link);
    peer->stage = PEER_LINGERING;
    return pipe;
}

bool peer_table_allow_dial(struct peer_table *peer_table, const struct ucred *process)
{
    struct peer *peer = find_welcomed(peer_table, process, 1);
    if (peer)
        peer->dials_left--;
    return peer;
}

bool peer_table_add_pipe(struct peer_table *peer_table, const struct ucred *process, nng_pipe pipe,
                         int64_t deadline)
{
    struct unbound_pipe *unbound_pipe =
        find_welcomed(peer_table, process, 0) ? malloc(sizeof *unbound_pipe) : NULL;
    if (!unbound_pipe)
        return false;
    *unbound_pipe = (struct unbound_pipe){.pipe = pipe, .process = *process, .deadline = deadline};
    list_append(&peer_table->unbound_pipes, &unbound_pipe->link);
    return true;
}

static struct unbound_pipe *find_stray(struct peer_table *peer_table, nng_pipe pipe)
{
    list_for_each(struct unbound_pipe, unbound_pipe, &peer_table->unbound_pipes, link)
        if (unbound_pipe->pipe.id == pipe.id)
            return unbound_pipe;
    return NULL;
}

static nng_pipe forget_stray(struct unbound_pipe *unbound_pipe)
{
    nng_pipe pipe = unbound_pipe->pipe;
    list_remove(&unbound_pipe->link);
    free(unbound_pipe);
    return pipe;
}

nng_pipe peer_table_take_overdue(struct peer_table *peer_table, int64_t now, int64_t *next)
{
    *next = NEVER;
    list_for_each(struct unbound_pipe, unbound_pipe, &peer_table->unbound_pipes, link) {
        if (unbound_pipe->deadline <= now)
            return forget_stray(unbound_pipe);
        *next = MIN(*next, unbound_pipe->deadline);
    }
    return no_pipe;
}

static struct peer *find_by_token(struct peer_table *peer_table, uint64_t token)
{
    list_for_each(struct peer, peer, &peer_table->arriving, arriving_link)
        if (peer->stage == PEER_WELCOMED && peer->token == token)
            return peer;
    return NULL;
}

bool peer_table_bind(struct peer_table *peer_table, nng_pipe pipe, uint64_t token)
{
    struct unbound_pipe *unbound_pipe = find_stray(peer_table, pipe);
    struct peer *peer = find_by_token(peer_table, token);
    if (!unbound_pipe || !peer || !is_same_process(&peer->credentials, &unbound_pipe->process))
        return false;
    peer->pipe = forget_stray(unbound_pipe);
    list_append(&peer_table->by_pipe[pipe.id % PIPE_BUCKETS], &peer->pipe_link);
    stop_arriving(peer_table, peer);
    peer->stage = PEER_OPEN;
    return true;
}

struct peer *peer_table_find(struct peer_table *peer_table, nng_pipe pipe)
{
    list_for_each(struct peer, peer, &peer_table->by_pipe[pipe.id % PIPE_BUCKETS], pipe_link)
        if (peer->pipe.id == pipe.id)
            return peer;
    return NULL;
}

struct peer *peer_table_remove_pipe(struct peer_table *peer_table, nng_pipe pipe)
{
    struct peer *peer = peer_table_find(peer_table, pipe);
    struct unbound_pipe *unbound_pipe = peer ? NULL : find_stray(peer_table, pipe);
    if (unbound_pipe)
        forget_stray(unbound_pipe);
    return peer;
}
