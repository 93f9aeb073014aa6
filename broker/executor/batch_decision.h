/*
 * Settles whether a model is batched and padded: by a proof for ONNX, and otherwise on its author's word. The
 * probe may veto that word afterwards, and any padding.
 */
#pragma once

#include <sys/stat.h>

#include "broker/executor/loaded_model.h"

/* Of the tables in a layout. */
size_t batch_decision_size(const imux_signature *signature);

/*
 * `tables` is a zeroed block of that size, and `file` is the model's from before its back end read it. It
 * fails only for a mistake in the config.
 */
imux_status batch_decision_make(struct loaded_model *model, void *tables, const struct stat *file,
                                imux_error *error);

/* IMUX_UNSUPPORTED, with the reason, unless the rows can be along the first dimension of every tensor. */
imux_status batch_decision_check_signature(const imux_signature *signature, imux_error *error);

/* These turn batching, or just padding, off. */
void batch_decision_refuse_rows(struct batch_rules *batching, const struct refusal *refusal);
void batch_decision_refuse_padding(struct batch_rules *batching, const struct refusal *refusal);

/* The refusal that is in effect, or NULL. */
const struct refusal *batch_decision_refusal(const struct batch_rules *batching);

/* A sentence for the user, to go with that refusal. */
const char *batch_decision_remedy(const struct loaded_model *model);
