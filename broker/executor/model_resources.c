#include "broker/executor/model_resources.h"

#include <stdio.h>
#include <stdlib.h>

#include "broker/executor/batch_decision.h"
#include "shared/util/error.h"
#include "shared/util/util.h"

/* Enough for small requests, which then need not take the heap's lock. */
#define DECLARED_HOST_STAGING (64 * KIB)

enum { MAX_REQUESTS = KEY_DECLARED + IMUX_MAX_DECLARATIONS };

struct request_list {
    struct resource_request requests[MAX_REQUESTS];
    size_t count;
};

struct owner_label {
    char text[sizeof "instance 4294967295"];
};

struct borrow_source {
    const struct loaded_model *model;
    uint32_t owner;
};

/* The back end uses these, and must not free them. Without a GPU there is no stream. */
static const struct borrow_request instance_borrows[] = {
    {KEY_LOADED_MODEL, BORROW_MODEL_DATA, "back end", "loaded model"},
    {KEY_BACKEND_STREAM, BORROW_STREAM, "broker", NULL},
};

static enum resource_kind kind_of(imux_memory memory)
{
    return memory == IMUX_DEVICE ? RESOURCE_DEVICE : RESOURCE_PAGEABLE;
}

static void add(struct request_list *list, uint32_t key, enum resource_kind kind, size_t size,
                const char *label)
{
    list->requests[list->count++] = (struct resource_request){key, kind, size, label};
}

static void add_declared(struct request_list *list, const struct backend_memory *memory, bool per_instance)
{
    for (uint32_t i = 0; i < memory->count; i++) {
        const imux_memory_declaration *declared = &memory->declarations[i];
        if (declared->per_instance == per_instance)
            add(list, KEY_DECLARED + i, kind_of(declared->memory), declared->size,
                declared->label ? declared->label : "back end");
    }
}

static void list_instance_resources(const struct loaded_model *model, const struct backend_memory *memory,
                                    struct request_list *list)
{
    bool on_device = model->signature.memory == IMUX_DEVICE;
    size_t staging =
        on_device ? model->config->device_staging : MIN(model->config->host_staging, DECLARED_HOST_STAGING);
    add(list, KEY_STAGING, kind_of(model->signature.memory), staging, "staging");
    add_declared(list, memory, true);
    if (model->device->context) {
        add(list, KEY_STREAM, RESOURCE_STREAM, 0, "runs and copies");
        add(list, KEY_EVENT, RESOURCE_EVENT, 0, "end of a run");
    }
    if (on_device) {
        add(list, KEY_BOUNCE, RESOURCE_PINNED, 2 * (size_t)BOUNCE_HALF_SIZE, "bounce buffers");
        add(list, KEY_BOUNCE_EVENTS, RESOURCE_EVENT, 0, "end of a bounce");
        add(list, KEY_BOUNCE_EVENTS + 1, RESOURCE_EVENT, 0, "end of a bounce");
    }
}

static imux_status declare(struct loaded_model *model, const struct backend_memory *memory, size_t zeros,
                           struct resource_declaration *owners, struct owner_label *labels, imux_error *error)
{
    const struct model_config *config = model->config;
    struct request_list common = {.count = 0};
    struct request_list each = {.count = 0};
    struct borrow_request warm_up[IMUX_MAX_TENSORS];
    if (zeros)
        add(&common, KEY_ZEROS, RESOURCE_PAGEABLE, zeros, "warm-up zeros");
    add_declared(&common, memory, false);
    list_instance_resources(model, memory, &each);
    for (uint32_t i = 0; i < config->warm_up_count; i++)
        warm_up[i] = (struct borrow_request){i, BORROW_TENSOR, "model", config->warm_up[i].name};

    size_t count = 0;
    owners[count++] = (struct resource_declaration){
        .owner = OWNER_MODEL,
        .label = "model",
        .resources = common.requests,
        .resource_count = common.count,
        .container_capacity = align_up(model->declared_instances * sizeof(struct instance *), CACHE_LINE) +
                              batch_decision_size(&model->signature)};
    owners[count++] = (struct resource_declaration){.owner = OWNER_WARM_UP,
                                                    .label = "warm-up",
                                                    .borrows = warm_up,
                                                    .borrow_count = config->warm_up_count,
                                                    .container_capacity = config->warm_up_count *
                                                                          sizeof(struct tensor_profile)};
    for (uint32_t i = 0; i < model->declared_instances; i++) {
        snprintf(labels[i].text, sizeof labels[i].text, "instance %u", i);
        owners[count++] = (struct resource_declaration){
            .owner = OWNER_INSTANCES + i,
            .label = labels[i].text,
            .resources = each.requests,
            .resource_count = each.count,
            .borrows = instance_borrows,
            .borrow_count = model->device->context ? 2 : 1,
            .container_capacity =
                align_up(instance_size(&model->signature), CACHE_LINE) + sizeof(struct bounce)};
    }
    return manager_prepare(model->manager, owners, count, error);
}

static imux_status resolve_borrow(void *context, const struct borrow_request *request,
                                  struct borrowed *borrowed, imux_error *error)
{
    const struct borrow_source *source = context;
    /* The address of the back end's pointer, which may itself be NULL. */
    struct resource_view view = {.handle = (void *)&source->model->loaded};
    if (request->kind == BORROW_STREAM)
        TRY(manager_lookup(source->model->manager, source->owner, KEY_STREAM, RESOURCE_STREAM, &view, error));
    *borrowed = (struct borrowed){.handle = view.handle};
    return IMUX_OK;
}

imux_status model_resources_prepare(struct loaded_model *model, const struct backend_memory *memory,
                                    size_t zeros, imux_error *error)
{
    uint32_t instances = model->declared_instances;
    struct resource_declaration *owners = calloc(OWNER_INSTANCES + instances, sizeof *owners);
    struct owner_label *labels = calloc(instances, sizeof *labels);
    imux_status status = owners && labels ? declare(model, memory, zeros, owners, labels, error)
                                          : error_from_errno(error, "cannot declare resources");
    free(owners);
    free(labels);
    for (uint32_t i = 0; status == IMUX_OK && i < instances; i++) {
        struct borrow_source source = {model, OWNER_INSTANCES + i};
        status = manager_resolve(model->manager, source.owner, resolve_borrow, &source, error);
    }
    return status;
}

static imux_status assign_bounce(const struct loaded_model *model, uint32_t owner, struct staging *staging,
                                 imux_error *error)
{
    struct resource_view memory, event;
    void *block;
    TRY(manager_container_allocate(model->manager, owner, sizeof(struct bounce), &block, error));
    TRY(manager_lookup(model->manager, owner, KEY_BOUNCE, RESOURCE_PINNED, &memory, error));
    struct bounce *bounce = staging->bounce = block;
    bounce->stream = staging->stream;
    for (uint32_t i = 0; i < COUNT_OF(bounce->halves); i++) {
        TRY(manager_lookup(model->manager, owner, KEY_BOUNCE_EVENTS + i, RESOURCE_EVENT, &event, error));
        bounce->halves[i].bytes = (char *)memory.handle + i * (size_t)BOUNCE_HALF_SIZE;
        bounce->halves[i].copied = event.handle;
    }
    return IMUX_OK;
}

imux_status model_resources_assign(const struct loaded_model *model, const struct backend_memory *memory,
                                   uint32_t index, struct instance *instance, void **pointers,
                                   imux_error *error)
{
    uint32_t owner = OWNER_INSTANCES + index;
    struct resource_view view;
    const struct borrowed *borrowed;
    for (uint32_t i = 0; i < memory->count; i++) {
        const imux_memory_declaration *declared = &memory->declarations[i];
        TRY(manager_lookup(model->manager, declared->per_instance ? owner : OWNER_MODEL, KEY_DECLARED + i,
                           kind_of(declared->memory), &view, error));
        pointers[i] = view.handle;
    }
    TRY(manager_lookup(model->manager, owner, KEY_STAGING, kind_of(model->signature.memory), &view, error));
    instance->staging = (struct staging){
        .memory = model->signature.memory,
        .base = view.handle,
        .base_size = view.size,
        .capacity = model->signature.memory == IMUX_DEVICE ? view.size : model->config->host_staging};
    TRY(manager_lookup_borrow(model->manager, owner, KEY_LOADED_MODEL, BORROW_MODEL_DATA, &borrowed, error));
    instance->state = *(void **)borrowed->handle;
    if (!model->device->context)
        return IMUX_OK;
    TRY(manager_lookup_borrow(model->manager, owner, KEY_BACKEND_STREAM, BORROW_STREAM, &borrowed, error));
    instance->staging.stream = borrowed->handle;
    TRY(manager_lookup(model->manager, owner, KEY_EVENT, RESOURCE_EVENT, &view, error));
    instance->staging.event = view.handle;
    return model->signature.memory == IMUX_DEVICE ? assign_bounce(model, owner, &instance->staging, error)
                                                  : IMUX_OK;
}
