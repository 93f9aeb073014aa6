/* A sample as text, with as many columns as a width has room for. */
#pragma once

#include <jansson.h>
#include <stdio.h>

/* The broker, its totals, and a line for each class that is at a limit. */
void top_write_summary(FILE *out, json_t *sample);

typedef void top_table(FILE *out, json_t *rows, int width);

top_table top_write_models, top_write_clients;
