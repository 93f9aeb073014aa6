#include "broker/executor/batch_run.h"

#include "broker/executor/batch_gather.h"
#include "broker/executor/batch_scatter.h"
#include "broker/executor/loaded_model.h"
#include "shared/util/error.h"

static size_t unite_wanted(struct work *const *members, size_t member_count, uint32_t *wanted)
{
    bool is_wanted[IMUX_MAX_TENSORS] = {false};
    size_t count = 0;
    for (size_t m = 0; m < member_count; m++) {
        for (size_t i = 0; i < members[m]->wanted_count; i++) {
            uint32_t index = members[m]->wanted[i];
            if (!is_wanted[index])
                wanted[count++] = index;
            is_wanted[index] = true;
        }
    }
    return count;
}

static imux_status allocate_staged(void *staging, const imux_allocation_request *request,
                                   imux_allocation *allocation, imux_error *error)
{
    return staging_take(staging, request->name, request->size, &allocation->data, error);
}

static imux_status release_nothing(void *staging, const imux_allocation *allocation, imux_error *error)
{
    (void)staging, (void)allocation, (void)error;
    return IMUX_OK;
}

static imux_status run_together(struct instance *instance, const struct work *merged,
                                struct work *const *members, size_t count, imux_error *error)
{
    TRY(instance_begin(instance, error));
    TRY(batch_gather(instance, members, count, error));
    TRY(instance_execute(instance, merged, error));
    return batch_scatter_begin(instance, merged, members, count, error);
}

/* One wait serves all members' copies. If it fails, their outputs cannot be taken back, so that is fatal. */
static void confirm(struct instance *instance, struct work *const *members, size_t count,
                    batch_listener *listener)
{
    imux_error error;
    instance->owes_copies = false;
    if (fatal_latch_check(instance->model->latch, &error) == IMUX_OK &&
        staging_settle(&instance->staging, &error) == IMUX_OK)
        return;
    fatal_latch_set(instance->model->latch, &error);
    for (size_t m = 0; m < count; m++)
        listener(members[m], instance, &error);
}

imux_status batch_run_merged(struct instance *instance, struct work *const *members, size_t count,
                             batch_listener *listener, imux_error *error)
{
    uint32_t wanted[IMUX_MAX_TENSORS];
    const imux_allocator staged = {
        .allocate = allocate_staged, .release = release_nothing, .user = &instance->staging};
    struct work merged = {.inputs = instance->merged_inputs,
                          .wanted = wanted,
                          .wanted_count = unite_wanted(members, count, wanted),
                          .preferred = instance->staging.memory,
                          .allocator = &staged};
    if (run_together(instance, &merged, members, count, error) != IMUX_OK)
        return instance_fail(instance, error);
    int64_t row = 0;
    for (size_t m = 0; m < count; m++) {
        imux_error failure;
        imux_status status = fatal_latch_check(instance->model->latch, &failure);
        if (status == IMUX_OK && batch_scatter(instance, &merged, members[m], &row, &failure) != IMUX_OK)
            status = instance_fail(instance, &failure);
        listener(members[m], instance, status == IMUX_OK ? NULL : &failure);
        instance->owes_copies = true;
    }
    confirm(instance, members, count, listener);
    return IMUX_OK;
}

bool batch_run(struct instance *instance, struct work *const *members, size_t count, batch_listener *listener,
               imux_error *why)
{
    imux_error error;
    if (count > 1 && batch_run_merged(instance, members, count, listener, why) == IMUX_OK)
        return false;
    for (size_t m = 0; m < count; m++) {
        imux_status status = members[m]->aborted ? error_set(&error, IMUX_CANCELLED, "it did not run")
                                                 : instance_run(instance, members[m], &error);
        listener(members[m], instance, status == IMUX_OK ? NULL : &error);
    }
    return count > 1;
}
