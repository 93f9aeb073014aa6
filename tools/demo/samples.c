#include "tools/demo/samples.h"

#include <stdio.h>

#include "shared/util/error.h"

static bool read_sample(FILE *file, struct sample *sample)
{
    if (fscanf(file, "%1d", &sample->digit) != 1)
        return false;
    for (size_t i = 0; i < PIXELS; i++)
        if (fscanf(file, ",%f ", &sample->pixels[i]) != 1)
            return false;
    return true;
}

imux_status samples_read(struct samples *samples, const char *path, imux_error *error)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return error_from_errno(error, "cannot open '%s'", path);
    bool complete = false;
    samples->count = 0;
    while (!complete && samples->count < MAX_SAMPLES && read_sample(file, &samples->items[samples->count])) {
        samples->count++;
        complete = feof(file);
    }
    fclose(file);
    if (!complete)
        return error_set(error, IMUX_INVALID_ARGUMENT,
                         "%s:%zu: expected at most %d lines, each with a digit and %d pixels", path,
                         samples->count + 1, MAX_SAMPLES, PIXELS);
    return IMUX_OK;
}
