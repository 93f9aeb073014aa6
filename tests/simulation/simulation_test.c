/*
 * A deterministic simulation. A seed decides every step of the clients, the workers, the loader, the updater,
 * the reclaimer and the clock, and the broker's invariants are checked after each. A new feature adds its
 * action here.
 */
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "shared/util/text.h"
#include "tests/simulation/clients.h"
#include "tests/simulation/invariants.h"
#include "tests/simulation/operator.h"

enum { STEPS = 10000, USUAL_SEEDS = 12 };

struct world world;

/* In memory, since every weight update is synced. */
static char folder[] = "/dev/shm/infermux-simulation-XXXXXX";
static char plugin[PATH_MAX];

static void start_batch(void)
{
    struct batch *batch = &world.batches[draw(WORKERS)];
    struct job *job = scheduler_next(&core->scheduler);
    if (!job || batch->count > 0)
        return;
    const struct model_version *version = version_of(job->queue);
    threadless_start_batch(&world.broker, job, batch, world.now);
    verify(!version->queue.is_paused && batch->rows <= version->loaded.batching.max_rows);
    world.events[BATCHED] += batch->count > 1;
    world.events[RAN_ON_OLD_VERSION] += version != version->model->current;
}

static void finish_batch(void)
{
    struct batch *batch = &world.batches[draw(WORKERS)];
    if (batch->count == 0)
        return;
    threadless_finish_batch(&world.broker, batch, world.now);
    world.events[BATCH_SPLIT] += batch->was_split;
    batch->count = 0;
}

static void pass_time(void)
{
    world.now += (int64_t)draw(one_in(30) ? 30 * MILLISECOND : 60 * MICROSECOND);
    scheduler_advance(&core->scheduler, world.now);
    core_expire(core, world.now);
}

static void poll_rings(void)
{
    if (!polling_continue(polling, &(struct spinner){.now = world.now}, 0))
        return;
    polling_poll(polling, world.now);
    for (size_t i = 0; i < core->polled.count; i++)
        verify(world.now - core->polled.entries[i].client->intake.last_active <=
               polling->spin + 30 * MILLISECOND);
}

static void step_tasks(void)
{
    operator_step();
}

static void update_weights(void)
{
    operator_update_weights(clients_pick());
}

static void reclaim(void)
{
    reclaimer_step(&world.broker.reclaimer);
}

static const struct action {
    void (*take)(void);
    uint64_t weight;
} actions[] = {
    {clients_submit, 300}, {clients_deliver, 250}, {clients_collect, 100}, {clients_cancel, 15},
    {clients_die, 3},      {start_batch, 100},     {finish_batch, 80},     {poll_rings, 80},
    {pass_time, 60},       {reclaim, 10},          {step_tasks, 20},       {operator_change_model, 10},
    {update_weights, 4},   {operator_settle, 5},   {operator_evict, 2},
};

/* The engine's effects are carried out as the lock is released. */
static void take_step(void (*action)(void))
{
    world.step++;
    action();
    invariants_check();
    clients_observe();
    engine_unlock(&world.broker.engine);
    engine_lock(&world.broker.engine);
}

/* Each seed has a mix of its own, so that some runs have long queues, and others many reloads or few deaths.
 */
static void take_random_steps(void)
{
    uint64_t limits[COUNT_OF(actions)], total = 0;
    for (size_t i = 0; i < COUNT_OF(actions); i++)
        limits[i] = total += actions[i].weight << draw(3);
    while (world.step < STEPS) {
        size_t chosen = 0;
        for (uint64_t drawn = draw(total); drawn >= limits[chosen];)
            chosen++;
        take_step(actions[chosen].take);
    }
}

/* Once the clients stop sending, everything must end, and leave nothing behind. */
static void wind_down(void)
{
    while (clients_catch_up() || core->unfinished > 0) {
        void (*const steps[])(void) = {poll_rings, start_batch, finish_batch, pass_time, step_tasks};
        verify(world.step < 2 * STEPS);
        for (size_t i = 0; i < COUNT_OF(steps); i++)
            take_step(steps[i]);
    }
    operator_finish();
    clients_finish();
    while (reclaimer_step(&world.broker.reclaimer))
        ;
    verify(list_is_empty(&core->clients) && core->page->clients == 0 && core->polled.count == 0);
}

static void remove_saved_weights(void)
{
    for (size_t i = 0; i < MODELS; i++) {
        char path[32];
        snprintf(path, sizeof path, "socket.%s.weights", model_names[i]);
        unlink(path);
    }
}

static void simulate(uint64_t seed)
{
    remove_saved_weights();
    memset(&world, 0, sizeof world);
    world.seed = world.random = seed;
    world.now = SECOND;
    world.plugin = plugin;
    threadless_open(&world.broker, "config.yaml", "socket");
    polling->last_active = 0;
    core->scheduler.shared_workers = 1 + (uint32_t)draw(WORKERS);
    operator_start();
    take_random_steps();
    wind_down();
    threadless_close(&world.broker);
}

static uint64_t setting(const char *variable, uint64_t usual)
{
    const char *text = getenv(variable);
    return text ? strtoull(text, NULL, 10) : usual;
}

START_TEST(every_invariant_holds_after_every_step)
{
    uint64_t first = setting("INFERMUX_TEST_SEED", 0), count = setting("INFERMUX_TEST_SEEDS", USUAL_SEEDS);
    uint64_t events[EVENTS] = {0};
    for (uint64_t seed = first; seed < first + count; seed++) {
        simulate(seed);
        for (int event = 0; event < EVENTS; event++)
            events[event] += world.events[event];
    }
    for (int event = 0; count >= USUAL_SEEDS && event < EVENTS; event++)
        ck_assert_msg(events[event] > 0, "no run met event %d of world.h", event);
}
END_TEST

START_TEST(a_seed_always_gives_the_same_run)
{
    uint64_t traces[3];
    for (size_t i = 0; i < COUNT_OF(traces); i++) {
        simulate(i / 2);
        traces[i] = world.trace;
    }
    ck_assert(traces[0] == traces[1] && traces[1] != traces[2]);
}
END_TEST

static void enter_folder(void)
{
    char program[PATH_MAX];
    ck_assert(realpath("/proc/self/exe", program) && mkdtemp(folder) && chdir(folder) == 0);
    text_append(plugin, sizeof plugin, "%s/plugins/linear.so", dirname(program));
    FILE *config = fopen("config.yaml", "we");
    ck_assert_ptr_nonnull(config);
    fprintf(config, "{device: cpu, workers: %d, models: [], classes: [\n", WORKERS);
    for (int class = 0; class < CLASSES; class ++)
        fprintf(
            config,
            "{name: c%d, window: %d, priority: %d, weight: %d, host_arena: {input: 64KiB, output: 64KiB}},\n",
            class, WINDOW, class, 1 + class);
    fputs("]}\n", config);
    fclose(config);
}

static void leave_folder(void)
{
    remove_saved_weights();
    unlink("config.yaml");
    rmdir(folder);
}

/* The broker logs each change. A sanitizer writes to the descriptor itself, which stays as it is. */
static void discard_log(void)
{
    stderr = fopen("/dev/null", "we");
}

Suite *test_suite(void)
{
    Suite *suite = suite_create("simulation");
    TCase *tests = tcase_create("simulation");
    tcase_set_timeout(tests, 60.0 + 10.0 * (double)setting("INFERMUX_TEST_SEEDS", USUAL_SEEDS));
    tcase_add_unchecked_fixture(tests, enter_folder, leave_folder);
    tcase_add_checked_fixture(tests, discard_log, NULL);
    tcase_add_test(tests, every_invariant_holds_after_every_step);
    tcase_add_test(tests, a_seed_always_gives_the_same_run);
    suite_add_tcase(suite, tests);
    return suite;
}
