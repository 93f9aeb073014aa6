#include "tests/plugins/rows.h"

#include <pthread.h>
#include <stdlib.h>

#include "tests/plugins/gate.h"
#include "tests/plugins/plugin.h"

enum { Y, FLIPPED, BULK, OUTPUT_COUNT };

struct instance {
    const char *journal;
    atomic_bool interrupted;
};

static imux_status load(const imux_model_config *config, void **model, imux_error *error)
{
    (void)error;
    *model = (void *)config;
    return IMUX_OK;
}

static void describe(void *config, imux_signature *signature)
{
    (void)config;
    static const imux_tensor_spec inputs[] = {
        {.name = "x", .dtype = IMUX_INT64, .rank = 1, .shape = {IMUX_ANY}},
        {.name = "orders", .dtype = IMUX_INT64, .rank = 2, .shape = {IMUX_ANY, ROW_ORDER_COUNT}},
    };
    static const imux_tensor_spec outputs[] = {
        [Y] = {.name = "y", .dtype = IMUX_INT64, .rank = 1, .shape = {IMUX_ANY}},
        [FLIPPED] = {.name = "flipped", .dtype = IMUX_INT64, .rank = 1, .shape = {IMUX_ANY}},
        [BULK] = {.name = "bulk", .dtype = IMUX_UINT8, .rank = 2, .shape = {IMUX_ANY, BULK_WIDTH}},
    };
    *signature = (imux_signature){inputs, 2, outputs, OUTPUT_COUNT, IMUX_HOST};
}

static imux_status create_instance(void *config, const imux_instance_config *unused, void **created,
                                   imux_error *error)
{
    (void)unused;
    struct instance *instance = *created = calloc(1, sizeof *instance);
    if (!instance)
        return FAIL(error, IMUX_OUT_OF_MEMORY, "out of memory");
    instance->journal = option_text(config, "journal", NULL);
    return IMUX_OK;
}

static void note(const char *path, const int64_t *x, int64_t count)
{
    FILE *journal = path ? fopen(path, "ae") : NULL;
    if (!journal)
        return;
    for (int64_t row = 0; row < count; row++)
        fprintf(journal, "%s%" PRId64, row ? " " : "", x[row]);
    fputc('\n', journal);
    fclose(journal);
}

static void *crash(void *unused)
{
    (void)unused;
    abort();
}

static void die(int64_t how)
{
    pthread_t thread;
    if (how == ROW_EXIT)
        _exit(EXIT_SUCCESS);
    if (how == ROW_CRASH_ELSEWHERE && pthread_create(&thread, NULL, crash, NULL) == 0)
        pthread_join(thread, NULL);
    abort();
}

static imux_status obey(struct instance *instance, const struct row_orders *orders, int64_t x,
                        imux_error *error)
{
    if (!gate_pass(orders->gate, orders->stubborn ? NULL : &instance->interrupted))
        return FAIL(error, IMUX_EXECUTION_FAILED, "interrupted");
    if (orders->delay_us > 0)
        usleep((useconds_t)orders->delay_us);
    if (orders->refuse < 0)
        die(orders->refuse);
    return orders->refuse ? FAIL(error, IMUX_EXECUTION_FAILED, "refused %" PRId64 ".", x) : IMUX_OK;
}

static imux_status produce(const imux_batch *batch, uint32_t output, imux_error *error)
{
    const int64_t *x = batch->inputs[0].data;
    int64_t shape[] = {batch->inputs[0].shape[0], BULK_WIDTH};
    void *data;
    imux_status status = batch->allocate_output(batch, output, output == BULK ? 2 : 1, shape, &data, error);
    for (int64_t row = 0; status == IMUX_OK && row < shape[0]; row++) {
        if (output == BULK)
            memset((char *)data + row * BULK_WIDTH, (uint8_t)x[row], BULK_WIDTH);
        else
            ((int64_t *)data)[row] = output == Y ? rows_answer(x[row]) : ~x[row];
    }
    return status;
}

static imux_status run(void *created, const imux_batch *batch, imux_error *error)
{
    struct instance *instance = created;
    const int64_t *x = batch->inputs[0].data;
    const struct row_orders *orders = batch->inputs[1].data;
    int64_t count = batch->inputs[0].shape[0];
    if (batch->inputs[1].shape[0] != count)
        return FAIL(error, IMUX_INVALID_ARGUMENT, "the inputs have different numbers of rows");
    instance->interrupted = false;
    note(instance->journal, x, count);
    imux_status status = IMUX_OK;
    for (int64_t row = 0; status == IMUX_OK && row < count; row++)
        status = obey(instance, &orders[row], x[row], error);
    for (size_t i = 0; status == IMUX_OK && i < batch->wanted_count; i++)
        status = produce(batch, batch->wanted[i], error);
    return status;
}

static void interrupt(void *created)
{
    struct instance *instance = created;
    instance->interrupted = true;
}

static void unload(void *config)
{
    (void)config;
}

static int thread_count(void *config)
{
    return (int)strtol(option_text(config, "threads", "1"), NULL, 10);
}

const imux_backend *imux_backend_entry(void)
{
    static const imux_backend backend = {
        .struct_size = sizeof backend,
        .name = "rows",
        .load = load,
        .describe = describe,
        .create_instance = create_instance,
        .destroy_instance = free,
        .run = run,
        .interrupt = interrupt,
        .unload = unload,
        .thread_count = thread_count,
    };
    return &backend;
}
