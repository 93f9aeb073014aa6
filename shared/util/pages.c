#include "shared/util/pages.h"

#include <sys/mman.h>

#include "shared/util/error.h"

static imux_status map(int flags, int file, size_t size, int advice, void **pages, imux_error *error)
{
    void *mapped = mmap(NULL, size, PROT_READ | PROT_WRITE, flags | MAP_NORESERVE, file, 0);
    if (mapped == MAP_FAILED)
        return error_from_errno(error, "cannot map %zu bytes", size);
    madvise(mapped, size, advice);
    *pages = mapped;
    return IMUX_OK;
}

imux_status pages_map(size_t size, void **pages, imux_error *error)
{
    /* A transparent huge page would make the first touch cost 2 MiB. */
    return map(MAP_PRIVATE | MAP_ANONYMOUS, -1, size, MADV_NOHUGEPAGE, pages, error);
}

imux_status pages_share(int file, size_t size, void **pages, imux_error *error)
{
    /* A core dump would allocate and write every untouched page. */
    return map(MAP_SHARED, file, size, MADV_DONTDUMP, pages, error);
}

void pages_unmap(void *pages, size_t size)
{
    if (pages)
        munmap(pages, size);
}
