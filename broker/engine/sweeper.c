#include "broker/engine/sweeper.h"

#include <malloc.h>

#include "broker/backends/runner/runner.h"
#include "broker/core/admission.h"
#include "broker/resources/heap.h"
#include "shared/util/clock.h"

/* Trimming malloc's heap costs its next users page faults, so it must have grown by this much. */
#define MALLOC_SLACK (8 * MIB)

/* Pinned pages stay, since the GPU would go on using the old ones. */
static void sweep_client(struct client *client, struct sweep *sweep)
{
    struct page_map inputs;
    page_map_init(&inputs, &client->shm->input_pages, client->arena.layout.input.size);
    if (!sweep->is_urgent) /* Inputs take none of the budget. */
        host_arena_sweep(&client->arena, ARENA_INPUT, &inputs, client->pins.parts[ARENA_INPUT].pinned, sweep);
    outputs_sweep(&client->outputs, client->pins.parts[ARENA_OUTPUT].pinned, sweep);
}

/* The clients are listed by their ids, and any may leave while the lock is free. */
static struct client *find_after(const struct core *core, const struct client *last)
{
    if (last && (last->lifetime.is_held || !list_is_empty(&last->window.unfinished)))
        return list_step(&core->clients, &last->lifetime.link, next, struct client, lifetime.link);
    list_for_each(struct client, client, &core->clients, lifetime.link)
        if (!last || client->id > last->id)
            return client;
    return NULL;
}

static void sweep_clients(struct engine *engine, struct sweep *sweep)
{
    engine_lock(engine);
    for (struct client *client = NULL; (client = find_after(&engine->core, client));) {
        if (client->lifetime.has_ended)
            continue;
        client->lifetime.is_being_swept = true;
        /* Releases may be waiting there, although nobody polls it. */
        admission_read_ring(&engine->core, client, clock_now());
        engine_unlock(engine);
        sweep_client(client, sweep);
        engine_lock(engine);
        client->lifetime.is_being_swept = false;
    }
    engine_unlock(engine);
}

/* What is resident and not allocated. The resident size alone would not tell that a run has freed its memory.
 */
static ptrdiff_t measure_waste(void)
{
    struct mallinfo2 heap = mallinfo2();
    return (ptrdiff_t)(heap_measure_the_rest() - heap.uordblks - heap.hblkhd);
}

static void trim_malloc(bool is_urgent)
{
    static ptrdiff_t least = PTRDIFF_MAX;
    ptrdiff_t waste = measure_waste();
    least = MIN(least, waste);
    if (!is_urgent && waste < least + (ptrdiff_t)MALLOC_SLACK)
        return;
    malloc_trim(0);
    least = measure_waste();
}

void sweeper_run(struct engine *engine, struct sweep *sweep)
{
    pthread_mutex_lock(&engine->sweeping.lock);
    sweep_clients(engine, sweep);
    runner_sweep_all(sweep);
    heap_sweep(sweep);
    trim_malloc(sweep->is_urgent);
    pthread_mutex_unlock(&engine->sweeping.lock);
}
