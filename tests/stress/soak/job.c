#include "tests/stress/soak/job.h"

enum { AFFINE_LENGTH = 4 };

/* Longer than the library assumes, without looking, that its broker is still there. */
enum { TRUST_US = 3000 };

const char *const job_model_names[] = {[PLAIN] = "plain", [BATCHED] = "batched", [AFFINE] = "affine"};

struct draft {
    uint64_t tags[MAX_ROWS];
    union {
        uint32_t whole[MAX_ROWS * MAX_LENGTH];
        float real[MAX_ROWS * MAX_LENGTH];
    } x;
    imux_tensor inputs[2];
    imux_request request;
};

static uint64_t forgotten_deaths, forgotten_drains;

void job_forget_deaths(void)
{
    forgotten_deaths = shared->deaths.ended;
    forgotten_drains = shared->drains.ended;
    usleep(TRUST_US);
}

static struct job plan(size_t slot, enum job_model model, int64_t rows, int64_t length)
{
    uint64_t number = atomic_fetch_add(&shared->slots[slot].numbers, (uint64_t)rows);
    return (struct job){slot, number, model, rows, .length = model == AFFINE ? AFFINE_LENGTH : length};
}

struct job job_plan(size_t slot, uint64_t *random)
{
    enum job_model model = test_random(random, 8) ? test_random(random, 2) : AFFINE;
    int64_t rows = 1 + (int64_t)test_random(random, MAX_ROWS);
    return plan(slot, model, rows, 1 + (int64_t)test_random(random, test_random(random, 8) ? 8 : MAX_LENGTH));
}

struct job job_plan_largest(size_t slot)
{
    return plan(slot, PLAIN, MAX_ROWS, MAX_LENGTH);
}

static uint64_t tag_of(const struct job *job, int64_t row)
{
    return recorder_tag(job->slot, job->number + (uint64_t)row);
}

/* Small enough for a float to hold 2x + 1 exactly. */
static uint32_t element_of(const struct job *job, int64_t index)
{
    return (uint32_t)((job->number * MAX_SLOTS + job->slot) * 7919 + (uint64_t)index) % (1 << 22);
}

static const imux_request *write_request(const struct job *job, struct draft *draft)
{
    bool is_affine = job->model == AFFINE;
    for (int64_t row = 0; row < job->rows; row++)
        draft->tags[row] = tag_of(job, row);
    for (int64_t i = 0; i < job->rows * job->length; i++)
        if (is_affine)
            draft->x.real[i] = (float)element_of(job, i);
        else
            draft->x.whole[i] = element_of(job, i);
    draft->inputs[0] = TENSOR("x", is_affine ? IMUX_FLOAT32 : IMUX_INT32, &draft->x, job->rows, job->length);
    draft->inputs[1] = TENSOR("tag", IMUX_INT64, draft->tags, job->rows);
    draft->request = REQUEST(job_model_names[job->model], .inputs = draft->inputs,
                             .input_count = is_affine ? 1 : 2, .user = (void *)job->number);
    return &draft->request;
}

#define fail_job(job, format, ...)                                                                           \
    ck_abort_msg("request %" PRIu64 " of slot %zu, to model '%s', " format, (job)->number, (job)->slot,      \
                 job_model_names[(job)->model], ##__VA_ARGS__)

static void check_failure(const struct job *job, const imux_error *error)
{
    if (error->status == IMUX_BROKER_LOST && shared->deaths.begun > forgotten_deaths)
        shared->slots[job->slot].failed++;
    else if (error->status == IMUX_UNAVAILABLE && shared->drains.begun > forgotten_drains)
        shared->slots[job->slot].refused++;
    else if (error->status == IMUX_TIMEOUT)
        fail_job(job, "is lost: %s", error->message);
    else
        fail_job(job, "failed for no reason: %s (%s)", error->message, status_name(error->status));
}

/* Each reload sets a recorder's factor to its new version. */
void job_check_values(const struct job *job, const imux_result *result)
{
    const imux_tensor *y = imux_output(result, "y");
    if (!y || y->rank != 2 || y->shape[0] != job->rows || y->shape[1] != job->length)
        fail_job(job, "has the wrong shape");
    for (int64_t i = 0; i < job->rows * job->length; i++) {
        uint32_t x = element_of(job, i);
        uint32_t answer = recorder_answer(x, tag_of(job, i / job->length), (uint32_t)result->model_version);
        if (job->model == AFFINE ? ((float *)y->data)[i] != (float)(2 * x + 1)
                                 : ((uint32_t *)y->data)[i] != answer)
            fail_job(job, "has a wrong value at %" PRId64, i);
    }
}

static void check_runs(const struct job *job)
{
    for (int64_t row = 0; job->model != AFFINE && row < job->rows; row++)
        if (*recorder_entry(recorder, tag_of(job, row)) != tag_of(job, row))
            fail_job(job, "succeeded without running");
    if (recorder->reruns > 0)
        ck_abort_msg("a request was run twice");
}

void job_check_outcome(const struct job *job, const imux_result *result)
{
    if (result->user != (void *)job->number)
        fail_job(job, "was due, but the result of %" PRIuPTR " came %s", (uintptr_t)result->user,
                 (uintptr_t)result->user < job->number ? "again" : "out of order");
    if (result->error.status != IMUX_OK) {
        check_failure(job, &result->error);
        return;
    }
    job_check_values(job, result);
    check_runs(job);
    shared->slots[job->slot].succeeded++;
}

bool job_submit(imux_client *client, const struct job *job)
{
    struct draft draft;
    imux_error error;
    imux_status status = imux_submit(client, write_request(job, &draft), NULL, &error);
    /* A stopped broker lets the socket fill. */
    if (status != IMUX_OK && status != IMUX_WOULD_BLOCK)
        fail_job(job, "could not be submitted: %s (%s)", error.message, status_name(status));
    return status == IMUX_OK;
}

imux_result *job_infer(imux_client *client, const struct job *job)
{
    struct draft draft;
    imux_result *result;
    imux_error error;
    if (imux_infer(client, write_request(job, &draft), WAIT_LIMIT_MS, &result, &error) == IMUX_OK)
        job_check_outcome(job, result);
    else
        check_failure(job, &error);
    return result;
}
