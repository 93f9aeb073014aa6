/* The start of a NumPy .npy file, which says what array follows. */
#pragma once

#include <stdio.h>

#include "shared/abi/public_types.h"

struct npy_header {
    char kind;    /* NumPy's: b, i, u, f, c; S and U for strings; V for a type that it does not know */
    size_t width; /* of an element, in bytes */
    bool is_big_endian, is_fortran;
    uint32_t rank;
    int64_t shape[IMUX_MAX_RANK];
};

/* Leaves `file` at the first element. */
imux_status npy_header_read(FILE *file, struct npy_header *header, imux_error *error);

/* For a little-endian array in C's order. The caller checks `file` for errors. */
void npy_header_write(FILE *file, const struct npy_header *header);

/* False if NumPy has no such type of its own. */
bool npy_header_find_dtype(const struct npy_header *header, imux_dtype *dtype);

/* The kind that holds a type other than IMUX_STRING. */
char npy_kind_of(imux_dtype dtype);
