/* The file of --inputs: a JSON list of requests, each of which maps names of inputs to nested lists. */
#pragma once

#include "tools/bench/workload.h"

/*
 * Makes a workload of each request, up to MAX_TURNS. Their values last until the program ends.
 * Zeros lengthen the last dimension of the file's tensors to a multiple of `pad`, unless that is 0.
 */
imux_status inputs_file_read(struct workload *workloads, size_t *count, const imux_signature *signature,
                             const struct options *options, int64_t pad, imux_error *error);
