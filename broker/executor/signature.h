/* Holds a back end, and each request, to a model's signature. */
#pragma once

#include "shared/abi/public_types.h"

struct loaded_model;

/* Checks what a back end describes against the limits that the rest of the broker relies on. */
imux_status signature_validate(const imux_signature *signature, imux_error *error);

imux_status signature_find_input(const imux_signature *signature, const char *name, size_t *index,
                                 imux_error *error);

/* Marks each of the signature's `inputs` as left out. */
void signature_clear_inputs(const imux_signature *signature, imux_tensor *inputs);

/* Checks a tensor, and puts it at its place in `inputs` under the signature's own copy of its name. */
imux_status signature_bind_input(const struct loaded_model *model, const imux_tensor *tensor, size_t guess,
                                 imux_tensor *inputs, imux_error *error);

/* Marks an input as given, although its tensor is still to come. */
imux_status signature_reserve_input(const struct loaded_model *model, const char *name, imux_tensor *inputs,
                                    size_t *index, imux_error *error);

imux_status signature_require_inputs(const imux_signature *signature, const imux_tensor *inputs,
                                     imux_error *error);

/* Appends the named output's index to the `count` that are in `wanted`. */
imux_status signature_want_output(const imux_signature *signature, const char *name, uint32_t *wanted,
                                  size_t count, imux_error *error);

/* Returns how many there are. */
size_t signature_want_all(const imux_signature *signature, uint32_t *wanted);
