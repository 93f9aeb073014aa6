#include "tools/bench/reference.h"

#include <math.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "shared/util/error.h"
#include "shared/util/util.h"
#include "tools/bench/memory.h"

/* Of an output's largest value. Batches, threads and builds of a runtime each change the order of sums. */
static const float tolerance = 1e-4F;

enum likeness { EQUAL, CLOSE, DIFFERENT };

imux_status reference_create(struct reference *reference, imux_error *error)
{
    reference->file = memfd_create("reference", MFD_CLOEXEC);
    return reference->file >= 0 ? IMUX_OK : error_from_errno(error, "cannot make a file for outputs");
}

static bool floats_are_close(const float *values, const float *expected, size_t count)
{
    float largest = 0;
    for (size_t i = 0; i < count; i++)
        if (isfinite(expected[i]))
            largest = fmaxf(largest, fabsf(expected[i]));
    for (size_t i = 0; i < count; i++) {
        bool same = values[i] == expected[i] || (isnan(values[i]) && isnan(expected[i]));
        if (!same && !(fabsf(values[i] - expected[i]) <= tolerance * largest))
            return false;
    }
    return true;
}

static imux_status liken(const struct reference *reference, const struct kept_output *kept, imux_dtype dtype,
                         const imux_tensor *output, enum likeness *likeness, imux_error *error)
{
    *likeness = output->size == kept->size ? EQUAL : DIFFERENT;
    if (*likeness == DIFFERENT || kept->size == 0)
        return IMUX_OK;
    const void *values;
    TRY(memory_read(output, &values, error));
    void *expected = mmap(NULL, kept->size, PROT_READ, MAP_SHARED, reference->file, kept->offset);
    if (expected == MAP_FAILED)
        return error_from_errno(error, "cannot map an output");
    if (memcmp(values, expected, kept->size) != 0) {
        bool close = dtype == IMUX_FLOAT32 && floats_are_close(values, expected, kept->size / sizeof(float));
        *likeness = close ? CLOSE : DIFFERENT;
    }
    munmap(expected, kept->size);
    return IMUX_OK;
}

static imux_status keep(int file, struct kept_output *kept, const imux_tensor *output, imux_error *error)
{
    const void *values;
    TRY(memory_read(output, &values, error));
    size_t offset = align_up((size_t)lseek(file, 0, SEEK_END), (size_t)getpagesize());
    *kept = (struct kept_output){.known = true, .offset = (off_t)offset, .size = output->size};
    for (size_t done = 0; done < kept->size;) {
        ssize_t written =
            pwrite(file, (const char *)values + done, kept->size - done, (off_t)(offset + done));
        if (written < 0)
            return error_from_errno(error, "cannot keep an output");
        done += (size_t)written;
    }
    return IMUX_OK;
}

static imux_status observe(struct reference *reference, const imux_signature *signature, size_t turn,
                           bool is_first, imux_error *error)
{
    const imux_tensor *outputs;
    TRY(in_process_caller.call(turn, error));
    TRY(in_process_caller.outputs(turn, &outputs, error));
    for (size_t i = 0; i < signature->output_count; i++) {
        struct kept_output *kept = &reference->outputs[turn][i];
        enum likeness likeness = EQUAL;
        TRY(is_first ? keep(reference->file, kept, &outputs[i], error)
                     : liken(reference, kept, signature->outputs[i].dtype, &outputs[i], &likeness, error));
        kept->known &= likeness == EQUAL;
    }
    return IMUX_OK;
}

imux_status reference_fill(struct reference *reference, const struct setting *setting, int64_t duration,
                           imux_error *error)
{
    TRY(in_process_caller.open(setting, error));
    /* Two calls are not enough for a model that samples one of a few actions. */
    int64_t end = clock_now() + duration;
    for (int round = 0; round < 2 || clock_now() < end; round++)
        for (size_t turn = 0; turn < setting->turn_count; turn++)
            TRY(observe(reference, setting->target->signature, turn, round == 0, error));
    return IMUX_OK;
}

imux_status reference_compare(const struct reference *reference, const imux_signature *signature, size_t turn,
                              const imux_tensor *outputs, bool *rounded, imux_error *error)
{
    for (size_t i = 0; i < signature->output_count; i++) {
        const struct kept_output *kept = &reference->outputs[turn][i];
        enum likeness likeness = EQUAL;
        if (kept->known)
            TRY(liken(reference, kept, signature->outputs[i].dtype, &outputs[i], &likeness, error));
        if (likeness == DIFFERENT)
            return error_set(error, IMUX_EXECUTION_FAILED,
                             "output '%s' differs from the first in-process call's",
                             signature->outputs[i].name);
        *rounded |= likeness == CLOSE;
    }
    return IMUX_OK;
}
