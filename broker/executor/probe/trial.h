/* One experiment of the probe: a made-up request runs alone, and then beside another. */
#pragma once

#include "broker/executor/probe/data.h"

/* What the tested requests' outputs have shown so far. */
struct output_history {
    uint64_t shape_hash, hash; /* of the last */
    bool has_varied;           /* between two requests of one shape, and was not all NaN */
    bool is_coarse;            /* labels or saturated values, which a small influence rarely changes */
};

struct trial {
    struct probe_data data;
    struct synthetic_request alone;    /* the tested request's outputs when it runs by itself */
    struct synthetic_request repeated; /* the same inputs again */
    struct synthetic_request peer;
    struct output_history outputs[IMUX_MAX_TENSORS];
    const char *sampled; /* the first output that was seen to vary by itself */
    bool has_failed;     /* a comparison, as opposed to a run */
};

/* `trial` starts zeroed. Call trial_destroy whatever it returns. It fails for a mistake in the config. */
imux_status trial_init(struct trial *trial, const struct loaded_model *model, imux_error *error);
void trial_destroy(struct trial *trial);

/* Makes up the request to test, and runs it alone. */
imux_status trial_run_alone(struct trial *trial, struct probe_draw draw, imux_error *error);

/* Fails if a batch with this peer changes that request's outputs. `circumstance` ends the message. */
imux_status trial_compare(struct trial *trial, struct probe_draw peer, bool is_first,
                          const char *circumstance, imux_error *error);
