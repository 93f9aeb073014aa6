#include "broker/executor/probe/trial.h"

#include <math.h>
#include <string.h>

#include "broker/executor/element.h"
#include "shared/util/error.h"
#include "shared/util/hash.h"
#include "shared/util/tensor.h"

/*
 * An output is blamed if each of this many batches moves it further than any of as many runs alone. Sampling
 * does that by chance once in C(24, 12), or 2.7 million, times.
 */
enum { ROUNDS = 12 };

imux_status trial_init(struct trial *trial, const struct loaded_model *model, imux_error *error)
{
    TRY(synthetic_request_init(&trial->alone, model, error));
    TRY(synthetic_request_init(&trial->repeated, model, error));
    TRY(synthetic_request_init(&trial->peer, model, error));
    trial->repeated.work.inputs = trial->alone.inputs;
    return probe_data_init(&trial->data, model, error);
}

void trial_destroy(struct trial *trial)
{
    struct synthetic_request *requests[] = {&trial->alone, &trial->repeated, &trial->peer};
    for (size_t i = 0; i < COUNT_OF(requests) && requests[i]->inputs; i++) {
        probe_data_free(requests[i]);
        synthetic_request_destroy(requests[i]);
    }
}

/* Running alone */

static void note_output(struct output_history *history, const imux_tensor *output)
{
    uint64_t shape_hash = hash_add(1, output->shape, output->rank * sizeof *output->shape),
             hash = hash_add(1, output->data, output->size);
    size_t count = element_is_float(output->dtype) ? element_count(output) : 0, finite = 0, saturated = 0;
    for (size_t i = 0; i < count; i++) {
        double element = fabs(element_get(output->dtype, output->data, i));
        finite += isfinite(element) != 0;
        saturated += element == 0 || fabs(element - 1) < 1e-3;
    }
    history->is_coarse |= 2 * saturated >= count;
    if (count > 0 && finite == 0)
        return;
    history->has_varied |= shape_hash == history->shape_hash && hash != history->hash;
    history->shape_hash = shape_hash;
    history->hash = hash;
}

imux_status trial_run_alone(struct trial *trial, struct probe_draw draw, imux_error *error)
{
    const struct loaded_model *model = trial->data.model;
    TRY(probe_data_draw(&trial->data, draw, &trial->alone, error));
    TRY(synthetic_request_run(model->instances[0], &trial->alone, NULL, error));
    for (size_t i = 0; i < model->signature.output_count; i++)
        note_output(&trial->outputs[i], &trial->alone.outputs[i]);
    return IMUX_OK;
}

/* Comparing */

/* Kernels sum in another order at another batch size; quantization noise is several times larger. */
static double tolerance(const struct trial *trial, imux_dtype dtype)
{
    if (dtype_bits(dtype) == 16)
        return 3e-2;
    return trial->data.model->signature.memory == IMUX_DEVICE ? 2e-3 : 2e-4;
}

/* The largest difference, relative to the largest value. Any between integers is infinite. */
static double difference(const imux_tensor *expected, const imux_tensor *got)
{
    if (expected->size == got->size && memcmp(expected->data, got->data, got->size) == 0)
        return 0;
    if (!element_is_plain(got->dtype))
        return INFINITY;
    double largest = 0, worst = 0;
    for (size_t i = 0; i < element_count(got); i++) {
        double a = element_get(got->dtype, expected->data, i), b = element_get(got->dtype, got->data, i);
        if (isfinite(a))
            largest = fmax(largest, fabs(a));
        if (a != b && !(isnan(a) && isnan(b)))
            worst = isfinite(a - b) && element_is_float(got->dtype) ? fmax(worst, fabs(a - b)) : INFINITY;
    }
    return worst ? worst / largest : 0;
}

/* How far the tested request's output is from what it was alone: 0 if within the tolerance. */
static imux_status measure(const struct trial *trial, size_t index, const char *circumstance, double *change,
                           imux_error *error)
{
    const imux_tensor *expected = &trial->alone.outputs[index], *got = &trial->repeated.outputs[index];
    if (!tensor_shapes_are_equal(expected, got))
        return error_set(error, IMUX_UNSUPPORTED, "output '%s' changes its shape %s", got->name,
                         circumstance);
    *change = difference(expected, got);
    if (*change <= tolerance(trial, got->dtype))
        *change = 0;
    return IMUX_OK;
}

/* One way of running the tested request in a batch, and what has come of it so far. */
struct encounter {
    bool subject_first;
    bool may_fail; /* a model may refuse extreme values, and in service the batch would then be taken apart */
    const char *circumstance;
    double most_alone[IMUX_MAX_TENSORS], least_batched[IMUX_MAX_TENSORS];
};

static imux_status repeat_alone(struct trial *trial, struct encounter *encounter, imux_error *error)
{
    TRY(synthetic_request_run(trial->data.model->instances[0], &trial->repeated, NULL, error));
    for (size_t i = 0; i < trial->data.model->signature.output_count; i++) {
        double change;
        TRY(measure(trial, i, "from run to run", &change, error));
        encounter->most_alone[i] = fmax(encounter->most_alone[i], change);
        if (change > 0 && !trial->sampled)
            trial->sampled = trial->repeated.outputs[i].name;
    }
    return IMUX_OK;
}

static imux_status run_batched(struct trial *trial, struct encounter *encounter, imux_error *error)
{
    struct synthetic_request *pair[] = {&trial->repeated, &trial->peer};
    imux_status status =
        synthetic_request_run(trial->data.model->instances[0], pair[!encounter->subject_first],
                              pair[encounter->subject_first], error);
    if (status != IMUX_OK && !encounter->may_fail)
        return status;
    for (size_t i = 0; i < trial->data.model->signature.output_count; i++) {
        double change = 0;
        if (status == IMUX_OK)
            TRY(measure(trial, i, encounter->circumstance, &change, error));
        encounter->least_batched[i] = fmin(encounter->least_batched[i], change);
    }
    return IMUX_OK;
}

/* The first output that the batch seems to move, or the number of outputs. */
static size_t find_suspect(const struct trial *trial, const struct encounter *encounter)
{
    size_t i = 0;
    while (i < trial->data.model->signature.output_count &&
           encounter->least_batched[i] <= encounter->most_alone[i])
        i++;
    return i;
}

static imux_status blame(const char *output, double change, const char *circumstance, imux_error *error)
{
    if (isinf(change))
        return error_set(error, IMUX_UNSUPPORTED, "output '%s' changes %s", output, circumstance);
    return error_set(error, IMUX_UNSUPPORTED, "output '%s' changes by %.2f%% %s", output, 100 * change,
                     circumstance);
}

imux_status trial_compare(struct trial *trial, struct probe_draw peer, bool is_first,
                          const char *circumstance, imux_error *error)
{
    const imux_signature *signature = &trial->data.model->signature;
    struct encounter encounter = {.subject_first = is_first,
                                  .may_fail = peer.may_fail || peer.scale != 1 || peer.cuts_masks,
                                  .circumstance = circumstance};
    for (size_t i = 0; i < signature->output_count; i++)
        encounter.least_batched[i] = INFINITY;
    TRY(probe_data_draw(&trial->data, peer, &trial->peer, error));
    for (int round = 0; round < ROUNDS; round++) {
        TRY(run_batched(trial, &encounter, error));
        if (find_suspect(trial, &encounter) == signature->output_count)
            return IMUX_OK;
        TRY(repeat_alone(trial, &encounter, error));
    }
    size_t suspect = find_suspect(trial, &encounter);
    if (suspect == signature->output_count)
        return IMUX_OK;
    trial->has_failed = true;
    return blame(signature->outputs[suspect].name, encounter.least_batched[suspect], circumstance, error);
}
