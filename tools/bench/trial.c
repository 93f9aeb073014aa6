#include "tools/bench/trial.h"

#include <math.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <unistd.h>

#include "shared/util/clock.h"
#include "shared/util/error.h"
#include "shared/util/util.h"
#include "tools/bench/python_caller.h"
#include "tools/bench/usage.h"
#include "tools/common/crew.h"

/* Long enough for every client to wake, and for the broker to stop spinning. */
#define SETTLING_TIME (100 * MILLISECOND)

struct timing_board {
    int64_t start, end;
    struct latency latency;
    struct span spans[CREW_MAX_SIZE];
    pid_t pids[CREW_MAX_SIZE]; /* of the process that does each member's work */
    _Atomic uint64_t call_count;
    uint64_t flood_count;
    atomic_bool rounded;
};

static const struct caller *c_caller_of(const struct setting *setting)
{
    return setting->endpoint ? &broker_caller : setting->server ? &server_caller : &in_process_caller;
}

static const struct caller *caller_of(const struct setting *setting)
{
    return setting->in_python ? &python_caller : c_caller_of(setting);
}

static int64_t duration_of(const struct setting *setting)
{
    return (int64_t)(setting->options->seconds * SECOND);
}

static void sleep_until(int64_t time)
{
    struct timespec until = clock_timespec(time);
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
}

/* The reference */

static imux_status reference_job(const struct crew_member *self, const void *context, void *board,
                                 imux_error *error)
{
    (void)self;
    const struct setting *setting = context;
    struct reference *reference = board;
    reference->file = setting->reference->file;
    return reference_fill(reference, setting, SETTLING_TIME, error);
}

imux_status trial_find_reference(const struct setting *setting, struct reference *reference,
                                 int64_t *resident, imux_error *error)
{
    struct crew crew;
    TRY(reference_create(reference, error));
    imux_status status = crew_start(&crew, 1, sizeof *reference, reference_job, setting, error);
    if (status == IMUX_OK) {
        *reference = *(struct reference *)crew.board;
        status = usage_resident(crew.members[0].pid, resident, error);
    }
    crew_stop(&crew);
    return status;
}

/* Timing */

static imux_status compare(const struct setting *setting, size_t turn, struct timing_board *board,
                           imux_error *error)
{
    const imux_tensor *outputs;
    bool rounded = false;
    TRY(caller_of(setting)->outputs(turn, &outputs, error));
    TRY(reference_compare(setting->reference, setting->subject->signature, turn, outputs, &rounded, error));
    board->rounded |= rounded;
    return IMUX_OK;
}

static imux_status call_each_once(const struct crew_member *self, const void *context, void *board,
                                  imux_error *error)
{
    (void)self;
    const struct setting *setting = context;
    const struct caller *caller = caller_of(setting);
    TRY(caller->open(setting, error));
    for (size_t turn = 0; turn < setting->turn_count; turn++) {
        TRY(caller->call(turn, error));
        TRY(compare(setting, turn, board, error));
    }
    return IMUX_OK;
}

/* Leaves the histogram untouched, so that its pages do not count as the client's memory. */
static void plan_calls(struct schedule *schedule, const struct setting *setting, size_t index,
                       const struct timing_board *board)
{
    int64_t period = setting->options->rate ? (int64_t)(SECOND / setting->options->rate) : 0;
    /* Paced clients take turns, evenly spread over the period. */
    int64_t due = board->start - (period ? SETTLING_TIME / period * period : 0);
    due += period * (int64_t)index / (int64_t)setting->clients;
    schedule->start = board->start;
    schedule->end = board->end;
    schedule->due = due;
    schedule->period = period;
    schedule->turn = index;
}

static imux_status call_repeatedly(const struct setting *setting, struct schedule *schedule,
                                   imux_error *error)
{
    const struct caller *caller = caller_of(setting);
    if (caller->repeat)
        return caller->repeat(schedule, error);
    while (schedule->latency.count == 0 || MAX(schedule->span.last_end, schedule->due) < schedule->end) {
        size_t turn = schedule->turn % setting->turn_count;
        if (schedule->period)
            sleep_until(schedule->due);
        int64_t before = clock_now();
        TRY(caller->call(turn, error));
        schedule_record(schedule, before, clock_now());
    }
    return IMUX_OK;
}

static imux_status time_client(const struct crew_member *self, const struct setting *setting,
                               struct timing_board *board, imux_error *error)
{
    static struct schedule schedule;
    const struct caller *caller = caller_of(setting);
    TRY(call_each_once(self, setting, board, error));
    if (caller->process)
        board->pids[self->index] = caller->process();
    crew_pause(self);
    plan_calls(&schedule, setting, self->index, board);
    TRY(call_repeatedly(setting, &schedule, error));
    /* The rest must not take a core from clients that are still being timed, or count as their work. */
    crew_pause(self);
    board->spans[self->index] = schedule.span;
    board->call_count += schedule.call_count;
    latency_merge(&board->latency, &schedule.latency);
    TRY(compare(setting, (schedule.turn - 1) % setting->turn_count, board, error));
    if (caller->close)
        caller->close();
    return IMUX_OK;
}

static imux_status stay_idle(const struct crew_member *self, const struct setting *setting, imux_error *error)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    for (size_t i = 0; i < setting->idle_clients; i++)
        TRY(c_caller_of(setting)->connect(setting, error));
    crew_pause(self);
    crew_pause(self);
    return IMUX_OK;
}

static imux_status flood(const struct crew_member *self, const struct setting *setting,
                         struct timing_board *board, imux_error *error)
{
    TRY(broker_caller.open(setting, error));
    crew_pause(self);
    TRY(broker_flood(board->start, board->end, &board->flood_count, error));
    crew_pause(self);
    return IMUX_OK;
}

static imux_status timing_job(const struct crew_member *self, const void *context, void *board,
                              imux_error *error)
{
    const struct setting *setting = context;
    ((struct timing_board *)board)->pids[self->index] = self->pid;
    if (self->index < setting->clients)
        return time_client(self, setting, board, error);
    return self->index < setting->clients + setting->flooded ? flood(self, setting, board, error)
                                                             : stay_idle(self, setting, error);
}

static struct timing summarize(const struct setting *setting, const struct timing_board *board)
{
    struct span all = board->spans[0];
    for (size_t i = 1; i < setting->clients; i++) {
        all.first_start = MIN(all.first_start, board->spans[i].first_start);
        all.last_end = MAX(all.last_end, board->spans[i].last_end);
    }
    double elapsed = (double)(all.last_end - all.first_start) / SECOND;
    /* Paced calls leave the end of their last period empty. */
    if (setting->options->rate)
        elapsed += 1 / (setting->options->rate * (double)setting->clients);
    return (struct timing){.p50 = latency_percentile(&board->latency, 50),
                           .p99 = latency_percentile(&board->latency, 99),
                           .throughput = (double)board->call_count / elapsed,
                           .flood_throughput = (double)board->flood_count / setting->options->seconds,
                           .rounded = board->rounded};
}

/* What has been used and done so far. */
struct totals {
    double cpu_time, memory;
    double runs, requests, run_time; /* the broker's, with this model */
};

static imux_status count_process(pid_t pid, struct totals *totals, imux_error *error)
{
    int64_t time, memory;
    TRY(usage_cpu_time(pid, &time, error));
    TRY(usage_proportional(pid, &memory, error));
    totals->cpu_time += (double)time / MICROSECOND;
    totals->memory += (double)memory;
    return IMUX_OK;
}

static imux_status count_server(const struct setting *setting, struct totals *totals, imux_error *error)
{
    const struct values *pids = setting->server ? &setting->server->pids : &setting->endpoint->pids;
    if (pids->count == 0)
        totals->cpu_time = totals->memory = NAN;
    for (size_t i = 0; i < pids->count; i++)
        TRY(count_process((pid_t)pids->items[i], totals, error));
    return IMUX_OK;
}

static imux_status count_runs(const struct setting *setting, struct totals *totals, imux_error *error)
{
    json_t *model;
    TRY(report_fetch_model(setting->endpoint->socket, setting->subject->name, BROKER_TIMEOUT_MS, &model,
                           error));
    totals->runs = json_number_value(report_get(model, "batches"));
    totals->requests = json_number_value(report_get(model, "succeeded"));
    totals->run_time = totals->runs * json_number_value(report_get(model, "mean_run_us"));
    json_decref(model);
    return IMUX_OK;
}

static imux_status count_usage(const struct crew *crew, const struct setting *setting, struct totals *totals,
                               imux_error *error)
{
    const struct timing_board *board = crew->board;
    for (size_t i = 0; i < crew->size; i++)
        TRY(count_process(board->pids[i], totals, error));
    if (setting->in_python)
        TRY(count_process(python_interpreter(), totals, error));
    return setting_is_served(setting) ? count_server(setting, totals, error) : IMUX_OK;
}

static void add_totals(struct timing *timing, const struct totals *before, const struct totals *after,
                       uint64_t request_count)
{
    double runs = MAX(after->runs - before->runs, 1);
    timing->batch_size = (after->requests - before->requests) / runs;
    timing->run_time = (after->run_time - before->run_time) / runs;
    timing->cpu_time = (after->cpu_time - before->cpu_time) / (double)request_count;
    timing->memory = after->memory;
}

/* The broker's reports are fetched outside the span in which its CPU time is counted. */
static imux_status time_crew(struct crew *crew, const struct setting *setting, struct timing *timing,
                             imux_error *error)
{
    struct timing_board *board = crew->board;
    struct totals before = {0}, after = {0};
    if (setting->endpoint)
        TRY(count_runs(setting, &before, error));
    TRY(count_usage(crew, setting, &before, error));
    board->start = clock_now() + SETTLING_TIME;
    board->end = board->start + duration_of(setting);
    TRY(crew_advance(crew, error)); /* they call */
    TRY(count_usage(crew, setting, &after, error));
    TRY(crew_advance(crew, error)); /* they compare */
    if (setting->endpoint)
        TRY(count_runs(setting, &after, error));
    *timing = summarize(setting, board);
    add_totals(timing, &before, &after, board->call_count);
    return IMUX_OK;
}

imux_status trial_time(const struct setting *setting, struct timing *timing, imux_error *error)
{
    struct crew crew;
    size_t size = setting->clients + setting->flooded + (setting->idle_clients > 0);
    imux_status status = crew_start(&crew, size, sizeof(struct timing_board), timing_job, setting, error);
    if (status == IMUX_OK)
        status = time_crew(&crew, setting, timing, error);
    crew_stop(&crew);
    return status;
}

/* The idle broker */

static imux_status watch(const struct setting *setting, struct footprint *footprint, imux_error *error)
{
    pid_t pid = (pid_t)json_integer_value(report_get(setting->endpoint->status, "pid"));
    int64_t before, after;
    sleep_until(clock_now() + SETTLING_TIME);
    TRY(usage_cpu_time(pid, &before, error));
    sleep_until(clock_now() + duration_of(setting));
    TRY(usage_cpu_time(pid, &after, error));
    footprint->cpu_percent = 100 * (double)(after - before) / (double)duration_of(setting);
    return usage_resident(pid, &footprint->resident, error);
}

imux_status trial_watch_idle(const struct setting *setting, struct footprint *footprint, imux_error *error)
{
    struct crew crew;
    imux_status status =
        crew_start(&crew, setting->clients, sizeof(struct timing_board), call_each_once, setting, error);
    if (status == IMUX_OK)
        status = watch(setting, footprint, error);
    crew_stop(&crew);
    return status;
}
