#include "tests/stress/soak/actor.h"

#include <poll.h>

#include "tests/stress/soak/job.h"

/* The gaps within a burst lie around the broker's spin time, where the lanes change. */
enum { LONGEST_BURST = 48, LONGEST_GAP_US = 300, LONGEST_REST_US = 500000, REST_STEP_US = 20000 };

struct actor {
    size_t seat;
    uint64_t random;
    imux_client *client;
    int descriptor; /* -1 unless it is an event loop */
    struct job pending[WINDOW];
    uint64_t submitted, collected;
    struct job kept_job; /* its result must stay right, whatever happens to the broker */
    imux_result *kept;
};

static void let_go_of_kept(struct actor *actor)
{
    if (actor->kept && actor->kept->error.status == IMUX_OK)
        job_check_values(&actor->kept_job, actor->kept);
    imux_result_release(actor->kept);
    actor->kept = NULL;
}

static void keep(struct actor *actor, const struct job *job, imux_result *result)
{
    let_go_of_kept(actor);
    actor->kept_job = *job;
    actor->kept = result;
}

static imux_status await_result(const struct actor *actor, imux_result **result)
{
    if (actor->descriptor < 0)
        return imux_wait(actor->client, PATIENCE_MS, result, NULL);
    imux_status status = IMUX_WOULD_BLOCK;
    while (status == IMUX_WOULD_BLOCK &&
           poll(&(struct pollfd){actor->descriptor, POLLIN, 0}, 1, PATIENCE_MS) == 1)
        status = imux_poll(actor->client, result, NULL);
    return status;
}

static void collect(struct actor *actor)
{
    const struct job *job = &actor->pending[actor->collected++ % WINDOW];
    imux_result *result;
    int64_t deadline = clock_deadline(PATIENCE_MS);
    /* A wait that runs out of time takes a last look, which would hide a lost wake-up. */
    if (await_result(actor, &result) != IMUX_OK || clock_now() >= deadline)
        ck_abort_msg("request %" PRIu64 " of seat %zu is lost", job->number, actor->seat);
    job_conclude(job, result);
    keep(actor, job, result);
}

static void collect_down_to(struct actor *actor, uint64_t left)
{
    while (actor->submitted - actor->collected > left)
        collect(actor);
}

static void collect_all(struct actor *actor)
{
    imux_result *result;
    collect_down_to(actor, 0);
    if (imux_poll(actor->client, &result, NULL) != IMUX_WOULD_BLOCK)
        ck_abort_msg("seat %zu got a result again, with no request in flight", actor->seat);
}

static void start(struct actor *actor, struct job job)
{
    if (job_submit(actor->client, &job))
        actor->pending[actor->submitted++ % WINDOW] = job;
}

static void run_one(struct actor *actor, struct job job)
{
    int64_t deadline = clock_deadline(PATIENCE_MS);
    imux_result *result = job_infer(actor->client, &job);
    if (clock_now() >= deadline)
        ck_abort_msg("the wake-up for request %" PRIu64 " of seat %zu was lost", job.number, actor->seat);
    keep(actor, &job, result);
}

static void burst(struct actor *actor)
{
    uint64_t *random = &actor->random;
    uint64_t depth = 1 + test_random(random, WINDOW - 1), infer_share = test_random(random, 5);
    for (uint64_t left = 1 + test_random(random, LONGEST_BURST); left > 0; left--) {
        collect_down_to(actor, depth - 1);
        (test_random(random, 4) < infer_share ? run_one : start)(actor, job_plan(actor->seat, random));
        if (test_random(random, 4) == 0)
            usleep((useconds_t)test_random(random, LONGEST_GAP_US));
    }
    collect_all(actor);
}

static bool is_called(const struct actor *actor)
{
    return board->pause || board->seats[actor->seat].must_leave;
}

static void rest(struct actor *actor)
{
    uint64_t time = test_random(&actor->random, LONGEST_REST_US);
    usleep((useconds_t)(time % REST_STEP_US));
    for (uint64_t steps = time / REST_STEP_US; steps > 0 && !is_called(actor); steps--)
        usleep(REST_STEP_US);
    job_forget_deaths();
}

/* A full window first touches all the pages that a connection uses, so that its age does not show. */
static void halt(struct actor *actor, uint64_t pause)
{
    for (int i = 0; i < WINDOW; i++)
        start(actor, job_plan_largest(actor->seat));
    collect_all(actor);
    let_go_of_kept(actor);
    board->seats[actor->seat].pause = pause;
    while (board->pause == pause)
        usleep(REST_STEP_US);
}

static void act(void *argument)
{
    struct actor *actor = argument;
    imux_error error;
    job_forget_deaths();
    assert_ok(imux_connect(NULL, PATIENCE_MS, &actor->client, &error));
    if (actor->seat % 4 == 1)
        assert_ok(imux_descriptor(actor->client, &actor->descriptor, &error));
    while (!board->seats[actor->seat].must_leave) {
        uint64_t pause = board->pause;
        if (pause)
            halt(actor, pause);
        rest(actor);
        if (!is_called(actor))
            burst(actor);
    }
    imux_close(actor->client);
    let_go_of_kept(actor);
}

pid_t actor_start(size_t seat, uint64_t seed)
{
    board->seats[seat].must_leave = false;
    return process_fork(act, &(struct actor){.seat = seat, .random = seed, .descriptor = -1});
}
