#include "broker/supervisor/crash_analysis.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "broker/engine/thread_status.h"
#include "shared/util/text.h"

uint64_t crash_analysis_count_oom_kills(void)
{
    static const char key[] = "oom_kill ";
    uint64_t count = 0;
    FILE *file = fopen("/proc/vmstat", "re");
    for (char line[128]; file && fgets(line, sizeof line, file);)
        if (strncmp(line, key, strlen(key)) == 0)
            count = strtoull(line + strlen(key), NULL, 10);
    if (file)
        fclose(file);
    return count;
}

#define SAY(report, ...) text_append((report)->text, sizeof(report)->text, __VA_ARGS__)

/* Returns whether the cause lay in the broker. Nobody is blamed for what an operator does. */
static bool describe_cause(const struct exit_info *exit_info, const struct status_page *page,
                           struct crash_report *report)
{
    int signal = WIFSIGNALED(exit_info->wait_status) ? WTERMSIG(exit_info->wait_status) : 0;
    if (exit_info->verdict == VERDICT_HUNG_RUN) {
        SAY(report, "hung for longer than hang_seconds");
    } else if (exit_info->verdict == VERDICT_HUNG_LOAD) {
        SAY(report, "hung for longer than load_seconds");
    } else if (exit_info->verdict == VERDICT_EXIT_OVERDUE && page->state != BROKER_FAILED) {
        SAY(report, "did not stop in time");
    } else if (exit_info->verdict == VERDICT_NO_HEARTBEAT) {
        SAY(report, "stopped answering");
        return false;
    } else if ((!signal || exit_info->verdict == VERDICT_EXIT_OVERDUE) && page->state == BROKER_FAILED) {
        SAY(report, "lost the use of its GPU");
    } else if (!signal) {
        SAY(report, "exited with status %d", WEXITSTATUS(exit_info->wait_status));
    } else if (signal == SIGKILL && crash_analysis_count_oom_kills() > exit_info->oom_kills[0]) {
        SAY(report, "was killed for lack of memory");
    } else {
        bool is_crash = is_crash_signal(signal) && !page->was_signalled;
        SAY(report, "%s signal %d (%s)", is_crash ? "crashed with" : "was sent", signal, strsignal(signal));
        return is_crash;
    }
    return true;
}

/* The threads that faulted, if any did, and otherwise all that were busy. */
static size_t find_suspects(const struct status_page *page, const struct thread_status **suspects)
{
    bool any_faulted = false;
    size_t count = 0;
    for (size_t i = 0; i < STATUS_PAGE_THREADS; i++)
        any_faulted |= page->threads[i].has_faulted;
    for (size_t i = 0; i < STATUS_PAGE_THREADS; i++)
        if (any_faulted ? page->threads[i].has_faulted : page->threads[i].since != 0)
            suspects[count++] = &page->threads[i];
    return count;
}

static bool is_same_work(const struct thread_status *a, const struct thread_status *b)
{
    return a->kind == b->kind && strncmp(a->model, b->model, IMUX_MAX_NAME) == 0;
}

/* Keeps one for each model and kind of work. */
static size_t merge_suspects(const struct thread_status **suspects, size_t count)
{
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        size_t same_length_as = 0;
        while (same_length_as < kept && !is_same_work(suspects[same_length_as], suspects[i]))
            same_length_as++;
        if (same_length_as == kept)
            suspects[kept++] = suspects[i];
    }
    return kept;
}

/* An admin's load that crashes never reaches the journal, so the version that was serving is not blamed. */
static void record_crash(struct crash_history *crash_history, const struct status_page *page,
                         const struct thread_status *suspect, enum blame blame, int64_t now)
{
    struct crash_record record = {.time = now, .blame = suspect->requests > 0 ? blame : BLAME_LOAD};
    memcpy(record.model, suspect->model, IMUX_MAX_NAME);
    if (record.blame == BLAME_REQUEST) {
        record.sender = suspect->sender;
        record.fingerprint = suspect->fingerprint;
    }
    if (record.blame != BLAME_LOAD || page->state == BROKER_INITIALIZATION ||
        (suspect->kind == ACTIVITY_LOADING_ON_DEMAND && blame != BLAME_SHARED))
        crash_history_add(crash_history, &record);
}

void crash_analysis_run(const struct exit_info *exit_info, const struct status_page *page,
                        struct crash_history *crash_history, struct crash_report *report)
{
    const struct thread_status *suspects[STATUS_PAGE_THREADS];
    *report = (struct crash_report){.time = clock_now(), .text = "the broker "};
    if (!describe_cause(exit_info, page, report))
        return;
    size_t threads = find_suspects(page, suspects);
    size_t count = merge_suspects(suspects, threads);
    for (size_t i = 0; i < count; i++) {
        const struct thread_status *suspect = suspects[i];
        bool is_alone = threads == 1 && suspect->requests == 1;
        record_crash(crash_history, page, suspect,
                     is_alone     ? BLAME_REQUEST
                     : count == 1 ? BLAME_MODEL
                                  : BLAME_SHARED,
                     report->time);
        SAY(report, "%s %s model '%.*s'", i ? " and" : " while", activity_kind_name(suspect->kind),
            IMUX_MAX_NAME, suspect->model);
        if (is_alone)
            SAY(report, " for pid %" PRId32, suspect->pid);
    }
}
