/* Where a model's tensors have their rows and their padding. A proof or the probe fills it in. */
#pragma once

#include "broker/backends/conditions.h"

enum { NO_AXIS = -1, NO_MASK = -1 };

struct input_layout {
    int row_axis; /* without one, the input must be equal across a batch */
    int padded_axis;
    uint64_t pad_value;      /* one element, in the low bytes */
    uint32_t same_length_as; /* the first padded input that it must be as long as, which may be itself */
    int64_t shortest;        /* without a proof, the least length in the probe */
};

struct output_layout {
    int row_axis;                    /* without one, every member of a batch gets all of it */
    uint16_t follows[IMUX_MAX_RANK]; /* 0, or 1 more than the index of the padded input whose length it has */
    int64_t lengths[IMUX_MAX_RANK];  /* without a proof, the only length known to need no trimming */
};

struct batch_layout {
    struct input_layout *inputs; /* these follow the signature */
    struct output_layout *outputs;
    int mask;             /* the padded input that is the attention mask */
    bool needs_full_mask; /* a request is padded only if its mask has no zeros */
    double expansion; /* from a proof: about how many times larger than the inputs the largest tensor is */
    struct conditions for_batching, for_padding;
};

/* What a user can do about a model that is not batched or not padded. */
enum remedy {
    REMEDY_EXPORT_DYNAMIC, /* the export fixed the batch size */
    REMEDY_QUANTIZE_STATICALLY,
    REMEDY_SEPARATE_ROWS,
    REMEDY_TRUST, /* the analysis cannot tell */
    REMEDY_TRUST_PADDING,
    REMEDY_GIVE_PROBE_INPUTS,
    REMEDY_EQUAL_LENGTHS,
    REMEDY_CHANGE_SIGNATURE,
    REMEDY_RELOAD,
};

struct refusal {
    imux_error reason; /* IMUX_OK if there is none */
    enum remedy remedy;
};
