/* Makes up the probe's inputs, from the config's `probe` where it says something and from the signature. */
#pragma once

#include "broker/executor/synthetic_request.h"

struct value_range {
    double least, most;
};

/* What the probe has found that the model accepts. */
struct probe_data {
    const struct loaded_model *model;
    const struct probe_input *given[IMUX_MAX_INPUTS]; /* for each input, or NULL */
    struct value_range ranges[IMUX_MAX_INPUTS];
    int64_t length; /* of the dynamic dimensions that the config does not give */
};

/* Whether dynamic dimensions follow `shape`, or `max_shape`, or the latter only where they are padded. */
enum probe_size { PROBE_SHORT, PROBE_LONG, PROBE_LONG_WHERE_PADDED };

struct probe_draw {
    int64_t rows;
    enum probe_size size;
    double scale; /* multiplies the floats, and moves integers within their range */
    uint64_t seed;
    bool may_fail;   /* a batch with it, though its values are ordinary */
    bool cuts_masks; /* the second half of each row of a mask is zero */
};

/* Checks the config against the signature. Integers and booleans start as all ones, which is safest. */
imux_status probe_data_init(struct probe_data *data, const struct loaded_model *model, imux_error *error);

/* Whether the config leaves this input's values to the probe. */
bool probe_data_is_open(const struct probe_data *data, size_t input);

/* A guess, from its type and its name. */
bool probe_data_is_mask(const imux_tensor_spec *spec);

/* Replaces the request's required inputs. */
imux_status probe_data_draw(const struct probe_data *data, struct probe_draw draw,
                            struct synthetic_request *request, imux_error *error);

void probe_data_free(struct synthetic_request *request);
