#include "broker/engine/engine.h"

#include <sys/timerfd.h>
#include <unistd.h>

#include "broker/core/admission.h"
#include "shared/util/clock.h"
#include "shared/util/error.h"

/* Waiting work that one thread gets through before a second one is worth its contention. */
#define BACKLOG_PER_THREAD (500 * MICROSECOND)

enum { NOTICES_AT_ONCE = 256 };

struct notice {
    struct client *client;
    unsigned kinds;
};

static bool needs_ticks(const struct engine *engine, bool relies_on_short_job)
{
    const struct core *core = &engine->core;
    return engine_is_watching(engine) || (engine_has_work(engine) && relies_on_short_job) ||
           !list_is_empty(&core->deadlines) || !list_is_empty(&core->stopping) ||
           !list_is_empty(&core->scheduler.held);
}

static void set_ticking(struct engine *engine, bool ticking)
{
    struct timespec period = clock_timespec(ticking ? ENGINE_TICK : 0);
    timerfd_settime(engine->timer, 0, &(struct itimerspec){period, period}, NULL);
    engine->is_ticking = ticking;
}

bool engine_unpark_if(struct engine *engine, bool needed)
{
    if (!needed || engine->parked == 0)
        return false;
    engine->parked--;
    engine->attentive++;
    return true;
}

static bool needs_another_worker(const struct engine *engine)
{
    return engine->core.scheduler.backlog > engine->attentive * BACKLOG_PER_THREAD ||
           (engine->attentive == 0 && engine_is_watching(engine));
}

static size_t take_notices(struct core *core, struct notice *notices)
{
    size_t count = 0;
    list_for_each(struct client, client, &core->notices, notice_link) {
        if (count == NOTICES_AT_ONCE)
            break;
        list_remove(&client->notice_link);
        client->notices_under_way++;
        notices[count++] = (struct notice){client, client->notices};
        client->notices = 0;
    }
    return count;
}

void engine_lock(struct engine *engine)
{
    pthread_mutex_lock(&engine->lock);
}

static void send_notices(const struct notice *notices, size_t count)
{
    for (size_t i = 0; i < count; i++)
        client_notify(notices[i].client, notices[i].kinds);
}

void engine_unlock(struct engine *engine)
{
    struct core *core = &engine->core;
    struct notice notices[NOTICES_AT_ONCE];
    size_t count;
    /* None may stay listed past the lock, which keeps its client alive. So many at once are rare. */
    while ((count = take_notices(core, notices)) == NOTICES_AT_ONCE)
        send_notices(notices, count);
    bool wakes_worker = engine_unpark_if(engine, needs_another_worker(engine));
    if (!engine->is_ticking && needs_ticks(engine, engine->attentive > wakes_worker))
        set_ticking(engine, true);
    if (!list_is_empty(&core->retired) || !list_is_empty(&core->pinning))
        pthread_cond_signal(&engine->reclaimer_needed);
    if ((core->state > BROKER_OPERATIONAL && core->unfinished == 0) ||
        (engine->outgoing && engine->outgoing->references == 0))
        pthread_cond_signal(&engine->loader_needed);
    pthread_mutex_unlock(&engine->lock);
    send_notices(notices, count);
    if (wakes_worker)
        sem_post(&engine->parking);
}

void engine_advance(struct engine *engine, enum broker_state state)
{
    if (state > engine->core.state)
        core_set_state(&engine->core, state);
    pthread_cond_signal(&engine->loader_needed);
}

void engine_drain(struct engine *engine)
{
    /* What clients have already put in their rings is still served. */
    admission_drain(&engine->core, clock_now());
    engine_advance(engine, BROKER_DRAINING);
}

void engine_heed_latch(struct engine *engine)
{
    if (fatal_latch_check(&engine->latch, NULL) != IMUX_OK)
        engine_advance(engine, BROKER_FAILED);
}

void engine_tick(struct engine *engine)
{
    uint64_t expirations;
    if (read(engine->timer, &expirations, sizeof expirations) < 0)
        return;
    int64_t now = clock_now();
    engine_lock(engine);
    scheduler_advance(&engine->core.scheduler, now);
    bool is_neglected = now - engine->last_look > ENGINE_TICK / 2;
    if (is_neglected)
        admission_drain(&engine->core, now);
    core_expire(&engine->core, now);
    core_keep_stopping(&engine->core);
    bool wakes_worker = engine_unpark_if(engine, is_neglected && engine_has_work(engine));
    if (!needs_ticks(engine, engine->attentive > 0))
        set_ticking(engine, false);
    engine_unlock(engine);
    if (wakes_worker)
        sem_post(&engine->parking);
}

imux_status engine_init(struct engine *engine, const struct config *config, struct status_page *page,
                        imux_error *error)
{
    /* The lock is held for well under a microsecond, so a thread that finds it taken spins first. */
    engine->lock = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
    list_init(&engine->errands);
    list_init(&engine->updates);
    list_init(&engine->changes);
    pthread_mutex_init(&engine->isolation, NULL);
    pthread_cond_init(&engine->reclaimer_needed, NULL);
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&engine->loader_needed, &monotonic);
    core_init(&engine->core, page, config->lane == LANE_NNG ? 0 : config->spin, clock_now());
    sem_init(&engine->parking, 0, 0);
    engine->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    return engine->timer >= 0 ? IMUX_OK : error_from_errno(error, "cannot create a timer");
}

void engine_destroy(struct engine *engine)
{
    if (engine->timer >= 0)
        close(engine->timer);
    sem_destroy(&engine->parking);
}
