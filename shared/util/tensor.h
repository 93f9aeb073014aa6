/* Element types, shapes and sizes. */
#pragma once

#include "shared/abi/public_types.h"

/* Back ends may rely on it; arenas and staging areas align to more. */
enum { TENSOR_ALIGNMENT = 16 };

/* 0 for a number that is no type. A string counts as its length's bits. */
unsigned dtype_bits(imux_dtype dtype);

const char *dtype_name(imux_dtype dtype);

/* Whether a runtime survives any change to such values while it runs: they are never indexes or masks. */
bool dtype_tolerates_races(imux_dtype dtype);

const char *memory_name(imux_memory memory);
imux_status memory_validate(imux_memory memory, imux_error *error);

/* The number of elements. Refuses a bad rank, negative dimensions and overflow. */
imux_status tensor_count(const imux_tensor *tensor, size_t *count, imux_error *error);

/* The bytes that a tensor's type and shape imply; for strings, what they take if all are empty. */
imux_status tensor_size(const imux_tensor *tensor, size_t *size, imux_error *error);

/* Checks that a tensor's fields agree with each other. */
imux_status tensor_validate(const imux_tensor *tensor, imux_error *error);

/* Checks that a string tensor's bytes, which must be private, hold exactly its elements. */
imux_status tensor_check_strings(const imux_tensor *tensor, imux_error *error);

/* Checks the type and shape against what a model declares. */
imux_status tensor_check(const imux_tensor *tensor, const imux_tensor_spec *spec, imux_error *error);

/* The index of the spec with this name, or `count`. Looks at `guess` first. */
size_t tensor_spec_find(const imux_tensor_spec *specs, size_t count, const char *name, size_t guess);

/* Whether the spec has such a dimension, and it has this name. */
bool tensor_spec_has_symbol(const imux_tensor_spec *spec, uint32_t dimension, const char *symbol);

/* Finds the first dimension with this name, and the index of its spec. */
bool tensor_spec_find_symbol(const imux_tensor_spec *specs, size_t count, const char *symbol, size_t *index,
                             uint32_t *dimension);

bool tensor_shapes_are_equal(const imux_tensor *a, const imux_tensor *b);

struct shape_text {
    char text[200];
};

/* For messages: "[1, 3]", and "[batch, ?, 3]". */
struct shape_text tensor_shape_text(const imux_tensor *tensor);
struct shape_text tensor_spec_shape_text(const imux_tensor_spec *spec);
