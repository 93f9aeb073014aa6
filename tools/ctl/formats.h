/* Ways to write the reports' values, beyond table.h's. */
#pragma once

#include "shared/util/text.h"
#include "tools/common/table.h"

#define APPEND(cell, ...) text_append((cell)->text, sizeof(cell)->text, __VA_ARGS__)

/* Writes the template, with each {path} replaced by the object's value there. */
void fill_in(struct cell *cell, const char *template, json_t *object);

/* Seconds, as in "2d 3:04:05". */
cell_format format_duration;

/* Microseconds, as in "5.2 us", "31 ms" and "2.5 s". */
cell_format format_time;

/* As in "0.5", "820" and "31.5k". */
cell_format format_rate;

/* An array of strings, with commas; "-" if it is empty. */
cell_format format_list;
