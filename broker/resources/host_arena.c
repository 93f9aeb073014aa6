#include "broker/resources/host_arena.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "shared/util/error.h"
#include "shared/util/pages.h"
#include "shared/util/util.h"

static imux_status seal_and_map(struct host_arena *arena, int file, imux_error *error)
{
    size_t size = wire_arena_size(&arena->layout);
    if (ftruncate(file, (off_t)size) != 0 ||
        fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0)
        return error_from_errno(error, "cannot size and seal a host arena of %zu bytes", size);
    void *base;
    TRY(pages_share(file, size, &base, error));
    arena->base = base;
    return IMUX_OK;
}

imux_status host_arena_create(struct host_arena *arena, const struct class_config *config, int *file,
                              imux_error *error)
{
    struct wire_span input = {wire_body_offset(config->window), align_up(config->host_arena.input, 4 * KIB)};
    struct wire_span output = {input.offset + input.size, align_up(config->host_arena.output, 4 * KIB)};
    *arena = (struct host_arena){.layout = {input, output}};
    *file = memfd_create("infermux", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (*file < 0)
        return error_from_errno(error, "cannot create a host arena");
    imux_status status = seal_and_map(arena, *file, error);
    if (status != IMUX_OK)
        close(*file);
    return status;
}

void host_arena_destroy(struct host_arena *arena)
{
    pages_unmap(arena->base, wire_arena_size(&arena->layout));
    arena->base = NULL;
}
