#include "shared/util/pages.h"

#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "shared/util/error.h"

static imux_status map(int flags, int file, size_t offset, size_t size, int advice, void **pages,
                       imux_error *error)
{
    void *mapped = mmap(NULL, size, PROT_READ | PROT_WRITE, flags | MAP_NORESERVE, file, (off_t)offset);
    if (mapped == MAP_FAILED)
        return error_from_errno(error, "cannot map %zu bytes", size);
    madvise(mapped, size, advice);
    *pages = mapped;
    return IMUX_OK;
}

imux_status pages_map(size_t size, void **pages, imux_error *error)
{
    /* A transparent huge page would make the first touch cost 2 MiB. */
    return map(MAP_PRIVATE | MAP_ANONYMOUS, -1, 0, size, MADV_NOHUGEPAGE, pages, error);
}

imux_status pages_share(int file, size_t offset, size_t size, void **pages, imux_error *error)
{
    /* A core dump would allocate and write every untouched page. */
    return map(MAP_SHARED, file, offset, size, MADV_DONTDUMP, pages, error);
}

size_t pages_resident(void *pages, size_t size)
{
    unsigned char flags[4096];
    size_t page_size = (size_t)getpagesize(), count = size / page_size, resident = 0;
    for (size_t done = 0, step; done < count; done += step) {
        step = MIN(count - done, sizeof flags);
        if (mincore((char *)pages + done * page_size, step * page_size, flags) != 0)
            break;
        for (size_t i = 0; i < step; i++)
            resident += flags[i] & 1;
    }
    return resident * page_size;
}

void pages_unmap(void *pages, size_t size)
{
    if (pages)
        munmap(pages, size);
}
