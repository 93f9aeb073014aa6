/* Whether a model's requests may share a run, and which of them. */
#pragma once

#include "broker/config/config.h"
#include "broker/executor/instance.h"

struct pad_rule {
    uint32_t dimension;      /* 0 if the input is not padded */
    uint32_t same_length_as; /* the first input that was always as long in the probe, which may be this one */
    int64_t shortest;        /* the least length in the probe */
    uint64_t value;          /* one element, in the low bytes */
};

/* For each dimension of an output. */
struct trim_rule {
    uint16_t follows[IMUX_MAX_RANK]; /* 0, or 1 more than the index of the padded input whose length it has */
    int64_t lengths[IMUX_MAX_RANK];  /* where it follows none, the only length known to need no trimming */
};

struct batch_rules {
    uint32_t max_rows; /* 1 if it is not batched */
    bool pads;
    struct pad_rule *pad_rules;   /* for each input */
    struct trim_rule *trim_rules; /* for each output; the probe finds them */
    imux_error refusal;           /* why it is not batched, or not padded, although the config asks for it */
};

/* What the scheduler needs to know of a request. */
struct batch_fit {
    size_t rows;  /* 0 if it must run alone */
    uint64_t key; /* equal for requests that are worth merging, and rarely for others */
};

size_t batch_rules_size(const imux_signature *signature);

/* Checks the config's `pad` against the signature. `rules` is a zeroed block of batch_rules_size. */
imux_status batch_rules_init(struct batch_rules *batching, const struct model_config *config,
                             const imux_signature *signature, void *rules, imux_error *error);

/* IMUX_UNSUPPORTED, with the reason, if the signature alone rules batching out. */
imux_status batch_rules_check_signature(const imux_signature *signature, imux_error *error);

struct batch_fit batch_rules_fit(const struct batch_rules *batching, const imux_signature *signature,
                                 const struct work *work);

/* Whether two requests' shapes differ only in their rows and where they may be padded. */
bool batch_rules_can_merge(const struct batch_rules *batching, const imux_signature *signature,
                           const struct work *a, const struct work *b);

static inline uint32_t batch_rules_padded_dimension(const struct batch_rules *batching, size_t input)
{
    return batching->pads ? batching->pad_rules[input].dimension : 0;
}
