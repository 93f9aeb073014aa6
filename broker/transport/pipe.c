#include "broker/transport/pipe.h"

#include <stdlib.h>

#include "shared/util/pages.h"

/* One read brings no more, unless a single record is larger. That bounds how long its records hold the lock.
 */
#define USUAL_READ (4 * KIB)

/* Of the replies behind the one that is being sent. They wait long only once the socket's own buffer is full.
 */
#define MOST_UNSENT MIB

struct pipe_reply {
    struct list link;
    size_t size, sent;
    char bytes[];
};

static struct {
    pthread_mutex_t lock;
    pthread_cond_t none_left;
    size_t count;
} pipes = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0};

static void count_pipes(int change)
{
    pthread_mutex_lock(&pipes.lock);
    if ((pipes.count += (size_t)change) == 0)
        pthread_cond_signal(&pipes.none_left);
    pthread_mutex_unlock(&pipes.lock);
}

void pipes_wait_until_none(void)
{
    pthread_mutex_lock(&pipes.lock);
    while (pipes.count > 0)
        pthread_cond_wait(&pipes.none_left, &pipes.lock);
    pthread_mutex_unlock(&pipes.lock);
}

void pipe_retain(struct pipe *pipe)
{
    pipe->references++;
}

/* The last reference may go inside an aio's callback, where nng_aio_free would wait for ever. */
void pipe_release(struct pipe *pipe)
{
    if (--pipe->references > 0)
        return;
    list_for_each(struct pipe_reply, reply, &pipe->replies, link)
        free(reply);
    if (pipe->receive)
        nng_aio_reap(pipe->receive);
    if (pipe->send)
        nng_aio_reap(pipe->send);
    nng_stream_free(pipe->stream);
    pthread_mutex_destroy(&pipe->lock);
    pages_unmap(pipe, sizeof *pipe);
    count_pipes(-1);
}

void pipe_close(struct pipe *pipe)
{
    pthread_mutex_lock(&pipe->lock);
    pipe->is_closed = true;
    nng_stream_close(pipe->stream);
    pthread_mutex_unlock(&pipe->lock);
}

/* Sending */

/* With the pipe's lock held. A send under way has a reference. nng never ends one that starts after closing.
 */
static void send_reply(struct pipe *pipe, struct pipe_reply *reply)
{
    if (!reply || pipe->is_closed)
        return;
    pipe_retain(pipe);
    nng_aio_set_iov(pipe->send, 1, &(nng_iov){reply->bytes + reply->sent, reply->size - reply->sent});
    nng_stream_send(pipe->stream, pipe->send);
}

static void on_sent(void *argument)
{
    struct pipe *pipe = argument;
    if (nng_aio_result(pipe->send) != 0)
        pipe_close(pipe);
    pthread_mutex_lock(&pipe->lock);
    struct pipe_reply *reply = list_first(&pipe->replies, struct pipe_reply, link);
    if ((reply->sent += nng_aio_count(pipe->send)) == reply->size) {
        struct pipe_reply *next = list_step(&pipe->replies, &reply->link, next, struct pipe_reply, link);
        pipe->reply_bytes -= reply->size;
        list_remove(&reply->link);
        free(reply);
        reply = next;
    }
    send_reply(pipe, reply);
    pthread_mutex_unlock(&pipe->lock);
    pipe_release(pipe);
}

void pipe_send(struct pipe *pipe, struct pipe_reply *reply)
{
    pthread_mutex_lock(&pipe->lock);
    const struct pipe_reply *first = list_first(&pipe->replies, struct pipe_reply, link);
    bool is_overfull = first && pipe->reply_bytes - first->size >= MOST_UNSENT;
    pipe->reply_bytes += reply->size;
    list_append(&pipe->replies, &reply->link);
    if (!first)
        send_reply(pipe, reply);
    pthread_mutex_unlock(&pipe->lock);
    if (is_overfull)
        pipe_close(pipe);
}

static struct pipe_reply *create_message(const void *start, size_t start_size, size_t body_size)
{
    struct pipe_reply *reply = malloc(sizeof *reply + start_size + body_size);
    if (reply) {
        *reply = (struct pipe_reply){.size = start_size + body_size};
        memcpy(reply->bytes, start, start_size);
    }
    return reply;
}

struct pipe_reply *pipe_reply_create(uint32_t request_id, size_t size, char **body)
{
    struct sp_frame frame = sp_frame_make(request_id, size);
    struct pipe_reply *reply = create_message(&frame, sizeof frame, size);
    *body = reply ? reply->bytes + sizeof frame : NULL;
    return reply;
}

void pipe_greet(struct pipe *pipe)
{
    struct pipe_reply *greeting = create_message(SP_REP_GREETING, SP_GREETING_SIZE, 0);
    if (greeting)
        pipe_send(pipe, greeting);
    else
        pipe_close(pipe);
}

/* Receiving */

bool pipe_receive(struct pipe *pipe)
{
    memmove(pipe->buffer, pipe->buffer + pipe->start, pipe->end - pipe->start);
    pipe->end -= pipe->start;
    pipe->start = 0;
    /* The next callback may drop its reference before this thread has unlocked. */
    pipe_retain(pipe);
    pthread_mutex_lock(&pipe->lock);
    bool is_open = !pipe->is_closed;
    if (is_open) {
        nng_iov room = {pipe->buffer + pipe->end, MAX(pipe->wanted, USUAL_READ) - pipe->end};
        nng_aio_set_iov(pipe->receive, 1, &room);
        nng_stream_recv(pipe->stream, pipe->receive);
    }
    pthread_mutex_unlock(&pipe->lock);
    pipe_release(pipe);
    return is_open;
}

void pipe_take_input(struct pipe *pipe)
{
    /* nng orders this after the last callback too, but where ThreadSanitizer cannot always see it. */
    pthread_mutex_lock(&pipe->lock);
    pthread_mutex_unlock(&pipe->lock);
    if (nng_aio_result(pipe->receive) == 0)
        pipe->end += nng_aio_count(pipe->receive);
    else
        pipe_close(pipe);
}

static bool has_arrived(struct pipe *pipe, size_t size)
{
    pipe->wanted = size;
    return pipe->end - pipe->start >= size;
}

static bool refuse_input(struct pipe *pipe)
{
    pipe_close(pipe);
    return false;
}

bool pipe_next_record(struct pipe *pipe, struct pipe_record *record)
{
    struct sp_frame frame;
    if (pipe->is_closed)
        return false;
    if (!pipe->is_greeted) {
        if (!has_arrived(pipe, SP_GREETING_SIZE))
            return false;
        if (memcmp(pipe->buffer, SP_REQ_GREETING, SP_GREETING_SIZE) != 0)
            return refuse_input(pipe);
        pipe->is_greeted = true;
        pipe->start = SP_GREETING_SIZE;
    }
    if (!has_arrived(pipe, sizeof frame))
        return false;
    memcpy(&frame, pipe->buffer + pipe->start, sizeof frame);
    if (!sp_frame_read(&frame, WIRE_MAX_RECORD, &record->request_id, &record->size))
        return refuse_input(pipe);
    if (!has_arrived(pipe, sizeof frame + record->size))
        return false;
    record->bytes = pipe->buffer + pipe->start + sizeof frame;
    pipe->start += sizeof frame + record->size;
    return true;
}

static bool read_process(nng_stream *stream, struct ucred *process)
{
    uint64_t pid, uid;
    if (nng_stream_get_uint64(stream, NNG_OPT_PEER_PID, &pid) != 0 ||
        nng_stream_get_uint64(stream, NNG_OPT_PEER_UID, &uid) != 0)
        return false;
    *process = (struct ucred){.pid = (pid_t)pid, .uid = (uid_t)uid};
    return true;
}

struct pipe *pipe_create(nng_stream *stream, void (*on_input)(void *pipe), void *owner)
{
    void *pages; /* of which a pipe with small records touches two */
    if (pages_map(sizeof(struct pipe), &pages, NULL) != IMUX_OK) {
        nng_stream_free(stream);
        return NULL;
    }
    struct pipe *pipe = pages;
    pipe->stream = stream;
    pipe->owner = owner;
    pipe->references = 1;
    pthread_mutex_init(&pipe->lock, NULL);
    list_init(&pipe->replies);
    count_pipes(1);
    if (read_process(stream, &pipe->process) && nng_aio_alloc(&pipe->receive, on_input, pipe) == 0 &&
        nng_aio_alloc(&pipe->send, on_sent, pipe) == 0)
        return pipe;
    pipe_release(pipe);
    return NULL;
}
