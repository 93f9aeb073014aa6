#include "broker/resources/host_arena.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "shared/util/error.h"
#include "shared/util/pages.h"
#include "shared/util/util.h"

#define FIRST_VIEW (4 * MIB)

static imux_status seal_and_map(struct host_arena *arena, imux_error *error)
{
    size_t size = wire_arena_size(&arena->layout);
    if (ftruncate(arena->file, (off_t)size) != 0 ||
        fcntl(arena->file, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0)
        return error_from_errno(error, "cannot size and seal a host arena of %zu bytes", size);
    void *head;
    TRY(pages_share(arena->file, 0, arena->layout.input.offset, &head, error));
    arena->head = head;
    return IMUX_OK;
}

imux_status host_arena_create(struct host_arena *arena, const struct class_config *config, imux_error *error)
{
    struct wire_span input = {wire_body_offset(config->window), align_up(config->host_arena.input, 4 * KIB)};
    struct wire_span output = {input.offset + input.size, align_up(config->host_arena.output, 4 * KIB)};
    *arena = (struct host_arena){.layout = {input, output},
                                 .file = memfd_create("infermux", MFD_CLOEXEC | MFD_ALLOW_SEALING),
                                 .lock = PTHREAD_MUTEX_INITIALIZER,
                                 .parts = {{.span = input}, {.span = output}}};
    if (arena->file < 0)
        return error_from_errno(error, "cannot create a host arena");
    imux_status status = seal_and_map(arena, error);
    if (status != IMUX_OK)
        close(arena->file);
    return status;
}

/* A part need not start on a page where those are larger than 4 KiB. */
static size_t lead_of(const struct arena_part *part)
{
    return part->span.offset % (size_t)getpagesize();
}

void host_arena_destroy(struct host_arena *arena)
{
    if (!arena->head)
        return;
    for (struct arena_part *part = arena->parts; part < arena->parts + COUNT_OF(arena->parts); part++)
        for (size_t i = 0; i < part->view_count; i++)
            pages_unmap(part->views[i].base - lead_of(part), lead_of(part) + part->views[i].size);
    pages_unmap(arena->head, arena->layout.input.offset);
    close(arena->file);
    arena->head = NULL;
}

static const struct arena_view *find_view(const struct arena_part *part, size_t end)
{
    size_t count = part->view_count;
    return count > 0 && part->views[count - 1].size >= end ? &part->views[count - 1] : NULL;
}

static imux_status add_view(const struct host_arena *arena, struct arena_part *part, size_t end,
                            imux_error *error)
{
    size_t size = FIRST_VIEW, lead = lead_of(part);
    void *pages;
    while (size < end)
        size *= 2;
    size = MIN(size, part->span.size);
    TRY(pages_share(arena->file, part->span.offset - lead, lead + size, &pages, error));
    part->views[part->view_count] = (struct arena_view){(char *)pages + lead, size};
    part->view_count++;
    return IMUX_OK;
}

imux_status host_arena_reach(struct host_arena *arena, enum arena_side side, struct extent range, void **data,
                             imux_error *error)
{
    struct arena_part *part = &arena->parts[side];
    size_t end = range.offset + range.size;
    const struct arena_view *view;
    while (!(view = find_view(part, end))) {
        pthread_mutex_lock(&arena->lock);
        imux_status status = find_view(part, end) ? IMUX_OK : add_view(arena, part, end, error);
        pthread_mutex_unlock(&arena->lock);
        TRY(status);
    }
    *data = view->base + range.offset;
    return IMUX_OK;
}

imux_status host_arena_locate(struct host_arena *arena, uint64_t offset, uint64_t size, void **data,
                              imux_error *error)
{
    enum arena_side side = offset < arena->layout.output.offset ? ARENA_INPUT : ARENA_OUTPUT;
    const struct wire_span *span = &arena->parts[side].span;
    uint64_t start = offset - span->offset;
    if (start > span->size || size > span->size - start)
        return error_set(error, IMUX_INVALID_ARGUMENT, "it lies outside the client's host arena");
    return host_arena_reach(arena, side, (struct extent){start, size}, data, error);
}

struct swept_part {
    int file;
    struct wire_span span;
};

/* A client's own map may name blocks past the part's end. */
static void punch(void *region, struct extent blocks)
{
    const struct swept_part *part = region;
    if (blocks.offset + blocks.size <= part->span.size)
        fallocate(part->file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                  (off_t)(part->span.offset + blocks.offset), (off_t)blocks.size);
}

size_t host_arena_sweep(struct host_arena *arena, enum arena_side side, const struct page_map *pages,
                        size_t from, struct sweep *sweep)
{
    return page_map_sweep(pages, from, sweep, punch,
                          &(struct swept_part){arena->file, arena->parts[side].span});
}
