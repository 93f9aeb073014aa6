#include "tests/stress/soak/processes.h"

#include <signal.h>
#include <sys/wait.h>

#include "tests/stress/soak/client.h"
#include "tests/stress/soak/job.h"

#define LONGEST_PACE (250 * MILLISECOND)

enum { EVENT_POOL_CAPACITY = 64 };

static const char config[] =
    "workers: 3\n"
    "classes: [{window: 32}]\n"
    "models:\n"
    "- {name: plain, path: plugins/recorder.so, options: {record: recorder}}\n"
    "- {name: batched, path: plugins/recorder.so, options: {record: recorder}, max_batch: 16, instances: 1,\n"
    "   pad: {x: {dimension: 1}}}\n"
    "- {name: affine, path: models/affine.onnx, options: {threads: 1}, max_batch: 16}\n";

pid_t client_pids[MAX_SLOTS];
size_t client_count;

static uint64_t random_state;
static int64_t pace; /* between events, on average */
static int64_t restarts;
static uint64_t versions[JOB_MODELS];
static int64_t stopped_until[MAX_SLOTS];

static uint64_t draw(uint64_t bound)
{
    return test_random(&random_state, bound);
}

static void fill_slot(size_t slot)
{
    stopped_until[slot] = 0;
    client_pids[slot] = client_start(slot, draw(UINT64_MAX));
}

static void continue_client(size_t slot)
{
    if (stopped_until[slot])
        require(kill(client_pids[slot], SIGCONT) == 0);
    stopped_until[slot] = 0;
}

static void check_clients(void)
{
    for (size_t slot = 0; slot < client_count; slot++) {
        int status;
        if (waitpid(client_pids[slot], &status, WNOHANG) != 0)
            ck_abort_msg("the client in slot %zu ended by itself, with wait status %#x", slot, status);
        if (clock_now() > stopped_until[slot])
            continue_client(slot);
    }
}

static void pass(int64_t time)
{
    nanosleep((struct timespec[]){clock_timespec(time)}, NULL);
    check_clients();
}

static void start_daemon(void)
{
    restarts = 0;
    for (size_t model = 0; model < JOB_MODELS; model++)
        versions[model] = 1;
    broker_serve(config);
}

/* It prefers one that is in the middle of a burst, since most are resting. */
static size_t pick_slot(size_t spared_spacing)
{
    uint64_t numbers[MAX_SLOTS];
    for (size_t slot = 0; slot < client_count; slot++)
        numbers[slot] = shared->slots[slot].numbers;
    size_t first = draw(client_count), picked = 1;
    usleep(2000);
    for (size_t i = 0; i < client_count; i++) {
        size_t slot = (first + i) % client_count;
        if (spared_spacing && slot % spared_spacing == 0)
            continue;
        picked = slot;
        if (shared->slots[slot].numbers != numbers[slot])
            break;
    }
    return picked;
}

static void kill_client(void)
{
    size_t slot = pick_slot(LONG_LIVED_SPACING);
    process_kill(client_pids[slot]);
    fill_slot(slot);
}

static void stop_client(void)
{
    size_t slot = pick_slot(0);
    require(kill(client_pids[slot], SIGSTOP) == 0);
    stopped_until[slot] = clock_now() + (int64_t)draw(8 * (uint64_t)pace);
}

static void ask_to_leave(size_t slot)
{
    continue_client(slot);
    shared->slots[slot].must_leave = true;
}

static void replace_client(void)
{
    size_t slot = pick_slot(LONG_LIVED_SPACING);
    ask_to_leave(slot);
    process_join(client_pids[slot]);
    fill_slot(slot);
}

static void stop_broker(void)
{
    broker_pause();
    pass((int64_t)draw(2 * (uint64_t)pace));
    require(kill(broker_pid, SIGCONT) == 0);
}

static void reload(void)
{
    enum job_model model = draw(JOB_MODELS);
    char options[128] = "", command[256], *answer;
    imux_error error;
    if (model != AFFINE)
        snprintf(options, sizeof options,
                 ", \"options\": {\"record\": \"recorder\", \"factor\": \"%" PRIu64 "\"}", ++versions[model]);
    snprintf(command, sizeof command, "{\"command\": \"reload\", \"model\": {\"name\": \"%s\"%s}}",
             job_model_names[model], options);
    assert_ok(imux_admin(NULL, command, WAIT_LIMIT_MS, &answer, &error));
    imux_free(answer);
}

static void kill_broker(void)
{
    pid_t victim = broker_pid;
    pick_slot(0);
    shared->deaths.begun++;
    require(kill(victim, SIGKILL) == 0);
    eventually(kill(victim, 0) != 0);
    shared->deaths.ended++;
    broker_await_restarts(++restarts);
}

static void end_daemon(void (*end)(void))
{
    pick_slot(0);
    shared->deaths.begun++;
    end();
    shared->deaths.ended++;
}

static void kill_daemon(void)
{
    end_daemon(broker_kill);
    start_daemon();
}

static void drain_daemon(void)
{
    shared->drains.begun++;
    end_daemon(broker_stop);
    shared->drains.ended++;
    start_daemon();
}

static struct event {
    const char *name;
    void (*cause)(void);
    size_t in_steady_phase, in_crash_phase; /* how often it happens in one pass */
    uint64_t count;
} events[] = {
    {"client kills", kill_client, 4, 8, 0},
    {"client stops", stop_client, 4, 8, 0},
    {"client exits", replace_client, 1, 1, 0},
    {"broker stops", stop_broker, 1, 2, 0},
    {"reloads", reload, 2, 4, 0},
    {"broker kills", kill_broker, 0, 3, 0},
    {"daemon kills", kill_daemon, 0, 1, 0},
    {"daemon drains", drain_daemon, 0, 1, 0},
};

static size_t fill_event_pool(struct event **event_pool, bool is_steady)
{
    size_t size = 0;
    for (struct event *event = events; event < events + COUNT_OF(events); event++)
        for (size_t i = 0; i < (is_steady ? event->in_steady_phase : event->in_crash_phase); i++)
            event_pool[size++] = event;
    return size;
}

static void cause_events(int64_t time, bool is_steady)
{
    struct event *event_pool[EVENT_POOL_CAPACITY];
    int64_t end = clock_now() + time;
    do {
        size_t size = fill_event_pool(event_pool, is_steady);
        pace = MIN(time / (int64_t)size + 1, LONGEST_PACE);
        while (size > 0) {
            size_t index = draw(size);
            pass((int64_t)draw(2 * (uint64_t)pace));
            event_pool[index]->cause();
            event_pool[index]->count++;
            event_pool[index] = event_pool[--size];
        }
    } while (clock_now() + time / 100 + pace * 4 < end);
}

void processes_run_crash_phase(int64_t time)
{
    cause_events(time, false);
}

void processes_run_steady_phase(int64_t time)
{
    cause_events(time, true);
}

void processes_start(size_t slots, uint64_t seed)
{
    random_state = seed;
    start_daemon();
    while (client_count < slots)
        fill_slot(client_count++);
}

void processes_halt(void)
{
    static uint64_t pauses;
    shared->pause = ++pauses;
    for (size_t slot = 0; slot < client_count; slot++)
        for (continue_client(slot); shared->slots[slot].pause != pauses;)
            pass(MILLISECOND);
    eventually(report_number("status.clients") == (int64_t)client_count);
    ck_assert_int_eq(report_number("status.requests.in_flight"), 0);
    ck_assert_int_eq(report_number("status.restarts"), restarts);
}

void processes_resume(void)
{
    shared->pause = 0;
}

void processes_finish(void)
{
    for (size_t slot = 0; slot < client_count; slot++)
        ask_to_leave(slot);
    for (size_t slot = 0; slot < client_count; slot++)
        process_join(client_pids[slot]);
    eventually(report_number("status.clients") == 0);
}

void processes_print_events(void)
{
    for (size_t i = 0; i < COUNT_OF(events); i++)
        printf("%s%" PRIu64 " %s", i ? ", " : "", events[i].count, events[i].name);
    printf("\n");
}
