#include "tests/plugins/witness.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/plugins/plugin.h"

enum { DEFECT_PERIOD = 16, LEAK_SIZE = 1 << 20 };

struct model {
    uint32_t factor;
    const char *defect;
    struct witness_record *record;
    _Atomic uint64_t runs;
    void *leaked;
};

static imux_status map_record(const char *path, struct model *model, imux_error *error)
{
    int file = open(path, O_RDWR | O_CLOEXEC);
    if (file < 0)
        return FAIL(error, IMUX_NOT_FOUND, "cannot open %s", path);
    model->record = mmap(NULL, sizeof *model->record, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    return model->record == MAP_FAILED ? FAIL(error, IMUX_OUT_OF_MEMORY, "cannot map %s", path) : IMUX_OK;
}

static imux_status load(const imux_model_config *config, void **loaded, imux_error *error)
{
    struct model *model = *loaded = calloc(1, sizeof *model);
    if (!model)
        return FAIL(error, IMUX_OUT_OF_MEMORY, "out of memory");
    model->factor = (uint32_t)strtoul(option_text(config, "factor", "1"), NULL, 10);
    model->defect = getenv("WITNESS_DEFECT") ?: "";
    const char *path = option_text(config, "record", NULL);
    imux_status status = path ? map_record(path, model, error) : IMUX_OK;
    if (status != IMUX_OK)
        free(model);
    return status;
}

static void unload(void *loaded)
{
    struct model *model = loaded;
    if (model->record)
        munmap(model->record, sizeof *model->record);
    free(model);
}

static void describe(void *loaded, imux_signature *signature)
{
    (void)loaded;
    static const imux_tensor_spec inputs[] = {
        {.name = "tag", .dtype = IMUX_INT64, .rank = 1, .shape = {IMUX_ANY}, .symbols = {"n"}},
        {.name = "x",
         .dtype = IMUX_INT32,
         .rank = 2,
         .shape = {IMUX_ANY, IMUX_ANY},
         .symbols = {"n", "length"}},
    };
    static const imux_tensor_spec output = {.name = "y",
                                            .dtype = IMUX_INT32,
                                            .rank = 2,
                                            .shape = {IMUX_ANY, IMUX_ANY},
                                            .symbols = {"n", "length"}};
    *signature = (imux_signature){inputs, 2, &output, 1, IMUX_HOST};
}

static bool is_noted(const struct model *model, uint64_t tag)
{
    return model->record && tag >> 48 == WITNESS_MARK;
}

static void note(const struct model *model, const uint64_t *tags, int64_t rows)
{
    for (int64_t row = 0; row < rows; row++)
        if (is_noted(model, tags[row]) &&
            atomic_exchange(witness_entry(model->record, tags[row]), tags[row]) >= tags[row])
            model->record->reruns++;
}

static imux_status misbehave(struct model *model, const uint64_t *tag, uint32_t *y, imux_error *error)
{
    if (strcmp(model->defect, "wrong") == 0)
        ++*y;
    if (strcmp(model->defect, "twice") == 0)
        note(model, tag, 1);
    if (strcmp(model->defect, "unnoted") == 0)
        *witness_entry(model->record, *tag) = 0;
    if (strcmp(model->defect, "memory") == 0)
        model->leaked = memset(malloc(LEAK_SIZE), 1, LEAK_SIZE);
    if (strcmp(model->defect, "descriptor") == 0)
        open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (strcmp(model->defect, "mapping") == 0)
        model->leaked = mmap(NULL, 1, PROT_NONE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    return strcmp(model->defect, "refuse") == 0 ? FAIL(error, IMUX_EXECUTION_FAILED, "refused") : IMUX_OK;
}

static imux_status run(void *loaded, const imux_batch *batch, imux_error *error)
{
    struct model *model = loaded;
    const uint64_t *tags = batch->inputs[0].data;
    const imux_tensor *x = &batch->inputs[1];
    int64_t rows = x->shape[0], length = x->shape[1];
    if (batch->inputs[0].shape[0] != rows)
        return FAIL(error, IMUX_INVALID_ARGUMENT, "the inputs have different numbers of rows");
    void *y;
    imux_status status = batch->allocate_output(batch, 0, 2, x->shape, &y, error);
    if (status != IMUX_OK || x->size == 0)
        return status;
    note(model, tags, rows);
    for (int64_t i = 0; i < rows * length; i++)
        ((uint32_t *)y)[i] = witness_answer(((const uint32_t *)x->data)[i], tags[i / length], model->factor);
    bool is_due = model->defect[0] && is_noted(model, tags[0]) && ++model->runs % DEFECT_PERIOD == 0;
    return is_due ? misbehave(model, tags, y, error) : IMUX_OK;
}

const imux_backend *imux_backend_entry(void)
{
    static const imux_backend backend = {.struct_size = sizeof backend,
                                         .name = "witness",
                                         .load = load,
                                         .describe = describe,
                                         .run = run,
                                         .unload = unload};
    return &backend;
}
