/* Tensors in NumPy's .npy files. */
#pragma once

#include "shared/abi/public_types.h"

/*
 * The path "-" is standard input. Fills in all of `tensor` but its name; free its `data` whatever this
 * returns. The file must have the type `dtype`. For a type that NumPy lacks, such as bfloat16, that is opaque
 * elements as ml_dtypes saves them.
 */
imux_status npy_read(const char *path, imux_dtype dtype, imux_tensor *tensor, imux_error *error);

/* Strings are saved as str if all are UTF-8, and else as bytes. */
imux_status npy_write(const char *path, const imux_tensor *tensor, imux_error *error);
