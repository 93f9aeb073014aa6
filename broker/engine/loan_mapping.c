#include "broker/engine/loan_mapping.h"

#include "broker/core/loans.h"
#include "shared/util/error.h"
#include "shared/util/log.h"

static imux_status open_region(struct engine *engine, const struct control_request *request,
                               struct region **region, imux_error *error)
{
    const struct device *device = request->client->class->device_arenas.device;
    CUipcMemHandle handle;
    if (request->asked.action == WIRE_LEND_FILE)
        return region_map_file(request->file, request->asked.size, region, error);
    if (!device->context)
        return error_set(error, IMUX_UNSUPPORTED, "the broker has no GPU: %s", device->absence.message);
    TRY(fatal_latch_check(&engine->latch, error));
    memcpy(handle.reserved, request->asked.ipc_handle, sizeof handle.reserved);
    return region_open_device(&handle, region, error);
}

static void close_region(struct engine *engine, struct region *region)
{
    imux_error error;
    if (region->memory == IMUX_DEVICE && fatal_latch_check(&engine->latch, &error) != IMUX_OK)
        return;
    if (region_close(region, &error) == IMUX_OK)
        return;
    log_line("%s", error.message);
    if (error.fatal)
        fatal_latch_set(&engine->latch, &error);
}

imux_status loan_mapping_open(struct engine *engine, const struct control_request *request, uint32_t *id,
                              imux_error *error)
{
    struct region *region;
    TRY(open_region(engine, request, &region, error));
    engine_lock(engine);
    imux_status status = loans_add(request->client, region, id, error);
    engine_unlock(engine);
    if (status != IMUX_OK)
        close_region(engine, region);
    return status;
}

imux_status loan_mapping_close(struct engine *engine, struct client *client, uint32_t id, imux_error *error)
{
    struct region *region;
    engine_lock(engine);
    imux_status status = loans_remove(client, id, &region, error);
    engine_unlock(engine);
    if (status == IMUX_OK)
        close_region(engine, region);
    return status;
}

void loan_mapping_close_all(struct engine *engine, struct client *client)
{
    for (size_t i = 0; i < WIRE_MAX_LOANS; i++)
        if (client->memory.loans[i])
            close_region(engine, client->memory.loans[i]);
}
