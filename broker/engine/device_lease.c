#include "broker/engine/device_lease.h"

#include "shared/util/clock.h"
#include "shared/util/error.h"
#include "shared/util/log.h"

static bool is_arena_in_use(struct client *client)
{
    list_for_each(struct request, request, &client->window.unfinished, link) {
        const imux_signature *signature = &request->job.queue->model->signature;
        if (request->job.work.preferred == IMUX_DEVICE)
            return true;
        for (size_t i = 0; i < signature->input_count; i++)
            if (request->inputs[i].name && request->inputs[i].memory == IMUX_DEVICE &&
                (uintptr_t)request->inputs[i].data - (uintptr_t)client->memory.lease->base <
                    wire_arena_size(&client->class->device_arenas.layout))
                return true;
    }
    return outputs_bytes_in_use(&client->outputs, IMUX_DEVICE) > 0;
}

/* Leaves the one that is no longer needed in `spare`. */
static imux_status swap(struct engine *engine, struct client *client, struct device_arena *spare,
                        imux_error *error)
{
    engine_lock(engine);
    /* Releases that the client made before asking may still be in its ring. */
    polling_scan(&engine->polling, clock_now());
    bool is_in_use = is_arena_in_use(client);
    if (!is_in_use) {
        struct device_arena old = *client->memory.lease;
        *client->memory.lease = *spare;
        client->memory.lease->leased = true;
        *spare = old;
        outputs_attach_device(&client->outputs, client->memory.lease->base);
    }
    engine_unlock(engine);
    if (is_in_use)
        return error_set(error, IMUX_INVALID_STATE,
                         "the arena cannot change to VMM while outputs stay in it; release them first");
    log_line("client '%s' could not open its device arena through CUDA IPC; that arena now uses VMM",
             client->name);
    return IMUX_OK;
}

static imux_status change_to_vmm(struct engine *engine, struct client *client, imux_error *error)
{
    struct device_arena spare;
    TRY(device_arena_open(&spare, wire_arena_size(&client->class->device_arenas.layout), true, &engine->latch,
                          error));
    imux_status status = device_arena_pool_zero(&client->class->device_arenas, &spare, error);
    if (status == IMUX_OK)
        status = swap(engine, client, &spare, error);
    if (status != IMUX_OK && error->fatal)
        fatal_latch_set(&engine->latch, error);
    device_arena_close(&spare);
    return status;
}

imux_status device_lease_export_descriptor(struct engine *engine, struct client *client, int *file,
                                           imux_error *error)
{
    engine_lock(engine);
    const struct device_arena *arena = client->memory.may_map_lease ? client->memory.lease : NULL;
    engine_unlock(engine);
    TRY(fatal_latch_check(&engine->latch, error));
    if (!arena)
        return error_set(error, IMUX_INVALID_STATE, "the client has leased no device arena");
    if (!arena->vmm && client->class->device_arenas.device->export == EXPORT_IPC)
        return error_set(error, IMUX_UNSUPPORTED, "the broker's device_export is ipc");
    if (!arena->vmm)
        TRY(change_to_vmm(engine, client, error));
    return vmm_export(arena->vmm, file, error);
}

void device_lease_take_back(struct engine *engine, struct device_arena_pool *pool, struct device_arena *arena)
{
    imux_error error;
    if (fatal_latch_check(&engine->latch, &error) != IMUX_OK)
        return;
    if (device_arena_pool_zero(pool, arena, &error) != IMUX_OK) {
        log_line("class '%s' loses a device arena: %s", pool->config->name, error.message);
        if (error.fatal)
            fatal_latch_set(&engine->latch, &error);
        return;
    }
    engine_lock(engine);
    device_arena_pool_take_back(pool, arena);
    engine_unlock(engine);
}
