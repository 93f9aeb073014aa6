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

void trial_init(struct trial *trial, const struct model *model)
{
    static const imux_allocator heap = {.allocate = allocate, .release = release};
    *trial = (struct trial){.model = model};
    trial->work = (struct work){.inputs = trial->inputs,
                                .wanted = trial->wanted,
                                .wanted_count = signature_want_all(&model->signature, trial->wanted),
                                .preferred = IMUX_HOST,
                                .allocator = &heap};
}

void trial_free_outputs(struct trial *trial)
{
    for (size_t i = 0; i < trial->work.wanted_count; i++) {
        free(trial->outputs[i].data);
        trial->outputs[i].data = NULL;
    }
}

static void keep(struct work *work, struct instance *instance, imux_error *failure)
{
    struct trial *trial = CONTAINER_OF(work, struct trial, work);
    error_clear(&trial->failure);
    if (failure) {
        trial->failure = *failure;
        return;
    }
    trial_free_outputs(trial);
    for (size_t i = 0; i < work->wanted_count; i++)
        trial->outputs[i] = instance->outputs[i].tensor;
}

imux_status trial_run(struct instance *instance, struct trial *first, struct trial *second, imux_error *error)
{
    struct work *members[] = {&first->work, second ? &second->work : NULL};
    if (second)
        TRY(batch_run_merged(instance, members, 2, keep, error));
    else
        batch_run(instance, members, 1, keep);
    const struct trial *worse = second && first->failure.status == IMUX_OK ? second : first;
    return worse->failure.status == IMUX_OK ? IMUX_OK : error_copy(error, &worse->failure);
}
