#include "tools/bench/caller.h"

#include "shared/util/cpus.h"

int setting_threads(const struct setting *setting)
{
    return setting->copies ? 1 : cpu_count();
}

size_t setting_input_size(const struct setting *setting)
{
    size_t total = 0;
    for (size_t turn = 0; turn < setting->turn_count; turn++)
        total += setting->workloads[turn].size;
    return setting->turn_count ? total / setting->turn_count : 0;
}
