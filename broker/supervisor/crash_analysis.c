#include "broker/supervisor/crash_analysis.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "broker/engine/thread_status.h"
#include "shared/util/text.h"

uint64_t autopsy_count_oom_kills(void)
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

/* Returns whether the cause lay in the broker. Nobody is charged for what an operator does. */
static bool describe_cause(const struct death *death, const struct status_page *page,
                           struct crash_report *report)
{
    int signal = WIFSIGNALED(death->wait_status) ? WTERMSIG(death->wait_status) : 0;
    if (death->finding == FOUND_HUNG_RUN) {
        SAY(report, "hung for longer than hang_seconds");
    } else if (death->finding == FOUND_HUNG_LOAD) {
        SAY(report, "hung for longer than load_seconds");
    } else if (death->finding == FOUND_OVERSTAY && page->state != BROKER_FAILED) {
        SAY(report, "did not stop in time");
    } else if (death->finding == FOUND_NO_HEARTBEAT) {
        SAY(report, "stopped answering");
        return false;
    } else if ((!signal || death->finding == FOUND_OVERSTAY) && page->state == BROKER_FAILED) {
        SAY(report, "lost the use of its GPU");
    } else if (!signal) {
        SAY(report, "exited with status %d", WEXITSTATUS(death->wait_status));
    } else if (signal == SIGKILL && autopsy_count_oom_kills() > death->oom_kills[0]) {
        SAY(report, "was killed for lack of memory");
    } else {
        bool is_crash = activity_is_crash_signal(signal) && !page->was_signalled;
        SAY(report, "%s signal %d (%s)", is_crash ? "crashed with" : "was sent", signal, strsignal(signal));
        return is_crash;
    }
    return true;
}

/* The culprits if there are any, and else all that were under way. */
static size_t find_suspects(const struct status_page *page, const struct activity **suspects)
{
    bool has_culprit = false;
    size_t count = 0;
    for (size_t i = 0; i < STATUS_PAGE_ACTIVITIES; i++)
        has_culprit |= page->activities[i].is_culprit;
    for (size_t i = 0; i < STATUS_PAGE_ACTIVITIES; i++)
        if (has_culprit ? page->activities[i].is_culprit : page->activities[i].since != 0)
            suspects[count++] = &page->activities[i];
    return count;
}

static bool is_same_work(const struct activity *a, const struct activity *b)
{
    return a->kind == b->kind && strncmp(a->model, b->model, IMUX_MAX_NAME) == 0;
}

/* Keeps one for each model and kind of work. */
static size_t merge_suspects(const struct activity **suspects, size_t count)
{
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        size_t twin = 0;
        while (twin < kept && !is_same_work(suspects[twin], suspects[i]))
            twin++;
        if (twin == kept)
            suspects[kept++] = suspects[i];
    }
    return kept;
}

/* A live load that crashes never reaches the journal, so the version that was serving is not charged. */
static void charge_with(struct ledger *ledger, const struct status_page *page, const struct activity *suspect,
                        enum blame blame, int64_t now)
{
    struct charge charge = {.time = now, .blame = suspect->requests > 0 ? blame : BLAME_LOAD};
    memcpy(charge.model, suspect->model, IMUX_MAX_NAME);
    if (charge.blame == BLAME_REQUEST) {
        charge.sender = suspect->sender;
        charge.fingerprint = suspect->fingerprint;
    }
    if (charge.blame != BLAME_LOAD || page->state == BROKER_INITIALIZATION)
        ledger_add(ledger, &charge);
}

void autopsy_perform(const struct death *death, const struct status_page *page, struct ledger *ledger,
                     struct crash_report *report)
{
    const struct activity *suspects[STATUS_PAGE_ACTIVITIES];
    *report = (struct crash_report){.time = clock_now(), .text = "the broker "};
    if (!describe_cause(death, page, report))
        return;
    size_t threads = find_suspects(page, suspects);
    size_t count = merge_suspects(suspects, threads);
    for (size_t i = 0; i < count; i++) {
        const struct activity *suspect = suspects[i];
        bool is_alone = threads == 1 && suspect->requests == 1;
        charge_with(ledger, page, suspect,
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
