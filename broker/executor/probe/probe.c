#include "broker/executor/probe/probe.h"

#include <math.h>
#include <stdlib.h>

#include "broker/executor/batch_decision.h"
#include "broker/executor/probe/search.h"
#include "broker/executor/probe/trial.h"
#include "broker/executor/probe/trimming.h"
#include "broker/executor/weights.h"
#include "shared/util/error.h"
#include "shared/util/log.h"

/* An influence that changes one label in twenty shows in all but one of 10,000 probes of this many rows. */
enum { COARSE_ROUNDS = 12, COARSE_ROWS = 16 };

/* Large rows have many elements that may change, and would take long. */
#define COARSE_BYTES (64 * KIB)

#define DRAW(...) ((struct probe_draw){.scale = 1, __VA_ARGS__})

static const char beside_others[] = "with the other rows of its batch",
                  when_padded[] = "when its inputs are padded";

/* The first output with rows that has never varied, or NULL. */
static const char *find_constant_output(const struct trial *trial)
{
    const struct loaded_model *model = trial->data.model;
    for (size_t i = 0; i < model->signature.output_count; i++)
        if (!trial->outputs[i].has_varied && model->batching.layout.outputs[i].row_axis != NO_AXIS)
            return model->signature.outputs[i].name;
    return NULL;
}

static bool needs_more_rows(const struct trial *trial)
{
    bool is_coarse = false;
    for (size_t i = 0; i < trial->data.model->signature.output_count; i++)
        is_coarse |= trial->outputs[i].is_coarse;
    return is_coarse || find_constant_output(trial);
}

/* Many rows at several scales, some of which bring a label near to changing, or a value out of saturation. */
static imux_status probe_coarse_outputs(struct trial *trial, struct probe_draw peer, const char *circumstance,
                                        imux_error *error)
{
    static const double scales[] = {1, 0.01, 1, 100};
    const struct loaded_model *model = trial->data.model;
    size_t bytes = 1;
    for (size_t i = 0; i < model->signature.input_count; i++)
        bytes += trial->alone.inputs[i].size;
    int64_t room = (int64_t)model->batching.max_rows - peer.rows,
            rows = MAX(1, MIN(MIN(COARSE_ROWS, room), (int64_t)(COARSE_BYTES / bytes)));
    for (unsigned round = 0; round < COARSE_ROUNDS && needs_more_rows(trial); round++) {
        struct probe_draw subject = {
            .rows = rows, .scale = scales[round % COUNT_OF(scales)], .seed = 20 + round};
        peer.seed = 40 + round;
        peer.may_fail = true;
        peer.scale = circumstance == beside_others && round % 3 == 2 ? 100 : 1;
        if (trial_run_alone(trial, subject, error) == IMUX_OK)
            TRY(trial_compare(trial, peer, round % 3 != 1, circumstance, error));
    }
    return IMUX_OK;
}

static imux_status probe_rows_of(struct trial *trial, int64_t rows, enum probe_size size, imux_error *error)
{
    TRY(trial_run_alone(trial, DRAW(.rows = rows, .size = size, .seed = 1), error));
    TRY(trial_run_alone(trial, DRAW(.rows = rows, .size = size), error));
    TRY(trial_compare(trial, DRAW(.rows = 3, .size = size, .seed = 3), true, beside_others, error));
    TRY(trial_compare(trial, DRAW(.rows = 1, .size = size, .seed = 5, .cuts_masks = true), true,
                      beside_others, error));
    TRY(trial_compare(trial, (struct probe_draw){.rows = 2, .size = size, .scale = 100, .seed = 7}, false,
                      beside_others, error));
    return trial_compare(trial, (struct probe_draw){.rows = 1, .size = size, .scale = INFINITY, .seed = 11},
                         rows == 1, beside_others, error);
}

static imux_status probe_rows(struct trial *trial, imux_error *error)
{
    TRY(probe_rows_of(trial, 1, PROBE_SHORT, error));
    TRY(probe_coarse_outputs(trial, DRAW(.rows = 3), beside_others, error));
    return probe_rows_of(trial, 2, PROBE_LONG, error);
}

/* `layout` is NULL if it is already known how outputs are trimmed. */
static imux_status probe_padding(struct trial *trial, struct batch_layout *layout, imux_error *error)
{
    const struct batch_layout *known = &trial->data.model->batching.layout;
    struct probe_draw longer = DRAW(.rows = 1, .size = PROBE_LONG_WHERE_PADDED, .seed = 3);
    TRY(trial_run_alone(trial, DRAW(.rows = 1), error));
    if (layout) {
        TRY(probe_data_draw(&trial->data, longer, &trial->peer, error));
        TRY(synthetic_request_run(trial->data.model->instances[0], &trial->peer, NULL, error));
        TRY(probe_trimming(layout, &trial->alone, &trial->peer, error));
    }
    TRY(trial_compare(trial, longer, true, when_padded, error));
    TRY(trial_run_alone(trial, DRAW(.rows = 1, .seed = 1, .cuts_masks = !known->needs_full_mask), error));
    TRY(trial_compare(trial, longer, false, when_padded, error));
    TRY(probe_coarse_outputs(trial, longer, when_padded, error));
    const char *constant = find_constant_output(trial);
    return constant ? error_set(error, IMUX_UNSUPPORTED, "output '%s' never varies on the probe's inputs",
                                constant)
                    : IMUX_OK;
}

static void experiment(struct trial *trial, struct batch_rules *batching, bool is_first)
{
    struct refusal refusal;
    imux_status status = probe_search(&trial->data, &trial->alone, &refusal.reason);
    /* New weights that fail on made-up inputs, as diverged ones do, say nothing about the rows. */
    if (status != IMUX_OK && !is_first)
        return;
    if (!batching->are_rows_proven && (status != IMUX_OK || probe_rows(trial, &refusal.reason) != IMUX_OK)) {
        refusal.remedy = trial->has_failed ? REMEDY_SEPARATE_ROWS : REMEDY_GIVE_PROBE_INPUTS;
        batch_decision_refuse_rows(batching, &refusal);
        return;
    }
    struct batch_layout *unknown = is_first && !batching->is_padding_proven ? &batching->layout : NULL;
    if (batching->pads && (status != IMUX_OK || probe_padding(trial, unknown, &refusal.reason) != IMUX_OK)) {
        refusal.remedy = trial->has_failed ? REMEDY_EQUAL_LENGTHS : REMEDY_GIVE_PROBE_INPUTS;
        batch_decision_refuse_padding(batching, &refusal);
    }
    batching->has_evidence = !find_constant_output(trial);
}

static void log_doubts(const struct trial *trial)
{
    const struct loaded_model *model = trial->data.model;
    if (model->batching.max_rows == 1 || model->batching.are_rows_proven)
        return;
    if (trial->sampled)
        log_line(
            "model '%s' has random outputs, such as '%s', whose noise could hide the influence of a batch",
            model->config->name, trial->sampled);
    if (find_constant_output(trial))
        log_line(
            "model '%s' is batched unchecked, since output '%s' never varies on the probe's inputs; give it "
            "real ones under 'probe' in the config",
            model->config->name, find_constant_output(trial));
}

static bool needs_probe(const struct batch_rules *batching)
{
    return batching->max_rows > 1 && !batching->skips_probe && (!batching->are_rows_proven || batching->pads);
}

static imux_status run_probe(struct loaded_model *model, bool is_first, imux_error *error)
{
    struct trial *trial = calloc(1, sizeof *trial);
    if (!trial)
        return is_first ? error_from_errno(error, "cannot allocate the probe") : IMUX_OK;
    imux_status status = trial_init(trial, model, error);
    if (status == IMUX_OK && needs_probe(&model->batching)) {
        experiment(trial, &model->batching, is_first);
        if ((status = fatal_latch_check(model->latch, error)) != IMUX_OK)
            log_line("model '%s' failed on made-up inputs; give valid ones under 'probe' in the config",
                     model->config->name);
        else if (is_first)
            log_doubts(trial);
    }
    trial_destroy(trial);
    free(trial);
    return status;
}

imux_status probe_model(struct loaded_model *model, imux_error *error)
{
    if (model->config->pad_count && model->batching.max_rows == 1 &&
        !batch_decision_refusal(&model->batching))
        log_line("model '%s' has 'pad', which does nothing unless it is batched", model->config->name);
    return needs_probe(&model->batching) || model->config->probe_count ? run_probe(model, true, error)
                                                                       : IMUX_OK;
}

/* Training may bring out an influence that the first weights hid. Versions 1, 2, 4 and so on keep it cheap.
 */
imux_status probe_after_update(struct loaded_model *model, imux_error *error)
{
    const struct refusal *before = batch_decision_refusal(&model->batching);
    uint64_t version = weights_version(model);
    if (!needs_probe(&model->batching) || (model->batching.has_evidence && (version & (version - 1)) != 0))
        return IMUX_OK;
    TRY(run_probe(model, false, error));
    const struct refusal *after = batch_decision_refusal(&model->batching);
    if (after != before)
        log_line("model '%s', with its new weights, %s", model->config->name, after->reason.message);
    return IMUX_OK;
}
