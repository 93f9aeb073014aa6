#include "tests/plugins/puppet.h"

#include <stdlib.h>

#include "tests/plugins/gate.h"
#include "tests/plugins/plugin.h"

enum { VALUE, Y, FILLER, OUTPUT_COUNT };
enum { SHARED_SIZE = 4096, PRIVATE_SIZE = 256 };

struct model {
    const imux_model_config *config;
    int64_t factor;
};

/* It lives in its declared memory, so a broker that gave two instances the same memory would be caught. */
struct instance {
    const struct model *model;
    uint32_t index;
    atomic_bool running, interrupted;
};

static void note(const struct model *model, const char *call, int64_t number)
{
    const char *path = option_text(model->config, "journal", NULL);
    FILE *journal = path ? fopen(path, "ae") : NULL;
    if (journal) {
        fprintf(journal, "%s %s %" PRId64 "\n", model->config->name, call, number);
        fclose(journal);
    }
}

static bool fails_at(const imux_model_config *config, const char *step)
{
    return strcmp(option_text(config, "fail", ""), step) == 0;
}

static imux_status load(const imux_model_config *config, void **loaded, imux_error *error)
{
    gate_pass(strtol(option_text(config, "load_gate", "0"), NULL, 10), NULL);
    if (access(option_text(config, "poison", ""), F_OK) == 0)
        abort();
    struct model *model = fails_at(config, "load") ? NULL : malloc(sizeof *model);
    if (!model)
        return FAIL(error, IMUX_INVALID_ARGUMENT, "the puppet will not load");
    *model = (struct model){config, strtol(option_text(config, "factor", "1"), NULL, 10)};
    note(model, "load", 0);
    *loaded = model;
    return IMUX_OK;
}

static void describe(void *model, imux_signature *signature)
{
    (void)model;
    static const imux_tensor_spec inputs[] = {
        {.name = "orders", .dtype = IMUX_INT64, .rank = 1, .shape = {ORDER_COUNT}},
        {.name = "x", .dtype = IMUX_FLOAT32, .rank = 1, .shape = {IMUX_ANY}, .optional = true},
    };
    static const imux_tensor_spec outputs[] = {
        [VALUE] = {.name = "value", .dtype = IMUX_INT64},
        [Y] = {.name = "y", .dtype = IMUX_FLOAT32, .rank = 1, .shape = {IMUX_ANY}},
        [FILLER] = {.name = "filler", .dtype = IMUX_UINT8, .rank = 1, .shape = {IMUX_ANY}},
    };
    *signature = (imux_signature){inputs, 2, outputs, OUTPUT_COUNT, IMUX_HOST};
}

static size_t declare(void *model, imux_memory_declaration *declarations)
{
    (void)model;
    declarations[0] = (imux_memory_declaration){"stage", SHARED_SIZE, IMUX_HOST, false};
    declarations[1] = (imux_memory_declaration){"strings", PRIVATE_SIZE, IMUX_HOST, true};
    return 2;
}

static imux_status create_instance(void *loaded, const imux_instance_config *config, void **created,
                                   imux_error *error)
{
    const struct model *model = loaded;
    if (config->index == 1 && fails_at(model->config, "create"))
        return FAIL(error, IMUX_OUT_OF_MEMORY, "no strings for a second puppet");
    memset(config->memory[0], 0xff, SHARED_SIZE);
    struct instance *instance = memset(config->memory[1], 0, PRIVATE_SIZE);
    instance->model = model;
    instance->index = config->index;
    note(model, "create", config->index);
    *created = instance;
    return IMUX_OK;
}

static void destroy_instance(void *created)
{
    struct instance *instance = created;
    note(instance->model, "destroy", instance->index);
}

static imux_status produce(const struct model *model, const imux_batch *batch, uint32_t output,
                           imux_error *error)
{
    const struct orders *orders = batch->inputs[0].data;
    const imux_tensor *x = &batch->inputs[1];
    int64_t length = output == FILLER ? orders->filler_size : x->name ? x->shape[0] : 0;
    void *data;
    imux_status status = batch->allocate_output(batch, output, output != VALUE, &length, &data, error);
    if (status != IMUX_OK)
        return status;
    if (output == VALUE)
        *(int64_t *)data = orders->value * model->factor;
    if (output == Y && length > 0)
        memcpy(data, x->data, x->size);
    for (int64_t i = 0; output == FILLER && i < length; i++)
        ((uint8_t *)data)[i] = filler_byte((size_t)i);
    return IMUX_OK;
}

static imux_status produce_first(const struct model *model, const imux_batch *batch, size_t count,
                                 imux_error *error)
{
    imux_status status = IMUX_OK;
    for (size_t i = 0; i < count && status == IMUX_OK; i++)
        status = produce(model, batch, batch->wanted[i], error);
    return status;
}

static imux_status obey(const struct model *model, const imux_batch *batch, imux_error *error)
{
    const struct orders *orders = batch->inputs[0].data;
    void *data;
    switch ((enum fault)orders->fault) {
    case FAULT_REFUSE_LATE:
        produce_first(model, batch, batch->wanted_count, error);
        /* fall through */
    case FAULT_REFUSE:
        return FAIL(error, IMUX_EXECUTION_FAILED, "refused %" PRId64 ".", orders->value);
    case FAULT_SILENT:
        return IMUX_EXECUTION_FAILED;
    case FAULT_GARBLED:
        return FAIL(error, (imux_status)1000, "garbled\n\033[31m\xff");
    case FAULT_MISSING_OUTPUT:
        return produce_first(model, batch, batch->wanted_count - 1, error);
    case FAULT_ALLOCATE_TWICE:
        produce(model, batch, VALUE, error);
        break;
    case FAULT_UNKNOWN_OUTPUT:
        return batch->allocate_output(batch, OUTPUT_COUNT, 0, NULL, &data, error);
    case FAULT_NEGATIVE_SHAPE:
        return batch->allocate_output(batch, FILLER, 1, (int64_t[]){-1}, &data, error);
    case FAULT_CHANGE_MIND:
        produce_first(model, batch, batch->wanted_count, error);
        batch->discard_outputs(batch);
        break;
    case FAULT_NONE:
        break;
    }
    return produce_first(model, batch, batch->wanted_count, error);
}

static imux_status wait_and_obey(struct instance *instance, const imux_batch *batch, imux_error *error)
{
    const struct orders *orders = batch->inputs[0].data;
    if ((uintptr_t)orders % 16 != 0 || (uintptr_t)batch->inputs[1].data % 16 != 0)
        return FAIL(error, IMUX_INVALID_STATE, "an input is not aligned");
    if (fails_at(instance->model->config, "warm_up"))
        return FAIL(error, IMUX_EXECUTION_FAILED, "the puppet stays cold");
    if (!gate_pass(orders->gate, orders->stubborn ? NULL : &instance->interrupted))
        return FAIL(error, IMUX_EXECUTION_FAILED, "interrupted");
    if (orders->delay_us > 0)
        usleep((useconds_t)orders->delay_us);
    note(instance->model, "run", batch->inputs[1].name ? batch->inputs[1].shape[0] : 0);
    return obey(instance->model, batch, error);
}

static imux_status run(void *created, const imux_batch *batch, imux_error *error)
{
    struct instance *instance = created;
    if (atomic_exchange_explicit(&instance->running, true, memory_order_relaxed))
        return FAIL(error, IMUX_INVALID_STATE, "two callers share an instance");
    instance->interrupted = false;
    imux_status status = wait_and_obey(instance, batch, error);
    atomic_store_explicit(&instance->running, false, memory_order_relaxed);
    return status;
}

static void interrupt(void *created)
{
    struct instance *instance = created;
    instance->interrupted = true;
}

static void unload(void *model)
{
    note(model, "unload", 0);
    free(model);
}

const imux_backend *imux_backend_entry(void)
{
    static const imux_backend backend = {
        .struct_size = sizeof backend,
        .name = "puppet",
        .load = load,
        .describe = describe,
        .declare = declare,
        .create_instance = create_instance,
        .destroy_instance = destroy_instance,
        .run = run,
        .interrupt = interrupt,
        .unload = unload,
    };
    return &backend;
}
