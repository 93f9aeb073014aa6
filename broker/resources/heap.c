#include "broker/resources/heap.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "shared/protocol/ranges.h"
#include "shared/util/pages.h"
#include "shared/util/proc.h"
#include "shared/util/util.h"

#define LEAST_CHUNK (64 * MIB)

/* ONNX Runtime's kernels may read a few bytes past a tensor's end. */
enum { OVERRUN = CACHE_LINE };

struct chunk {
    struct chunk *_Atomic next;
    char *base;
    struct ranges ranges;
    struct page_states pages;
};

/* Just before each allocation. */
struct header {
    struct chunk *chunk;
    size_t size;
    uint32_t id;
};

/* `lock` guards the ranges and the list. Only the holder of `sweep_lock` removes chunks, so it may walk the
 * list. */
static pthread_mutex_t lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP, sweep_lock = PTHREAD_MUTEX_INITIALIZER;
static struct chunk *_Atomic chunks;
static _Thread_local size_t held;

static void destroy_chunk(struct chunk *chunk)
{
    pages_unmap(chunk->base, chunk->ranges.capacity);
    ranges_destroy(&chunk->ranges);
    free(chunk);
}

/* A power of two, so that a slightly larger tensor can use the same pages. */
static struct chunk *create_chunk(size_t least, imux_error *error)
{
    size_t size = LEAST_CHUNK;
    void *base;
    while (size < least)
        size *= 2;
    struct chunk *chunk = calloc(1, sizeof *chunk);
    if (!chunk) {
        error_write_errno(error, "cannot grow the heap");
        return NULL;
    }
    if (ranges_init(&chunk->ranges, size, IMUX_HOST, error) != IMUX_OK ||
        pages_map(size, &base, error) != IMUX_OK) {
        destroy_chunk(chunk);
        return NULL;
    }
    chunk->base = base;
    page_map_init(&chunk->ranges.pages, &chunk->pages, size);
    return chunk;
}

static bool find_range(struct header *header, struct extent *range, imux_error *error)
{
    pthread_mutex_lock(&lock);
    for (struct chunk *_Atomic *link = &chunks; !header->id; link = &header->chunk->next) {
        if (!*link)
            *link = create_chunk(range->size, error);
        if (!(header->chunk = *link))
            break;
        header->id = ranges_allocate(&header->chunk->ranges, range->size, &range->offset);
    }
    pthread_mutex_unlock(&lock);
    return header->id;
}

static void free_range(const struct header *header)
{
    pthread_mutex_lock(&lock);
    ranges_free(&header->chunk->ranges, header->id);
    pthread_mutex_unlock(&lock);
}

void *heap_allocate(size_t size, imux_error *error)
{
    struct header header = {.size = size};
    struct extent range = {.size = CACHE_LINE + size + OVERRUN};
    if (size > MIN(budget_limit(), SIZE_MAX / 4)) {
        budget_refuse("it", MIN(size, SIZE_MAX / 4), error);
        return NULL;
    }
    if (!find_range(&header, &range, error))
        return NULL;
    if (budget_use_pages(&header.chunk->ranges.pages, range, &(size_t){0}, error) != IMUX_OK) {
        free_range(&header);
        return NULL;
    }
    held += size;
    void *data = header.chunk->base + range.offset + CACHE_LINE;
    ((struct header *)data)[-1] = header;
    return data;
}

void heap_free(void *data)
{
    if (!data)
        return;
    struct header header = ((struct header *)data)[-1];
    held -= header.size;
    free_range(&header);
}

size_t heap_held_by_thread(void)
{
    return held;
}

void heap_set_held_by_thread(size_t bytes)
{
    held = bytes;
}

static void release(void *base, struct extent blocks)
{
    madvise((char *)base + blocks.offset, blocks.size, MADV_DONTNEED);
}

/* The first chunk stays, since its first block is enough for many models and is never swept. */
static bool remove_if_empty(struct chunk *_Atomic *link)
{
    struct chunk *chunk = *link;
    struct extent whole = {0, chunk->ranges.capacity};
    const struct page_map *pages = &chunk->ranges.pages;
    pthread_mutex_lock(&lock);
    bool is_empty = link != &chunks && chunk->ranges.used == 0 &&
                    page_map_missing(pages, whole) == whole.size - ((size_t)1 << pages->shift);
    if (is_empty)
        *link = chunk->next;
    pthread_mutex_unlock(&lock);
    if (is_empty)
        destroy_chunk(chunk);
    return is_empty;
}

void heap_sweep(struct sweep *sweep)
{
    pthread_mutex_lock(&sweep_lock);
    for (struct chunk *_Atomic *link = &chunks, *chunk; (chunk = *link);) {
        budget_adjust(-(ptrdiff_t)page_map_sweep(&chunk->ranges.pages, 0, sweep, release, chunk->base));
        if (!remove_if_empty(link))
            link = &chunk->next;
    }
    pthread_mutex_unlock(&sweep_lock);
}

void heap_close(void)
{
    for (struct chunk *chunk; (chunk = chunks) && chunk->ranges.used == 0; destroy_chunk(chunk))
        chunks = chunk->next;
}

size_t heap_measure_the_rest(void)
{
    size_t own = 0, whole = 0;
    pthread_mutex_lock(&sweep_lock);
    /* In this order, a tensor that is being filled meanwhile cannot pass for the rest. */
    proc_read_size(PROC_SELF, "status", "RssAnon", &whole);
    for (const struct chunk *chunk = chunks; chunk; chunk = chunk->next)
        own += pages_resident(chunk->base, MAX((size_t)chunk->pages.count, 1) << chunk->ranges.pages.shift);
    size_t rest = whole - MIN(own, whole);
    budget_set_measured(rest);
    pthread_mutex_unlock(&sweep_lock);
    return rest;
}
