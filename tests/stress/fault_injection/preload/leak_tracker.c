/* The blocks, mappings and descriptors that our code holds. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/stress/fault_injection/preload/internal.h"

enum { BUCKETS = 4096, DESCRIPTORS = 128 };

struct holding {
    struct holding *next;
    void *address;
    struct origin origin;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct holding *buckets[BUCKETS];
static bool was_inherited[DESCRIPTORS];

static struct holding **bucket_of(const void *address)
{
    return &buckets[(uintptr_t)address / 16 % BUCKETS];
}

void leak_tracker_add(void *address, const struct origin *origin)
{
    if (origin->depth == 0)
        return;
    struct holding *holding = REAL(malloc)(sizeof *holding);
    pthread_mutex_lock(&lock);
    *holding = (struct holding){*bucket_of(address), address, *origin};
    *bucket_of(address) = holding;
    pthread_mutex_unlock(&lock);
}

void leak_tracker_remove(const void *address)
{
    pthread_mutex_lock(&lock);
    struct holding **link = bucket_of(address);
    while (*link && (*link)->address != address)
        link = &(*link)->next;
    struct holding *found = *link;
    if (found)
        *link = found->next;
    pthread_mutex_unlock(&lock);
    REAL(free)(found);
}

int fault_injection_report_leaks(void)
{
    int count = 0;
    char text[FAULT_INJECTION_TEXT];
    for (size_t i = 0; i < BUCKETS; i++) {
        for (const struct holding *holding = buckets[i]; holding; holding = holding->next, count++) {
            origin_describe(&holding->origin, text);
            fprintf(stderr, FAULT_INJECTION_LEAK " %s\n", text);
        }
    }
    return count;
}

static bool is_open(int descriptor)
{
    return fcntl(descriptor, F_GETFD) >= 0;
}

__attribute__((constructor)) static void note_descriptors(void)
{
    for (int descriptor = 0; descriptor < DESCRIPTORS; descriptor++)
        was_inherited[descriptor] = is_open(descriptor);
}

/* By nng, and by the libcuda double. */
static bool is_kept_by_library(const char *path)
{
    const char *gpu = getenv("CUDA_DOUBLE_STATE");
    return strcmp(path, "/dev/urandom") == 0 || (gpu && strncmp(path, gpu, strlen(gpu)) == 0);
}

__attribute__((destructor)) static void report_at_exit(void)
{

    if (!getenv(FAULT_INJECTION_PLAN) || strcmp(program_invocation_short_name, "infermuxd") != 0)
        return;
    fault_injection_report_leaks();
    for (int descriptor = 0; descriptor < DESCRIPTORS; descriptor++) {
        char path[32], target[256] = "";
        snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
        int length = is_open(descriptor) ? (int)readlink(path, target, sizeof target - 1) : 0;
        if (length > 0 && !was_inherited[descriptor] && !is_kept_by_library(target))
            fprintf(stderr, FAULT_INJECTION_LEAK " descriptor %d, %s\n", descriptor, target);
    }
}
