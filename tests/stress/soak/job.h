/* One of a client's requests: how it is made, and what its result must be. */
#pragma once

#include "tests/stress/soak/shared_state.h"

enum job_model { PLAIN, BATCHED, AFFINE, JOB_MODELS };

enum { MAX_ROWS = 3, MAX_LENGTH = 256 };

extern const char *const job_model_names[JOB_MODELS];

struct job {
    size_t slot;
    uint64_t number; /* of its first row */
    enum job_model model;
    int64_t rows, length;
};

/* With nothing in flight: from now on, the brokers that have died so far excuse no failure. */
void job_forget_deaths(void);

struct job job_plan(size_t slot, uint64_t *random);

/* The largest that job_plan makes. */
struct job job_plan_largest(size_t slot);

/* Returns false if there will be no result. The result's `user` is the job's number. */
bool job_submit(imux_client *client, const struct job *job);

/* Checks the outcome, and returns the result if there is one. */
imux_result *job_infer(imux_client *client, const struct job *job);

/* Checks and counts the outcome. */
void job_check_outcome(const struct job *job, const imux_result *result);

void job_check_values(const struct job *job, const imux_result *result);
