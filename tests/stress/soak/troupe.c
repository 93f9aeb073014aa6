#include "tests/stress/soak/troupe.h"

#include <signal.h>
#include <sys/wait.h>

#include "tests/stress/soak/actor.h"
#include "tests/stress/soak/job.h"

#define LONGEST_PACE (250 * MILLISECOND)

enum { DECK_CAPACITY = 64 };

static const char config[] =
    "workers: 3\n"
    "classes: [{window: 32}]\n"
    "models:\n"
    "- {name: plain, path: plugins/witness.so, options: {record: witness}}\n"
    "- {name: batched, path: plugins/witness.so, options: {record: witness}, max_batch: 16, instances: 1,\n"
    "   pad: {x: {dimension: 1}}}\n"
    "- {name: affine, path: models/affine.onnx, options: {threads: 1}, max_batch: 16}\n";

pid_t actors[MAX_SEATS];
size_t seat_count;

static uint64_t random_state;
static int64_t pace; /* between events, on average */
static int64_t restarts;
static uint64_t versions[JOB_MODELS];
static int64_t stopped_until[MAX_SEATS];

static uint64_t draw(uint64_t bound)
{
    return test_random(&random_state, bound);
}

static void fill_seat(size_t seat)
{
    stopped_until[seat] = 0;
    actors[seat] = actor_start(seat, draw(UINT64_MAX));
}

static void continue_actor(size_t seat)
{
    if (stopped_until[seat])
        require(kill(actors[seat], SIGCONT) == 0);
    stopped_until[seat] = 0;
}

static void look_after_actors(void)
{
    for (size_t seat = 0; seat < seat_count; seat++) {
        int status;
        if (waitpid(actors[seat], &status, WNOHANG) != 0)
            ck_abort_msg("the client in seat %zu ended by itself, with wait status %#x", seat, status);
        if (clock_now() > stopped_until[seat])
            continue_actor(seat);
    }
}

static void pass(int64_t time)
{
    nanosleep((struct timespec[]){clock_timespec(time)}, NULL);
    look_after_actors();
}

static void start_daemon(void)
{
    restarts = 0;
    for (size_t model = 0; model < JOB_MODELS; model++)
        versions[model] = 1;
    broker_serve(config);
}

/* It prefers one that is in the middle of a burst, since most are resting. */
static size_t pick_seat(size_t spared_spacing)
{
    uint64_t numbers[MAX_SEATS];
    for (size_t seat = 0; seat < seat_count; seat++)
        numbers[seat] = board->seats[seat].numbers;
    size_t first = draw(seat_count), picked = 1;
    usleep(2000);
    for (size_t i = 0; i < seat_count; i++) {
        size_t seat = (first + i) % seat_count;
        if (spared_spacing && seat % spared_spacing == 0)
            continue;
        picked = seat;
        if (board->seats[seat].numbers != numbers[seat])
            break;
    }
    return picked;
}

static void kill_client(void)
{
    size_t seat = pick_seat(VETERAN_SPACING);
    process_kill(actors[seat]);
    fill_seat(seat);
}

static void stop_client(void)
{
    size_t seat = pick_seat(0);
    require(kill(actors[seat], SIGSTOP) == 0);
    stopped_until[seat] = clock_now() + (int64_t)draw(8 * (uint64_t)pace);
}

static void dismiss(size_t seat)
{
    continue_actor(seat);
    board->seats[seat].must_leave = true;
}

static void replace_client(void)
{
    size_t seat = pick_seat(VETERAN_SPACING);
    dismiss(seat);
    process_join(actors[seat]);
    fill_seat(seat);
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
                 ", \"options\": {\"record\": \"witness\", \"factor\": \"%" PRIu64 "\"}", ++versions[model]);
    snprintf(command, sizeof command, "{\"command\": \"reload\", \"model\": {\"name\": \"%s\"%s}}",
             job_model_names[model], options);
    assert_ok(imux_admin(NULL, command, PATIENCE_MS, &answer, &error));
    imux_free(answer);
}

static void kill_broker(void)
{
    pid_t victim = broker_pid;
    pick_seat(0);
    board->deaths.begun++;
    require(kill(victim, SIGKILL) == 0);
    eventually(kill(victim, 0) != 0);
    board->deaths.ended++;
    broker_await_restarts(++restarts);
}

static void end_daemon(void (*end)(void))
{
    pick_seat(0);
    board->deaths.begun++;
    end();
    board->deaths.ended++;
}

static void kill_daemon(void)
{
    end_daemon(broker_kill);
    start_daemon();
}

static void drain_daemon(void)
{
    board->drains.begun++;
    end_daemon(broker_stop);
    board->drains.ended++;
    start_daemon();
}

static struct event {
    const char *name;
    void (*cause)(void);
    size_t in_calm, in_storm; /* cards in the deck */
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

static size_t fill_deck(struct event **deck, bool is_calm)
{
    size_t size = 0;
    for (struct event *event = events; event < events + COUNT_OF(events); event++)
        for (size_t i = 0; i < (is_calm ? event->in_calm : event->in_storm); i++)
            deck[size++] = event;
    return size;
}

static void deal(int64_t time, bool is_calm)
{
    struct event *deck[DECK_CAPACITY];
    int64_t end = clock_now() + time;
    do {
        size_t size = fill_deck(deck, is_calm);
        pace = MIN(time / (int64_t)size + 1, LONGEST_PACE);
        while (size > 0) {
            size_t card = draw(size);
            pass((int64_t)draw(2 * (uint64_t)pace));
            deck[card]->cause();
            deck[card]->count++;
            deck[card] = deck[--size];
        }
    } while (clock_now() + time / 100 + pace * 4 < end);
}

void troupe_storm(int64_t time)
{
    deal(time, false);
}

void troupe_calm(int64_t time)
{
    deal(time, true);
}

void troupe_start(size_t seats, uint64_t seed)
{
    random_state = seed;
    start_daemon();
    while (seat_count < seats)
        fill_seat(seat_count++);
}

void troupe_halt(void)
{
    static uint64_t pauses;
    board->pause = ++pauses;
    for (size_t seat = 0; seat < seat_count; seat++)
        for (continue_actor(seat); board->seats[seat].pause != pauses;)
            pass(MILLISECOND);
    eventually(report_number("status.clients") == (int64_t)seat_count);
    ck_assert_int_eq(report_number("status.requests.in_flight"), 0);
    ck_assert_int_eq(report_number("status.restarts"), restarts);
}

void troupe_resume(void)
{
    board->pause = 0;
}

void troupe_dismiss(void)
{
    for (size_t seat = 0; seat < seat_count; seat++)
        dismiss(seat);
    for (size_t seat = 0; seat < seat_count; seat++)
        process_join(actors[seat]);
    eventually(report_number("status.clients") == 0);
}

void troupe_print_events(void)
{
    for (size_t i = 0; i < COUNT_OF(events); i++)
        printf("%s%" PRIu64 " %s", i ? ", " : "", events[i].count, events[i].name);
    printf("\n");
}
