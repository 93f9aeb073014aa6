#include "tests/stress/soak/footprint.h"

#include <stdio.h>

/* An admin's connection, or a former version of a model, takes a moment to go. */
enum { READINGS = 3, MOST_READINGS = 50, READING_GAP_US = 5000 };

static struct footprint read_once(pid_t process)
{
    int64_t bytes = process_memory(process, "RssAnon") + process_memory(process, "RssShmem");
    return (struct footprint){bytes / (int64_t)KIB, process_descriptors(process, ""),
                              process_mappings(process, "")};
}

struct footprint footprint_of(pid_t process)
{
    struct footprint now = read_once(process);
    for (int i = 1; i < READINGS; i++) {
        usleep(READING_GAP_US);
        now.descriptors = MIN(now.descriptors, process_descriptors(process, ""));
    }
    return now;
}

static const char *find_growth(struct footprint before, struct footprint after, struct footprint slack)
{
    if (after.descriptors > before.descriptors + slack.descriptors)
        return "descriptors";
    /* A sanitizer holds back freed memory. */
    if (needs_no_sanitizer())
        return NULL;
    return after.kibibytes > before.kibibytes + slack.kibibytes ? "memory"
           : after.mappings > before.mappings + slack.mappings  ? "mappings"
                                                                : NULL;
}

struct footprint footprint_assert_flat(const char *who, pid_t process, struct footprint before,
                                       struct footprint slack)
{
    struct footprint after = read_once(process);
    for (int i = 1; find_growth(before, after, slack); i++) {
        if (i == MOST_READINGS) {
            footprint_print(who, before, after);
            ck_abort_msg("the %s of the %s grew", find_growth(before, after, slack), who);
        }
        usleep(READING_GAP_US);
        after = read_once(process);
    }
    return after;
}

void footprint_print(const char *who, struct footprint before, struct footprint after)
{
    printf("  %-10s %" PRId64 " -> %" PRId64 " KiB, %d -> %d descriptors, %d -> %d mappings\n", who,
           before.kibibytes, after.kibibytes, before.descriptors, after.descriptors, before.mappings,
           after.mappings);
    fflush(stdout);
}
