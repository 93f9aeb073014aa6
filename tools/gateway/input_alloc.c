#include "tools/gateway/input_alloc.h"

#include "tools/gateway/dispatch.h"
#include "tools/gateway/upstream.h"

static struct list waiters = {&waiters, &waiters};
static size_t holders;
static uint64_t progress_seen; /* imux_progress, when the first waiter last found no room */

static void release_inputs(const struct request *request)
{
    for (size_t i = 0; i < request->input_count; i++) {
        imux_release(request->inputs[i].buffer);
        request->inputs[i].buffer = NULL;
    }
}

/* Tensors whose sizes are powers of two would fill the arena exactly, and shut out the smallest request. */
static imux_status check_headroom(size_t allocated, imux_error *error)
{
    imux_tensor spare = {.dtype = IMUX_UINT8, .rank = 1, .shape = {(int64_t)(allocated / 16)}};
    if (allocated <= LIGHT_SIZE || holders == 0)
        return IMUX_OK;
    TRY(imux_alloc(upstream_client(), &spare, error));
    imux_release(spare.buffer);
    return IMUX_OK;
}

static imux_status allocate_inputs(const struct request *request, imux_error *error)
{
    size_t allocated = 0;
    for (size_t i = 0; i < request->input_count; i++) {
        TRY(imux_alloc(upstream_client(), &request->inputs[i], error));
        allocated += request->inputs[i].size;
    }
    return check_headroom(allocated, error);
}

imux_status input_alloc_try(struct inference *inference, imux_error *error)
{
    imux_error failure = {IMUX_OK};
    TRY(upstream_check(error));
    if (allocate_inputs(&inference->request, &failure) != IMUX_OK) {
        release_inputs(&inference->request);
        upstream_note(failure.status, &failure);
        return error_copy(error, &failure);
    }
    inference->is_allocated = true;
    holders++;
    return IMUX_OK;
}

void input_alloc_release(struct inference *inference)
{
    if (!inference->is_allocated)
        return;
    release_inputs(&inference->request);
    inference->is_allocated = false;
    holders--;
}

/* Returns false if it has to wait. What does not fit into an empty arena never will. */
static bool try_to_allocate(struct inference *inference)
{
    imux_error error;
    imux_status status = input_alloc_try(inference, &error);
    if (status == IMUX_OUT_OF_MEMORY && (holders || dispatch_in_flight()))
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
    if (!try_to_allocate(inference))
        inference_enqueue(inference, &waiters);
}

bool input_alloc_has_waiters(void)
{
    return !list_is_empty(&waiters);
}

/* A failed attempt releases what it got, which counts as progress, so the count is read after it. */
void input_alloc_advance(void)
{
    if (!input_alloc_has_waiters() || imux_progress(upstream_client()) == progress_seen)
        return;
    while (input_alloc_has_waiters() && try_to_allocate(list_first(&waiters, struct inference, link)))
        continue;
    progress_seen = imux_progress(upstream_client());
}

/* Besides timeouts, this lets a small request get past a large one that does not fit yet. */
void input_alloc_tick(int64_t now)
{
    list_for_each(struct inference, inference, &waiters, link)
        if (!try_to_allocate(inference))
            inference_expire(inference, now, "input arena");
}
