#include "tools/gateway/input_alloc.h"

#include "tools/gateway/model_queues.h"
#include "tools/gateway/upstream.h"

static room_attempt try_to_allocate;
static struct model_queues waiters = MODEL_QUEUES(waiters, try_to_allocate, "input arena");

static imux_status allocate(struct inference *inference, imux_ticket *ticket, imux_error *error)
{
    imux_request request = inference_room_request(inference, ticket);
    TRY(upstream_check(error));
    imux_status status = imux_alloc_inputs(upstream_client(), &request, inference->request.inputs,
                                           inference->request.input_count, error);
    upstream_note(status, error);
    inference->is_allocated = status == IMUX_OK;
    return status;
}

bool input_alloc_try(struct inference *inference)
{
    imux_error error;
    imux_ticket ticket = 0;
    if (model_queues_have_model(&waiters, inference))
        return false;
    allocate(inference, &ticket, &error);
    imux_withdraw(upstream_client(), &ticket);
    return inference->is_allocated;
}

void input_alloc_release(struct inference *inference)
{
    const struct request *request = &inference->request;
    if (!inference->is_allocated)
        return;
    for (size_t i = 0; i < request->input_count; i++) {
        imux_release(request->inputs[i].buffer);
        request->inputs[i].buffer = NULL;
    }
    inference->is_allocated = false;
}

static bool try_to_allocate(struct inference *inference, imux_ticket *ticket)
{
    imux_error error;
    imux_status status = allocate(inference, ticket, &error);
    if (status == IMUX_WOULD_BLOCK)
        return false;
    inference_dequeue(inference);
    if (status == IMUX_OK)
        inference->next_stage(inference);
    else
        exchange_fail(&inference->exchange, &error);
    return true;
}

void input_alloc_start(struct inference *inference, inference_stage *next_stage)
{
    inference->next_stage = next_stage;
    model_queues_enter(&waiters, inference);
}

bool input_alloc_has_waiters(void)
{
    return !model_queues_are_empty(&waiters);
}

void input_alloc_advance(void)
{
    model_queues_advance(&waiters);
}

void input_alloc_tick(int64_t now)
{
    model_queues_tick(&waiters, now);
}
