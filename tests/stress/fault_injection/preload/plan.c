#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/stress/fault_injection/preload/internal.h"

/* Unless the sweep is thorough, calls that agree in this many of our frames are one site. */
enum { TELLING_FRAMES = 3 };

static struct plan *plan;

void fault_injection_follow(struct plan *followed)
{
    plan = followed;
}

__attribute__((constructor)) static void find_plan(void)
{
    const char *path = getenv(FAULT_INJECTION_PLAN);
    if (!path)
        return;
    int file = open(path, O_RDWR | O_CLOEXEC);
    plan = mmap(NULL, sizeof *plan, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (plan == MAP_FAILED)
        abort();
    close(file);
}

static struct site *find_site(uint64_t key)
{
    for (uint64_t index = key >> 32;; index++) {
        struct site *site = &plan->sites[index % FAULT_INJECTION_SITES];
        uint64_t found = 0;
        if (atomic_compare_exchange_strong(&site->key, &found, key) || found == key)
            return site;
    }
}

bool plan_fails(const struct origin *origin)
{
    if (origin->depth == 0 || origin->must_succeed || !plan || !plan->is_armed)
        return false;
    if (plan->has_fired)
        return plan->is_lasting && !origin->breaks_gpu;
    struct site *site = find_site(origin_hash(origin, plan->is_thorough ? ORIGIN_DEPTH : TELLING_FRAMES) +
                                  2 * plan->salt + plan->is_serving);
    if (atomic_exchange(&site->run, plan->run) != plan->run)
        site->calls = 0;
    uint32_t index = site->calls++;
    if (index != site->failures || (index > 0 && !plan->is_thorough) ||
        atomic_exchange(&plan->has_fired, true))
        return false;
    site->failures++;
    plan->has_broken_gpu = origin->breaks_gpu;
    origin_describe(origin, plan->failure);
    return true;
}
