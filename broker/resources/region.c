#include "broker/resources/region.h"

#include <linux/magic.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include "shared/util/error.h"

enum { MAX_REGIONS = 16384 };

/* Static, because the signal handler searches it without a lock. */
static struct region regions[MAX_REGIONS];
static _Atomic size_t regions_ever;
static struct sigaction previous_action;

/* The reclaimer may be reusing the record, so a size counts only between two equal readings of the base. */
static bool contains(const struct region *region, const void *address)
{
    char *base = region->base;
    return base && (uintptr_t)address - (uintptr_t)base < region->size && region->base == base;
}

static bool replace_with_zeros(const void *address)
{
    for (struct region *region = regions; region < regions + regions_ever; region++) {
        if (!contains(region, address))
            continue;
        region->is_damaged = true;
        return mmap(region->base, region->size, PROT_READ,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0) != MAP_FAILED;
    }
    return false;
}

/* A faulting instruction runs again: on zeros, or into the action that was there before ours. */
static void on_bus_error(int signal, siginfo_t *info, void *context)
{
    (void)context;
    bool is_fault = info->si_code > 0;
    if (is_fault && replace_with_zeros(info->si_addr))
        return;
    sigaction(signal, &previous_action, NULL);
    if (!is_fault)
        raise(signal);
}

static void catch_bus_errors(void)
{
    static bool is_catching;
    if (!is_catching)
        sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO},
                  &previous_action);
    is_catching = true;
}

static imux_status find_free(struct region **region, imux_error *error)
{
    size_t index = 0;
    while (index < regions_ever && regions[index].base)
        index++;
    if (index == MAX_REGIONS)
        return error_set(error, IMUX_OUT_OF_MEMORY, "the broker already holds %d loans", MAX_REGIONS);
    regions_ever += index == regions_ever;
    *region = &regions[index];
    return IMUX_OK;
}

static void publish(struct region *region, void *base, size_t size, imux_memory memory)
{
    region->memory = memory;
    region->is_damaged = false;
    region->size = size;
    region->base = base;
}

imux_status region_map_file(int file, size_t size, struct region **region, imux_error *error)
{
    struct stat status;
    struct statfs file_system;
    /* Any other file could stall a worker for as long as its owner likes, or need another size of page. */
    if (fstatfs(file, &file_system) != 0 || file_system.f_type != TMPFS_MAGIC || fstat(file, &status) != 0 ||
        !S_ISREG(status.st_mode))
        return error_set(error, IMUX_INVALID_ARGUMENT, "the file is neither a memfd nor POSIX shared memory");
    if (size == 0 || size > (size_t)status.st_size)
        return error_set(error, IMUX_INVALID_ARGUMENT, "cannot lend %zu bytes of a file of %zu", size,
                         (size_t)status.st_size);
    TRY(find_free(region, error));
    void *base = mmap(NULL, size, PROT_READ, MAP_SHARED, file, 0);
    if (base == MAP_FAILED)
        return error_from_errno(error, "cannot map the lent file");
    madvise(base, size, MADV_DONTDUMP);
    catch_bus_errors();
    publish(*region, base, size, IMUX_HOST);
    return IMUX_OK;
}

imux_status region_open_device(const CUipcMemHandle *handle, struct region **region, imux_error *error)
{
    CUdeviceptr base;
    size_t size;
    TRY(find_free(region, error));
    TRY(cuda_check(cuda.ipc_open(&base, *handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
                   "opening the lent allocation through CUDA IPC", error));
    imux_status status =
        cuda_check(cuda.address_range(NULL, &size, base), "measuring the lent allocation", error);
    if (status == IMUX_OK)
        publish(*region, (void *)base, size, IMUX_DEVICE);
    else if (!error->fatal)
        cuda.ipc_close(base);
    return status;
}

imux_status region_close(struct region *region, imux_error *error)
{
    char *base = atomic_exchange(&region->base, NULL);
    if (region->memory == IMUX_DEVICE)
        return cuda_check(cuda.ipc_close((CUdeviceptr)base), "closing a lent allocation", error);
    munmap(base, region->size);
    return IMUX_OK;
}
