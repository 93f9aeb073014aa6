#include "tools/bench/measurement.h"

#include <math.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "shared/util/clock.h"
#include "shared/util/error.h"
#include "shared/util/util.h"
#include "tools/bench/python_caller.h"
#include "tools/bench/usage.h"
#include "tools/common/process_group.h"

/* Long enough for every client to wake, and for the broker to stop spinning. */
#define SETTLING_TIME (100 * MILLISECOND)

struct shared_timing {
    int64_t start, end;
    struct latency latency;
    struct span spans[PROCESS_GROUP_MAX_SIZE];
    pid_t pids[PROCESS_GROUP_MAX_SIZE]; /* of the process that does each member's work */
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

static imux_status reference_job(const struct process_group_member *self, const void *context, void *shared,
                                 imux_error *error)
{
    (void)self;
    const struct setting *setting = context;
    struct reference *reference = shared;
    reference->file = setting->reference->file;
    return reference_fill(reference, setting, SETTLING_TIME, error);
}

imux_status measurement_find_reference(const struct setting *setting, struct reference *reference,
                                       int64_t *resident, imux_error *error)
{
    struct process_group group;
    TRY(reference_create(reference, error));
    imux_status status = process_group_start(&group, 1, sizeof *reference, reference_job, setting, error);
    if (status == IMUX_OK) {
        /* Only the turns in use, since every page that is touched counts as the clients' memory. */
        memcpy(reference->outputs, ((struct reference *)group.shared)->outputs,
               setting->turn_count * sizeof *reference->outputs);
        status = usage_resident(group.members[0].pid, resident, error);
    }
    process_group_stop(&group);
    return status;
}

/* Timing */

static imux_status compare(const struct setting *setting, size_t turn, struct shared_timing *shared,
                           imux_error *error)
{
    const imux_tensor *outputs;
    bool rounded = false;
    TRY(caller_of(setting)->outputs(turn, &outputs, error));
    TRY(reference_compare(setting->reference, setting->target->signature, turn, outputs, &rounded, error));
    shared->rounded |= rounded;
    return IMUX_OK;
}

/* Clients start as far apart as the turns allow, so that they do not send the same requests in step. */
static size_t first_turn(const struct setting *setting, size_t client)
{
    return client * MAX(setting->turn_count, setting->clients) / setting->clients;
}

/* A file may have too many requests for each client to try all, so the clients share them out. */
static imux_status call_each_once(const struct process_group_member *self, const void *context, void *shared,
                                  imux_error *error)
{
    const struct setting *setting = context;
    const struct caller *caller = caller_of(setting);
    size_t first = setting->options->inputs ? first_turn(setting, self->index) : 0;
    size_t end = setting->options->inputs ? first_turn(setting, self->index + 1) : setting->turn_count;
    TRY(caller->open(setting, error));
    for (size_t turn = first; turn < end; turn++) {
        TRY(caller->call(turn % setting->turn_count, error));
        TRY(compare(setting, turn % setting->turn_count, shared, error));
    }
    return IMUX_OK;
}

/* Leaves the histogram untouched, so that its pages do not count as the client's memory. */
static void plan_calls(struct schedule *schedule, const struct setting *setting, size_t index,
                       const struct shared_timing *shared)
{
    int64_t period = setting->options->rate ? (int64_t)(SECOND / setting->options->rate) : 0;
    /* Paced clients take turns, evenly spread over the period. */
    int64_t due = shared->start - (period ? SETTLING_TIME / period * period : 0);
    due += period * (int64_t)index / (int64_t)setting->clients;
    schedule->start = shared->start;
    schedule->end = shared->end;
    schedule->due = due;
    schedule->period = period;
    schedule->turn = first_turn(setting, index);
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

static imux_status time_client(const struct process_group_member *self, const struct setting *setting,
                               struct shared_timing *shared, imux_error *error)
{
    static struct schedule schedule;
    const struct caller *caller = caller_of(setting);
    TRY(call_each_once(self, setting, shared, error));
    if (caller->process)
        shared->pids[self->index] = caller->process();
    process_group_pause(self);
    plan_calls(&schedule, setting, self->index, shared);
    TRY(call_repeatedly(setting, &schedule, error));
    /* The rest must not take a core from clients that are still being timed, or count as their work. */
    process_group_pause(self);
    shared->spans[self->index] = schedule.span;
    shared->call_count += schedule.call_count;
    latency_merge(&shared->latency, &schedule.latency);
    TRY(compare(setting, (schedule.turn - 1) % setting->turn_count, shared, error));
    if (caller->close)
        caller->close();
    return IMUX_OK;
}

static imux_status stay_idle(const struct process_group_member *self, const struct setting *setting,
                             imux_error *error)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    for (size_t i = 0; i < setting->idle_clients; i++)
        TRY(c_caller_of(setting)->connect(setting, error));
    process_group_pause(self);
    process_group_pause(self);
    return IMUX_OK;
}

static imux_status flood(const struct process_group_member *self, const struct setting *setting,
                         struct shared_timing *shared, imux_error *error)
{
    TRY(broker_caller.open(setting, error));
    process_group_pause(self);
    TRY(broker_flood(shared->start, shared->end, &shared->flood_count, error));
    process_group_pause(self);
    return IMUX_OK;
}

static imux_status timing_job(const struct process_group_member *self, const void *context, void *shared,
                              imux_error *error)
{
    const struct setting *setting = context;
    ((struct shared_timing *)shared)->pids[self->index] = self->pid;
    if (self->index < setting->clients)
        return time_client(self, setting, shared, error);
    return self->index < setting->clients + setting->flooded ? flood(self, setting, shared, error)
                                                             : stay_idle(self, setting, error);
}

static struct timing summarize(const struct setting *setting, const struct shared_timing *shared)
{
    struct span all = shared->spans[0];
    for (size_t i = 1; i < setting->clients; i++) {
        all.first_start = MIN(all.first_start, shared->spans[i].first_start);
        all.last_end = MAX(all.last_end, shared->spans[i].last_end);
    }
    double elapsed = (double)(all.last_end - all.first_start) / SECOND;
    /* Paced calls leave the end of their last period empty. */
    if (setting->options->rate)
        elapsed += 1 / (setting->options->rate * (double)setting->clients);
    return (struct timing){.p50 = latency_percentile(&shared->latency, 50),
                           .p99 = latency_percentile(&shared->latency, 99),
                           .throughput = (double)shared->call_count / elapsed,
                           .flood_throughput = (double)shared->flood_count / setting->options->seconds,
                           .rounded = shared->rounded};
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
    TRY(report_fetch_model(setting->endpoint->socket, setting->target->name, BROKER_TIMEOUT_MS, &model,
                           error));
    totals->runs = json_number_value(report_get(model, "batches"));
    totals->requests = json_number_value(report_get(model, "succeeded"));
    totals->run_time = totals->runs * json_number_value(report_get(model, "mean_run_us"));
    json_decref(model);
    return IMUX_OK;
}

static imux_status count_usage(const struct process_group *group, const struct setting *setting,
                               struct totals *totals, imux_error *error)
{
    const struct shared_timing *shared = group->shared;
    for (size_t i = 0; i < group->size; i++)
        TRY(count_process(shared->pids[i], totals, error));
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
static imux_status time_group(struct process_group *group, const struct setting *setting,
                              struct timing *timing, imux_error *error)
{
    struct shared_timing *shared = group->shared;
    struct totals before = {0}, after = {0};
    if (setting->endpoint)
        TRY(count_runs(setting, &before, error));
    TRY(count_usage(group, setting, &before, error));
    shared->start = clock_now() + SETTLING_TIME;
    shared->end = shared->start + duration_of(setting);
    TRY(process_group_advance(group, error)); /* they call */
    TRY(count_usage(group, setting, &after, error));
    TRY(process_group_advance(group, error)); /* they compare */
    if (setting->endpoint)
        TRY(count_runs(setting, &after, error));
    *timing = summarize(setting, shared);
    add_totals(timing, &before, &after, shared->call_count);
    return IMUX_OK;
}

imux_status measurement_time(const struct setting *setting, struct timing *timing, imux_error *error)
{
    struct process_group group;
    size_t size = setting->clients + setting->flooded + (setting->idle_clients > 0);
    imux_status status =
        process_group_start(&group, size, sizeof(struct shared_timing), timing_job, setting, error);
    if (status == IMUX_OK)
        status = time_group(&group, setting, timing, error);
    process_group_stop(&group);
    return status;
}

/* The idle broker */

static imux_status measure_footprint(const struct setting *setting, struct footprint *footprint,
                                     imux_error *error)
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

imux_status measurement_idle(const struct setting *setting, struct footprint *footprint, imux_error *error)
{
    struct process_group group;
    imux_status status = process_group_start(&group, setting->clients, sizeof(struct shared_timing),
                                             call_each_once, setting, error);
    if (status == IMUX_OK)
        status = measure_footprint(setting, footprint, error);
    process_group_stop(&group);
    return status;
}
