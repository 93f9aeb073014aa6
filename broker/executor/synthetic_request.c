#include "broker/executor/synthetic_request.h"

#include <stdlib.h>

#include "broker/executor/batch_run.h"
#include "broker/executor/signature.h"
#include "shared/util/error.h"

static imux_status allocate(void *user, const imux_allocation_request *request, imux_allocation *allocation,
                            imux_error *error)
{
    (void)user;
    allocation->data = malloc(MAX(request->size, 1));
    return allocation->data ? IMUX_OK : error_from_errno(error, "cannot allocate %zu bytes", request->size);
}

static imux_status release(void *user, const imux_allocation *allocation, imux_error *error)
{
    (void)user, (void)error;
    free(allocation->data);
    return IMUX_OK;
}

imux_status synthetic_request_init(struct synthetic_request *request, const struct loaded_model *model,
                                   imux_error *error)
{
    static const imux_allocator heap = {.allocate = allocate, .release = release};
    *request = (struct synthetic_request){
        .model = model, .inputs = calloc(model->signature.input_count + 1, sizeof(imux_tensor))};
    request->work = (struct work){.inputs = request->inputs,
                                  .wanted = request->wanted,
                                  .wanted_count = signature_want_all(&model->signature, request->wanted),
                                  .preferred = IMUX_HOST,
                                  .allocator = &heap};
    return request->inputs ? IMUX_OK : error_from_errno(error, "cannot allocate a request");
}

void synthetic_request_destroy(struct synthetic_request *request)
{
    synthetic_request_free_outputs(request);
    free(request->inputs);
}

void synthetic_request_free_outputs(struct synthetic_request *request)
{
    for (size_t i = 0; i < request->work.wanted_count; i++) {
        free(request->outputs[i].data);
        request->outputs[i].data = NULL;
    }
}

static void keep(struct work *work, struct instance *instance, imux_error *failure)
{
    struct synthetic_request *request = CONTAINER_OF(work, struct synthetic_request, work);
    error_clear(&request->failure);
    if (failure) {
        request->failure = *failure;
        return;
    }
    synthetic_request_free_outputs(request);
    for (size_t i = 0; i < work->wanted_count; i++)
        request->outputs[i] = instance->outputs[i].tensor;
}

imux_status synthetic_request_run(struct instance *instance, struct synthetic_request *first,
                                  struct synthetic_request *second, imux_error *error)
{
    struct work *members[] = {&first->work, second ? &second->work : NULL};
    if (second)
        TRY(batch_run_merged(instance, members, 2, keep, error));
    else
        batch_run(instance, members, 1, keep, error);
    const struct synthetic_request *worse = second && first->failure.status == IMUX_OK ? second : first;
    return worse->failure.status == IMUX_OK ? IMUX_OK : error_copy(error, &worse->failure);
}
