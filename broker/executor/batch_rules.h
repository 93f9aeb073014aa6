/* Which of a model's requests may share a run. batch_decision.h settles that as the model loads. */
#pragma once

#include "broker/backends/batch_layout.h"
#include "broker/executor/instance.h"

/* The broker reads these inputs under its lock, so a request with a larger one runs alone or is not padded.
 */
enum { MAX_SHARED_INPUT_BYTES = 16384, MAX_MASK_ELEMENTS = 4096 };

struct batch_rules {
    /* The probe may lower these two while the model serves, after it has written the refusal. */
    _Atomic uint32_t max_rows; /* 1 if it is not batched */
    _Atomic bool pads;
    size_t max_input_bytes;
    bool are_rows_proven, is_padding_proven;
    bool skips_probe;
    struct batch_layout layout;
    struct refusal row_refusal, padding_refusal;
    bool has_evidence; /* every output has varied in the probe */
};

/* What the scheduler needs to know of a request. */
struct batch_fit {
    size_t rows;  /* 0 if it must run alone */
    uint64_t key; /* equal for requests that are worth merging, and rarely for others */
    bool may_pad;
};

struct batch_fit batch_rules_fit(const struct batch_rules *batching, const imux_signature *signature,
                                 const struct work *work);

/* Whether two requests' shapes differ only in their rows and, if `may_pad`, in their padded lengths. */
bool batch_rules_can_merge(const struct batch_rules *batching, const imux_signature *signature,
                           const struct work *a, const struct work *b, bool may_pad);
