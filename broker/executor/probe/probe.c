#include "broker/executor/probe/probe.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "broker/executor/element.h"
#include "broker/executor/probe/search.h"
#include "broker/executor/probe/trimming.h"
#include "shared/util/error.h"
#include "shared/util/log.h"
#include "shared/util/tensor.h"

/*
 * An output is blamed if each of this many batches moves it further than any of as many runs alone. Sampling
 * does that by chance once in C(24, 12), or 2.7 million, times.
 */
enum { ROUNDS = 12 };

struct probe {
    struct loaded_model *model;
    struct instance *instance;
    struct probe_data data;
    struct synthetic_request alone;    /* the tested request's outputs when it runs by itself */
    struct synthetic_request repeated; /* the same inputs again */
    struct synthetic_request peer_row;
    const char *sampled; /* the first output that was seen to vary by itself */
};

/* Kernels sum in another order at another batch size; quantization noise is several times larger. */
static double tolerance(const struct probe *probe, imux_dtype dtype)
{
    if (dtype_bits(dtype) == 16)
        return 3e-2;
    return probe->model->signature.memory == IMUX_DEVICE ? 2e-3 : 2e-4;
}

/* The largest difference, relative to the largest value. Any between integers is infinite. */
static double difference(const imux_tensor *expected, const imux_tensor *got)
{
    if (memcmp(expected->data, got->data, got->size) == 0)
        return 0;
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
static imux_status measure(const struct probe *probe, size_t index, const char *circumstance, double *change,
                           imux_error *error)
{
    const imux_tensor *expected = &probe->alone.outputs[index], *got = &probe->repeated.outputs[index];
    if (!tensor_shapes_are_equal(expected, got))
        return error_set(error, IMUX_UNSUPPORTED, "output '%s' changes its shape %s", got->name,
                         circumstance);
    *change = difference(expected, got);
    if (*change <= tolerance(probe, got->dtype))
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

static imux_status repeat_alone(struct probe *probe, struct encounter *encounter, imux_error *error)
{
    TRY(synthetic_request_run(probe->instance, &probe->repeated, NULL, error));
    for (size_t i = 0; i < probe->model->signature.output_count; i++) {
        double change;
        TRY(measure(probe, i, "from run to run", &change, error));
        encounter->most_alone[i] = fmax(encounter->most_alone[i], change);
        if (change > 0 && !probe->sampled)
            probe->sampled = probe->repeated.outputs[i].name;
    }
    return IMUX_OK;
}

static imux_status run_batched(struct probe *probe, struct encounter *encounter, imux_error *error)
{
    struct synthetic_request *pair[] = {&probe->repeated, &probe->peer_row};
    imux_status status = synthetic_request_run(probe->instance, pair[!encounter->subject_first],
                                               pair[encounter->subject_first], error);
    if (status != IMUX_OK && !encounter->may_fail)
        return status;
    for (size_t i = 0; i < probe->model->signature.output_count; i++) {
        double change = 0;
        if (status == IMUX_OK)
            TRY(measure(probe, i, encounter->circumstance, &change, error));
        encounter->least_batched[i] = fmin(encounter->least_batched[i], change);
    }
    return IMUX_OK;
}

/* The first output that the batch seems to move, or the number of outputs. */
static size_t find_suspect(const struct probe *probe, const struct encounter *encounter)
{
    size_t i = 0;
    while (i < probe->model->signature.output_count &&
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

static imux_status try_with_peer_row(struct probe *probe, struct probe_draw peer_row, bool subject_first,
                                     const char *circumstance, imux_error *error)
{
    const imux_signature *signature = &probe->model->signature;
    struct encounter encounter = {.subject_first = subject_first,
                                  .may_fail = peer_row.scale != 1 || peer_row.cuts_masks,
                                  .circumstance = circumstance};
    for (size_t i = 0; i < signature->output_count; i++)
        encounter.least_batched[i] = INFINITY;
    TRY(probe_data_draw(&probe->data, peer_row, &probe->peer_row, error));
    size_t suspect = 0;
    for (int round = 0; round < ROUNDS; round++) {
        TRY(repeat_alone(probe, &encounter, error));
        TRY(run_batched(probe, &encounter, error));
        if ((suspect = find_suspect(probe, &encounter)) == signature->output_count)
            return IMUX_OK;
    }
    return blame(signature->outputs[suspect].name, encounter.least_batched[suspect], circumstance, error);
}

static imux_status run_alone(struct probe *probe, struct probe_draw draw, imux_error *error)
{
    TRY(probe_data_draw(&probe->data, draw, &probe->alone, error));
    probe->repeated.work.inputs = probe->alone.inputs;
    return synthetic_request_run(probe->instance, &probe->alone, NULL, error);
}

static imux_status probe_rows(struct probe *probe, int64_t rows, enum probe_size size, imux_error *error)
{
    static const char beside[] = "with the other rows of its batch";
    TRY(run_alone(probe, (struct probe_draw){.rows = rows, .size = size, .scale = 1}, error));
    TRY(try_with_peer_row(probe, (struct probe_draw){.rows = 3, .size = size, .scale = 1, .seed = 3}, true,
                          beside, error));
    TRY(try_with_peer_row(
        probe, (struct probe_draw){.rows = 1, .size = size, .scale = 1, .seed = 5, .cuts_masks = true}, true,
        beside, error));
    TRY(try_with_peer_row(probe, (struct probe_draw){.rows = 2, .size = size, .scale = 100, .seed = 7}, false,
                          beside, error));
    return try_with_peer_row(probe,
                             (struct probe_draw){.rows = 1, .size = size, .scale = INFINITY, .seed = 11},
                             rows == 1, beside, error);
}

static imux_status probe_batching(struct probe *probe, imux_error *error)
{
    TRY(batch_rules_check_signature(&probe->model->signature, error));
    TRY(probe_search(&probe->data, &probe->alone, error));
    TRY(probe_rows(probe, 1, PROBE_SHORT, error));
    return probe_rows(probe, 2, PROBE_LONG, error);
}

static imux_status probe_padding(struct probe *probe, imux_error *error)
{
    static const char padded[] = "when its inputs are padded";
    struct probe_draw longer = {.rows = 2, .size = PROBE_LONG_WHERE_PADDED, .scale = 1, .seed = 3};
    TRY(run_alone(probe, (struct probe_draw){.rows = 1, .size = PROBE_SHORT, .scale = 1}, error));
    TRY(probe_data_draw(&probe->data, longer, &probe->peer_row, error));
    TRY(synthetic_request_run(probe->instance, &probe->peer_row, NULL, error));
    TRY(probe_trimming(&probe->model->batching, &probe->alone, &probe->peer_row, error));
    probe->model->batching.pads = true;
    TRY(try_with_peer_row(probe, longer, true, padded, error));
    return try_with_peer_row(probe, longer, false, padded, error);
}

static imux_status conclude(const struct probe *probe, imux_error *error)
{
    const struct loaded_model *model = probe->model;
    if (fatal_latch_check(model->latch, error) != IMUX_OK) {
        log_line("model '%s' failed on made-up inputs; give valid ones under 'probe' in the config",
                 model->config->name);
        return error->status;
    }
    if (model->batching.refusal.status != IMUX_OK)
        log_line("model '%s' %s", model->config->name, model->batching.refusal.message);
    if (probe->sampled && model->batching.max_rows > 1)
        log_line(
            "model '%s' has random outputs, such as '%s', whose noise could hide the influence of a batch",
            model->config->name, probe->sampled);
    return IMUX_OK;
}

static void experiment(struct probe *probe)
{
    struct batch_rules *batching = &probe->model->batching;
    bool wants_padding = batching->pads;
    imux_error refusal;
    batching->pads = false;
    if (probe_batching(probe, &refusal) != IMUX_OK) {
        batching->max_rows = 1;
        error_add_context(&refusal, "is not batched");
        batching->refusal = refusal;
    } else if (wants_padding && probe_padding(probe, &refusal) != IMUX_OK) {
        batching->pads = false;
        error_add_context(&refusal, "is batched only at equal lengths");
        batching->refusal = refusal;
    }
}

imux_status probe_model(struct loaded_model *model, imux_error *error)
{
    struct probe *probe = calloc(1, sizeof *probe);
    if (!probe)
        return error_from_errno(error, "cannot allocate the probe");
    probe->model = model;
    probe->instance = model->instances[0];
    struct synthetic_request *requests[] = {&probe->alone, &probe->repeated, &probe->peer_row};
    for (size_t i = 0; i < COUNT_OF(requests); i++)
        synthetic_request_init(requests[i], model);
    imux_status status = probe_data_init(&probe->data, model, error);
    if (status == IMUX_OK && model->batching.max_rows > 1) {
        experiment(probe);
        status = conclude(probe, error);
    } else if (status == IMUX_OK && model->batching.pads) {
        log_line("model '%s' has 'pad', which does nothing without a max_batch above 1", model->config->name);
    }
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        probe_data_free(requests[i]);
        synthetic_request_free_outputs(requests[i]);
    }
    free(probe);
    return status;
}
