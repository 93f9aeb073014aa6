#include "broker/core/client.h"

#include "shared/util/error.h"
#include "shared/util/tensor.h"

imux_status client_lease(struct client *client, imux_error *error)
{
    if (client->memory.lease)
        return IMUX_OK;
    TRY(device_arena_pool_lease(&client->class->device_arenas, &client->memory.lease, error));
    outputs_attach_device(&client->outputs, client->memory.lease->base);
    return IMUX_OK;
}

imux_status client_export_lease(struct client *client, struct wire_lease *lease, imux_error *error)
{
    const struct device_arena_pool *pool = &client->class->device_arenas;
    if (pool->export_error.status != IMUX_OK)
        return error_set(error, IMUX_UNSUPPORTED, "the broker cannot export device memory: %s",
                         pool->export_error.message);
    TRY(client_lease(client, error));
    client->memory.may_map_lease = true;
    lease->is_vmm = client->memory.lease->vmm != NULL;
    lease->arena = pool->layout;
    memcpy(lease->device_uuid, pool->device->uuid.bytes, sizeof lease->device_uuid);
    memcpy(lease->ipc_handle, client->memory.lease->handle.reserved, sizeof lease->ipc_handle);
    return IMUX_OK;
}

imux_status client_locate(struct client *client, imux_tensor *tensor, uint64_t offset, imux_error *error)
{
    if (tensor->size == 0) {
        tensor->memory = IMUX_HOST;
        return IMUX_OK;
    }
    if (tensor->memory == IMUX_HOST) {
        TRY(error_within(host_arena_locate(&client->arena, offset, tensor->size, &tensor->data, error), error,
                         "input '%s'", tensor->name));
        prefetch_to_read(tensor->data);
        return IMUX_OK;
    }
    if (!client->memory.lease ||
        !wire_arena_contains(&client->class->device_arenas.layout, offset, tensor->size))
        return error_set(error, IMUX_INVALID_ARGUMENT,
                         "input '%s': it lies outside the client's device arena", tensor->name);
    tensor->data = client->memory.lease->base + offset;
    return IMUX_OK;
}
