#include "broker/resources/device_arena.h"

#include <unistd.h>

#include "shared/util/error.h"

enum { OWNER = 1, KEY = 0 };

static imux_status prepare(struct device_arena *arena, size_t size, bool as_vmm, imux_error *error)
{
    struct resource_request request = {KEY, as_vmm ? RESOURCE_DEVICE_VMM : RESOURCE_DEVICE, size, "arena"};
    struct resource_declaration declaration = {
        .owner = OWNER, .label = "device arenas", .resources = &request, .resource_count = 1};
    struct resource_view view;
    TRY(manager_prepare(arena->manager, &declaration, 1, error));
    TRY(manager_lookup(arena->manager, OWNER, KEY, request.kind, &view, error));
    arena->vmm = as_vmm ? view.handle : NULL;
    arena->base = as_vmm ? (char *)((const struct vmm_mapping *)view.handle)->address : view.handle;
    return manager_activate(arena->manager, NULL, NULL, error);
}

imux_status device_arena_open(struct device_arena *arena, size_t size, bool as_vmm, struct fatal_latch *latch,
                              imux_error *error)
{
    *arena = (struct device_arena){.manager = NULL};
    TRY(manager_create(&system_allocator_ops, latch, &arena->manager, error));
    imux_status status = prepare(arena, size, as_vmm, error);
    if (status != IMUX_OK)
        device_arena_close(arena);
    return status;
}

imux_status device_arena_export(struct device_arena *arena, imux_error *error)
{
    int file;
    if (!arena->vmm)
        return cuda_check(cuda.ipc_export(&arena->handle, (CUdeviceptr)arena->base),
                          "exporting through CUDA IPC", error);
    TRY(vmm_export(arena->vmm, &file, error));
    close(file);
    return IMUX_OK;
}

void device_arena_close(struct device_arena *arena)
{
    manager_destroy(arena->manager);
    *arena = (struct device_arena){.manager = NULL};
}
