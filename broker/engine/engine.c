#include "broker/engine/engine.h"

#include <errno.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "broker/engine/wakeups.h"
#include "shared/util/error.h"

/* The effects that make system calls on the request path, and so wait until the lock is released. */
struct deferred {
    struct wakeups clients;
    bool wakes_worker;
};

static bool needs_ticks(const struct engine *engine, uint32_t being_woken)
{
    const struct core *core = &engine->core;
    return polling_needs_ticks(&engine->polling, being_woken) || !list_is_empty(&core->deadlines) ||
           !list_is_empty(&core->aborted) || !list_is_empty(&core->scheduler.held);
}

static void set_ticking(struct ticker *ticker, bool is_running)
{
    struct timespec period = clock_timespec(is_running ? POLLING_TICK : 0);
    timerfd_settime(ticker->timer, 0, &(struct itimerspec){period, period}, NULL);
    ticker->is_running = is_running;
}

/* After true, the caller posts the semaphore. */
static bool claim_parked_worker(struct engine *engine)
{
    if (engine->parking.count == 0)
        return false;
    engine->parking.count--;
    engine->polling.awake++;
    return true;
}

static bool is_unwanted(const struct batch *batch)
{
    for (size_t i = 0; i < batch->count; i++)
        if (!batch->members[i]->aborted)
            return false;
    return true;
}

/* Under the lock, since an interruption that came later could end the instance's next run. */
static void interrupt_unwanted_runs(struct core *core)
{
    list_for_each(struct request, request, &core->aborted, aborted_link) {
        const struct batch *batch = request->job.batch;
        if (&request->job == batch_job(batch, 0) && is_unwanted(batch))
            instance_interrupt(batch->instance);
    }
}

static void begin_effects(struct engine *engine, struct deferred *deferred)
{
    struct core_effects *effects = &engine->core.effects;
    wakeups_collect(&deferred->clients, &effects->to_wake);
    deferred->wakes_worker = polling_needs_worker(&engine->polling) && claim_parked_worker(engine);
    if (!engine->ticker.is_running && needs_ticks(engine, deferred->wakes_worker))
        set_ticking(&engine->ticker, true);
    if (effects->must_interrupt)
        interrupt_unwanted_runs(&engine->core);
    if (effects->models_changed)
        pthread_cond_broadcast(&engine->models_changed);
    bool starts_sweeping = effects->has_used_memory && engine->sweeping.due == NEVER;
    if (starts_sweeping)
        engine->sweeping.due = 0;
    if (starts_sweeping || !list_is_empty(&effects->to_destroy) || !list_is_empty(&effects->to_pin))
        pthread_cond_signal(&engine->clients_changed);
    effects->must_interrupt = effects->models_changed = false;
}

static void end_effects(struct engine *engine, const struct deferred *deferred)
{
    wakeups_send(&deferred->clients);
    if (deferred->wakes_worker)
        sem_post(&engine->parking.semaphore);
}

void engine_lock(struct engine *engine)
{
    pthread_mutex_lock(&engine->lock);
}

void engine_unlock(struct engine *engine)
{
    struct deferred deferred;
    begin_effects(engine, &deferred);
    pthread_mutex_unlock(&engine->lock);
    end_effects(engine, &deferred);
}

bool engine_wait(struct engine *engine, pthread_cond_t *condition, int64_t deadline)
{
    struct deferred deferred;
    struct timespec until = clock_timespec(deadline);
    begin_effects(engine, &deferred);
    end_effects(engine, &deferred);
    return pthread_cond_timedwait(condition, &engine->lock, &until) == 0;
}

void engine_park(struct engine *engine)
{
    engine->polling.awake--;
    engine->parking.count++;
    engine_unlock(engine);
    while (sem_wait(&engine->parking.semaphore) != 0 && errno == EINTR)
        ;
    engine_lock(engine);
}

void engine_unpark_all(struct engine *engine)
{
    while (claim_parked_worker(engine))
        sem_post(&engine->parking.semaphore);
}

void engine_advance(struct engine *engine, enum broker_state state)
{
    if (state <= engine->core.state)
        return;
    core_set_state(&engine->core, state);
    pthread_cond_broadcast(&engine->models_changed);
}

void engine_drain(struct engine *engine)
{
    /* What clients have already put in their rings is still served. */
    polling_scan(&engine->polling, clock_now());
    engine_advance(engine, BROKER_DRAINING);
}

void engine_check_latch(struct engine *engine)
{
    if (fatal_latch_check(&engine->latch, NULL) != IMUX_OK)
        engine_advance(engine, BROKER_FAILED);
}

void engine_tick(struct engine *engine)
{
    struct core *core = &engine->core;
    uint64_t expirations;
    if (read(engine->ticker.timer, &expirations, sizeof expirations) < 0)
        return;
    int64_t now = clock_now();
    engine_lock(engine);
    scheduler_advance(&core->scheduler, now);
    core_expire(core, now);
    bool wakes_worker = polling_recover_from_stall(&engine->polling, now) && claim_parked_worker(engine);
    /* An interruption that comes just as a run starts is lost, so it is repeated. */
    core->effects.must_interrupt = true;
    if (!needs_ticks(engine, 0))
        set_ticking(&engine->ticker, false);
    engine_unlock(engine);
    if (wakes_worker)
        sem_post(&engine->parking.semaphore);
}

imux_status engine_init(struct engine *engine, const struct config *config, struct status_page *page,
                        imux_error *error)
{
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&engine->models_changed, &monotonic);
    pthread_cond_init(&engine->clients_changed, &monotonic);
    /* The lock is held for well under a microsecond, so a thread that finds it taken spins first. */
    engine->lock = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
    sem_init(&engine->parking.semaphore, 0, 0);
    engine->sweeping = (struct sweeping){PTHREAD_MUTEX_INITIALIZER, 0};
    core_init(&engine->core, page);
    if (!config->workers)
        engine->core.scheduler.shared_workers = config_workers_for(config, 1);
    polling_init(&engine->polling, &engine->core, config->lane == LANE_NNG ? 0 : config->spin, clock_now());
    engine->ticker.timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    return engine->ticker.timer >= 0 ? IMUX_OK : error_from_errno(error, "cannot create a timer");
}

void engine_destroy(struct engine *engine)
{
    if (engine->ticker.timer >= 0)
        close(engine->ticker.timer);
    sem_destroy(&engine->parking.semaphore);
}
