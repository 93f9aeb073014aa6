/*
 * Preloaded, it counts a process's allocations in the file allocations-PID, as one 64-bit number. It leaves
 * out those that the libraries below make for themselves. What libc or jansson allocates is on our behalf.
 */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "shared/util.h"

/* The dynamic loader allocates a library's thread-local storage when a thread first uses it. */
static const char *const foreign[] = {"libnng.so", "libonnxruntime.so", "libstdc++.so", "libcuda.so",
                                      "ld-linux"};

void *real_malloc(size_t size) __asm__("__libc_malloc");
void *real_calloc(size_t count, size_t size) __asm__("__libc_calloc");
void *real_realloc(void *memory, size_t size) __asm__("__libc_realloc");
void *real_memalign(size_t alignment, size_t size) __asm__("__libc_memalign");

static _Atomic uint64_t *counter;

static int is_foreign_caller(struct dl_phdr_info *object, size_t size, void *caller)
{
    (void)size;
    bool inside = false, named = false;
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        inside |= (uintptr_t)caller - object->dlpi_addr - segment->p_vaddr < segment->p_memsz;
    }
    for (size_t i = 0; inside && i < COUNT_OF(foreign); i++)
        named |= strstr(object->dlpi_name, foreign[i]) != NULL;
    return named;
}

/* Once in each thread, libc notes the destructors of ONNX Runtime's thread-local objects. */
static bool is_for_cpp_thread_local(void *caller)
{
    Dl_info found;
    return dladdr(caller, &found) && found.dli_sname &&
           strcmp(found.dli_sname, "__cxa_thread_atexit_impl") == 0;
}

static void count_for(void *caller)
{
    if (counter && !dl_iterate_phdr(is_foreign_caller, caller) && !is_for_cpp_thread_local(caller))
        ++*counter;
}

#define COUNTED(call) (count_for(__builtin_return_address(0)), (call))

void *malloc(size_t size)
{
    return COUNTED(real_malloc(size));
}

void *calloc(size_t nmemb, size_t size)
{
    return COUNTED(real_calloc(nmemb, size));
}

void *realloc(void *ptr, size_t size)
{
    return COUNTED(real_realloc(ptr, size));
}

void *aligned_alloc(size_t alignment, size_t size)
{
    return COUNTED(real_memalign(alignment, size));
}

int posix_memalign(void **memptr, size_t alignment, size_t size)
{
    *memptr = COUNTED(real_memalign(alignment, size));
    return *memptr ? 0 : ENOMEM;
}

void *mmap(void *addr, size_t len, int prot, int flags, int fd, off_t offset)
{
    return COUNTED((void *)syscall(SYS_mmap, addr, len, prot, flags, fd, offset));
}

static void open_counter(void)
{
    char path[32];
    snprintf(path, sizeof path, "allocations-%d", getpid());
    int file = open(path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (file < 0 || ftruncate(file, sizeof *counter) != 0)
        abort();
    counter = mmap(NULL, sizeof *counter, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
}

/* The broker is a fork of its supervisor. */
__attribute__((constructor)) static void count_in_each_process(void)
{
    open_counter();
    pthread_atfork(NULL, NULL, open_counter);
}
