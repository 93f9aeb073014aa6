#include "broker/core/quarantine.h"

#include <inttypes.h>
#include <string.h>

#include "shared/util/error.h"
#include "shared/util/util.h"

#define MEMORY (600 * SECOND)
#define FIRST_ISOLATION (10 * SECOND)

/* Only crashes of a single request count, so one sender is refused before it can get the model disabled. */
enum { CRASHES_OF_LOAD = 2, CRASHES_OF_SENDER = 3, CRASHES_OF_MODEL = 6 };

void crash_history_add(struct crash_history *crash_history, const struct crash_record *record)
{
    crash_history->records[crash_history->records_ever++ % CRASH_HISTORY_LENGTH] = *record;
}

/* The newest first. `*age` starts at 0. */
static const struct crash_record *next_record(const struct quarantine *quarantine, int64_t now, size_t *age)
{
    const struct crash_history *crash_history = quarantine->crash_history;
    while (*age < MIN(crash_history->records_ever, CRASH_HISTORY_LENGTH)) {
        const struct crash_record *record =
            &crash_history->records[(crash_history->records_ever - ++*age) % CRASH_HISTORY_LENGTH];
        if (record->time < quarantine->since || now - record->time >= MEMORY)
            break;
        if (strcmp(record->model, quarantine->model) == 0)
            return record;
    }
    return NULL;
}

void quarantine_init(struct quarantine *quarantine, const struct crash_history *crash_history,
                     const char *model, int64_t since, int64_t now)
{
    *quarantine = (struct quarantine){.crash_history = crash_history, .model = model, .since = since};
    size_t age = 0, loads = 0, runs = 0;
    for (const struct crash_record *record; (record = next_record(quarantine, now, &age));) {
        if (record->blame == BLAME_LOAD) {
            quarantine->crashes_loading = ++loads >= CRASHES_OF_LOAD;
            continue;
        }
        quarantine->until = MAX(quarantine->until, record->time + MEMORY);
        if (record->blame == BLAME_REQUEST && ++runs == CRASHES_OF_MODEL)
            quarantine->disabled_until = record->time + MEMORY;
        if (record->blame != BLAME_REQUEST)
            quarantine->isolation = MIN(MAX(4 * quarantine->isolation, FIRST_ISOLATION), MEMORY);
    }
}

static imux_status refuse(const char *why, int64_t time_left, imux_error *error)
{
    return error_set(error, IMUX_QUARANTINED, "%s for another %" PRId64 " s, or until the model is reloaded",
                     why, time_left / SECOND + 1);
}

imux_status quarantine_check_model(const struct quarantine *quarantine, int64_t now, imux_error *error)
{
    if (now >= quarantine->disabled_until)
        return IMUX_OK;
    return refuse("it keeps crashing the broker, and is disabled", quarantine->disabled_until - now, error);
}

imux_status quarantine_check_request(const struct quarantine *quarantine, struct sender sender,
                                     uint64_t fingerprint, int64_t now, imux_error *error)
{
    TRY(quarantine_check_model(quarantine, now, error));
    size_t age = 0, by_process = 0, by_program = 0;
    for (const struct crash_record *record; (record = next_record(quarantine, now, &age));) {
        int64_t left = record->time + MEMORY - now;
        if (fingerprint && record->fingerprint == fingerprint)
            return refuse("these inputs have crashed the broker, and are refused", left, error);
        if (sender.process && record->sender.process == sender.process && ++by_process == CRASHES_OF_SENDER)
            return refuse("this process's requests keep crashing the broker, and are refused", left, error);
        /* A worker that is started again after each failure is a new process. Its older siblings are not it.
         */
        if (sender.program && record->sender.program == sender.program && ++by_program >= CRASHES_OF_SENDER &&
            sender.process > (uint64_t)record->time)
            return refuse("clients of this name keep crashing the broker, and new ones are refused", left,
                          error);
    }
    return IMUX_OK;
}
