/* Aligned tables, made from JSON objects. Strings are printed as they are, so escape them beforehand. */
#pragma once

#include <jansson.h>
#include <limits.h>

enum { TABLE_GAP = 2 }; /* between columns */

struct cell {
    char text[PATH_MAX];
};

/* Appends a value, which is neither missing nor null, to the cell. */
typedef void cell_format(struct cell *cell, json_t *value);

/* Strings, integers, and reals with one decimal. Booleans are "yes" and "no". */
cell_format format_plain;
/* Bytes, as in "64 B" and "1.5 MiB". */
cell_format format_size;

/* An array of columns ends with an empty one. A missing or null value is shown as "-". */
struct column {
    const char *title; /* leading blanks widen the column, and align it to the right */
    const char *path;  /* for report_get */
    cell_format *format;
};

/* Prints a heading, and a line for each object in the array `rows`. Numbers are aligned to the right. */
void table_print(const struct column *columns, json_t *rows);
void table_write(FILE *out, const struct column *columns, json_t *rows);

int table_column_width(const struct column *column, json_t *rows);

/* The bytes at the start of `text` that take at most `width` columns of a terminal. */
size_t table_fitting_length(const char *text, int width);

/* Prints one object, with a line for each column. */
void table_print_record(const struct column *columns, json_t *record);
