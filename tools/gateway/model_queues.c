#include "tools/gateway/model_queues.h"

#include <stdlib.h>

#include "tools/gateway/upstream.h"

struct model_queue {
    struct list link, waiters;
    imux_ticket ticket;
    char model[IMUX_MAX_NAME + 1];
};

static struct model_queue *find(const struct model_queues *queues, const struct inference *inference)
{
    list_for_each(struct model_queue, queue, &queues->queues, link)
        if (strcmp(queue->model, inference->exchange.route.model) == 0)
            return queue;
    return NULL;
}

static struct model_queue *add(struct model_queues *queues, const struct inference *inference,
                               imux_ticket ticket)
{
    struct model_queue *queue = calloc(1, sizeof *queue);
    if (queue) {
        memcpy(queue->model, inference->exchange.route.model, sizeof queue->model);
        queue->ticket = ticket;
        list_init(&queue->waiters);
        list_append(&queues->queues, &queue->link);
    }
    return queue;
}

void model_queues_enter(struct model_queues *queues, struct inference *inference)
{
    imux_ticket ticket = 0;
    struct model_queue *queue = find(queues, inference);
    if (!queue && queues->attempt(inference, &ticket))
        return;
    if (queue || (queue = add(queues, inference, ticket))) {
        inference_enqueue(inference, &queue->waiters);
        return;
    }
    imux_withdraw(upstream_client(), &ticket);
    exchange_fail_with(&inference->exchange, MHD_HTTP_SERVICE_UNAVAILABLE, "the gateway is out of memory");
}

bool model_queues_are_empty(const struct model_queues *queues)
{
    return list_is_empty(&queues->queues);
}

bool model_queues_have_model(const struct model_queues *queues, const struct inference *inference)
{
    return find(queues, inference) != NULL;
}

static void try_all(struct model_queues *queues)
{
    queues->progress_seen = imux_progress(upstream_client());
    list_for_each(struct model_queue, queue, &queues->queues, link) {
        while (!list_is_empty(&queue->waiters) &&
               queues->attempt(list_first(&queue->waiters, struct inference, link), &queue->ticket))
            continue;
        if (list_is_empty(&queue->waiters)) {
            imux_withdraw(upstream_client(), &queue->ticket);
            list_remove(&queue->link);
            free(queue);
        }
    }
}

static bool has_empty_queue(const struct model_queues *queues)
{
    list_for_each(struct model_queue, queue, &queues->queues, link)
        if (list_is_empty(&queue->waiters))
            return true;
    return false;
}

void model_queues_advance(struct model_queues *queues)
{
    if (!model_queues_are_empty(queues) &&
        (imux_progress(upstream_client()) != queues->progress_seen || has_empty_queue(queues)))
        try_all(queues);
}

void model_queues_tick(struct model_queues *queues, int64_t now)
{
    list_for_each(struct model_queue, queue, &queues->queues, link)
        list_for_each(struct inference, inference, &queue->waiters, link)
            inference_expire(inference, now, queues->room);
    try_all(queues);
}
