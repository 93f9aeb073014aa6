#include "broker/transport/peer_table.h"

/* The second is for a pipe that was meant for an abandoned handshake, and has not been seen to close yet. */
enum { PIPES_PER_WELCOME = 2 };

void peer_table_init(struct peer_table *table)
{
    list_init(&table->all);
    list_init(&table->arriving);
    list_init(&table->unbound_pipes);
}

void peer_table_add(struct peer_table *table, struct peer *peer)
{
    list_append(&table->all, &peer->link);
    list_append(&table->arriving, &peer->arriving_link);
}

static size_t count_welcomes(const struct peer_table *table, const struct ucred *process)
{
    size_t count = 0;
    list_for_each(struct peer, peer, &table->arriving, arriving_link)
        count += peer->token && credentials_match(&peer->credentials, process);
    return count;
}

/* Any unbound pipe of a process may be meant for any of its handshakes, so they go with the last. */
static void end_handshake(struct peer_table *table, struct peer *peer)
{
    list_remove(&peer->arriving_link);
    if (count_welcomes(table, &peer->credentials) > 0)
        return;
    list_for_each(struct pipe, pipe, &table->unbound_pipes, link)
        if (credentials_match(&pipe->process, &peer->credentials)) {
            list_remove(&pipe->link);
            pipe_close(pipe);
        }
}

void peer_table_disconnect(struct peer_table *table, struct peer *peer)
{
    struct pipe *pipe = peer->pipe;
    if (list_is_linked(&peer->arriving_link))
        end_handshake(table, peer);
    if (pipe) {
        peer_table_remove_pipe(pipe);
        pipe_close(pipe);
    }
}

bool peer_table_add_pipe(struct peer_table *table, struct pipe *pipe)
{
    size_t unbound = 0;
    list_for_each(struct pipe, other, &table->unbound_pipes, link)
        unbound += credentials_match(&other->process, &pipe->process);
    if (unbound >= PIPES_PER_WELCOME * count_welcomes(table, &pipe->process))
        return false;
    list_append(&table->unbound_pipes, &pipe->link);
    return true;
}

bool peer_table_bind(struct peer_table *table, struct pipe *pipe, uint64_t token)
{
    if (!list_is_linked(&pipe->link) || token == 0)
        return false;
    list_for_each(struct peer, peer, &table->arriving, arriving_link)
        if (peer->token == token && credentials_match(&peer->credentials, &pipe->process)) {
            list_remove(&pipe->link);
            pipe->peer = peer;
            peer->pipe = pipe;
            end_handshake(table, peer);
            return true;
        }
    return false;
}

struct peer *peer_table_remove_pipe(struct pipe *pipe)
{
    struct peer *peer = pipe->peer;
    list_remove_if_linked(&pipe->link);
    if (peer)
        peer->pipe = NULL;
    pipe->peer = NULL;
    return peer;
}
