#include "tests/stress/soak/client.h"

#include <poll.h>

#include "tests/stress/soak/job.h"

/* The gaps within a burst lie around the broker's spin time, where the lanes change. */
enum { LONGEST_BURST = 48, LONGEST_GAP_US = 300, LONGEST_REST_US = 500000, REST_STEP_US = 20000 };

struct client {
    size_t slot;
    uint64_t random;
    imux_client *client;
    int descriptor; /* -1 unless it is an event loop */
    struct job pending[WINDOW];
    uint64_t submitted, collected;
    struct job kept_job; /* its result must stay right, whatever happens to the broker */
    imux_result *kept;
};

static void let_go_of_kept(struct client *client)
{
    if (client->kept && client->kept->error.status == IMUX_OK)
        job_check_values(&client->kept_job, client->kept);
    imux_result_release(client->kept);
    client->kept = NULL;
}

static void keep(struct client *client, const struct job *job, imux_result *result)
{
    let_go_of_kept(client);
    client->kept_job = *job;
    client->kept = result;
}

static imux_status await_result(const struct client *client, imux_result **result)
{
    if (client->descriptor < 0)
        return imux_wait(client->client, WAIT_LIMIT_MS, result, NULL);
    imux_status status = IMUX_WOULD_BLOCK;
    while (status == IMUX_WOULD_BLOCK &&
           poll(&(struct pollfd){client->descriptor, POLLIN, 0}, 1, WAIT_LIMIT_MS) == 1)
        status = imux_poll(client->client, result, NULL);
    return status;
}

static void collect(struct client *client)
{
    const struct job *job = &client->pending[client->collected++ % WINDOW];
    imux_result *result;
    int64_t deadline = clock_deadline(WAIT_LIMIT_MS);
    /* A wait that runs out of time takes a last look, which would hide a lost wake-up. */
    if (await_result(client, &result) != IMUX_OK || clock_now() >= deadline)
        ck_abort_msg("request %" PRIu64 " of slot %zu is lost", job->number, client->slot);
    job_check_outcome(job, result);
    keep(client, job, result);
}

static void collect_down_to(struct client *client, uint64_t left)
{
    while (client->submitted - client->collected > left)
        collect(client);
}

static void collect_all(struct client *client)
{
    imux_result *result;
    collect_down_to(client, 0);
    if (imux_poll(client->client, &result, NULL) != IMUX_WOULD_BLOCK)
        ck_abort_msg("slot %zu got a result again, with no request in flight", client->slot);
}

static void start(struct client *client, struct job job)
{
    if (job_submit(client->client, &job))
        client->pending[client->submitted++ % WINDOW] = job;
}

static void run_one(struct client *client, struct job job)
{
    int64_t deadline = clock_deadline(WAIT_LIMIT_MS);
    imux_result *result = job_infer(client->client, &job);
    if (clock_now() >= deadline)
        ck_abort_msg("the wake-up for request %" PRIu64 " of slot %zu was lost", job.number, client->slot);
    keep(client, &job, result);
}

static void burst(struct client *client)
{
    uint64_t *random = &client->random;
    uint64_t depth = 1 + test_random(random, WINDOW - 1), infer_share = test_random(random, 5);
    for (uint64_t left = 1 + test_random(random, LONGEST_BURST); left > 0; left--) {
        collect_down_to(client, depth - 1);
        (test_random(random, 4) < infer_share ? run_one : start)(client, job_plan(client->slot, random));
        if (test_random(random, 4) == 0)
            usleep((useconds_t)test_random(random, LONGEST_GAP_US));
    }
    collect_all(client);
}

static bool is_called(const struct client *client)
{
    return shared->pause || shared->slots[client->slot].must_leave;
}

static void rest(struct client *client)
{
    uint64_t time = test_random(&client->random, LONGEST_REST_US);
    usleep((useconds_t)(time % REST_STEP_US));
    for (uint64_t steps = time / REST_STEP_US; steps > 0 && !is_called(client); steps--)
        usleep(REST_STEP_US);
    job_forget_deaths();
}

/* A full window first touches all the pages that a connection uses, so that its age does not show. */
static void halt(struct client *client, uint64_t pause)
{
    for (int i = 0; i < WINDOW; i++)
        start(client, job_plan_largest(client->slot));
    collect_all(client);
    let_go_of_kept(client);
    shared->slots[client->slot].pause = pause;
    while (shared->pause == pause)
        usleep(REST_STEP_US);
}

static void run_client(void *argument)
{
    struct client *client = argument;
    imux_error error;
    job_forget_deaths();
    assert_ok(imux_connect(NULL, WAIT_LIMIT_MS, &client->client, &error));
    if (client->slot % 4 == 1)
        assert_ok(imux_descriptor(client->client, &client->descriptor, &error));
    while (!shared->slots[client->slot].must_leave) {
        uint64_t pause = shared->pause;
        if (pause)
            halt(client, pause);
        rest(client);
        if (!is_called(client))
            burst(client);
    }
    imux_close(client->client);
    let_go_of_kept(client);
}

pid_t client_start(size_t slot, uint64_t seed)
{
    shared->slots[slot].must_leave = false;
    return process_fork(run_client, &(struct client){.slot = slot, .random = seed, .descriptor = -1});
}
