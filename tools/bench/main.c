/* infermux-bench: plans the measurements, and runs them in turn. */
#include <stdlib.h>

#include "shared/util/error.h"
#include "tools/bench/inputs_file.h"
#include "tools/bench/python_caller.h"
#include "tools/bench/results.h"
#include "tools/common/arguments.h"

enum { MAX_SERIES = 1000 };

/* The requests of one size, or those of a file with one padding. */
struct step {
    struct workload *workloads;
    int64_t pad;
    struct reference reference;
    int64_t in_process_resident;
};

struct plan {
    struct options options;
    struct target target;
    struct step steps[1 + MAX_VALUES];
    size_t step_count;
    struct series series[MAX_SERIES];
    size_t series_count;
};

static imux_status explain(const struct setting *setting, imux_status status, imux_error *error)
{
    return error_within(status, error, "%s%s%s%s, clients %zu, input bytes %zu",
                        setting->in_python ? "Python, " : "", setting->endpoint ? "lane " : "",
                        results_lane(setting),
                        setting_is_served(setting) ? "" : " (which --broker-only leaves out)",
                        setting->clients, setting_input_size(setting));
}

static imux_status add_series(struct plan *plan, const struct series *series, const struct series **added,
                              imux_error *error)
{
    if (plan->series_count == MAX_SERIES)
        return error_set(error, IMUX_INVALID_ARGUMENT, "the options ask for over %d rows", MAX_SERIES);
    if (added)
        *added = &plan->series[plan->series_count];
    plan->series[plan->series_count++] = *series;
    return IMUX_OK;
}

static imux_status make_workloads(struct step *step, size_t size, struct setting *setting, imux_error *error)
{
    const struct options *options = setting->options;
    const imux_signature *signature = setting->target->signature;
    setting->turn_count = options->inputs ? MAX_TURNS : options->lengths.count;
    setting->workloads = step->workloads = calloc(setting->turn_count, sizeof *step->workloads);
    if (!step->workloads)
        return error_from_errno(error, "cannot plan the requests");
    if (options->inputs)
        return inputs_file_read(step->workloads, &setting->turn_count, signature, options, step->pad, error);
    for (size_t turn = 0; turn < setting->turn_count; turn++)
        TRY(workload_init(&step->workloads[turn], signature, options, options->lengths.items[turn], size,
                          error));
    return IMUX_OK;
}

/* Gives the setting of the new step's in-process call. */
static imux_status add_step(struct plan *plan, size_t size, int64_t pad, struct setting *setting,
                            imux_error *error)
{
    struct step *step = &plan->steps[plan->step_count++];
    step->pad = pad;
    *setting = (struct setting){&plan->options, &plan->target, .reference = &step->reference, .clients = 1};
    TRY(make_workloads(step, size, setting, error));
    if (plan->options.broker_only)
        return IMUX_OK;
    imux_status status =
        measurement_find_reference(setting, &step->reference, &step->in_process_resident, error);
    return explain(setting, status, error);
}

/* Padded requests have outputs of their own. Servers that pad alike share them. */
static imux_status pad_requests(struct plan *plan, struct setting *setting, imux_error *error)
{
    size_t i = 0;
    while (i < plan->step_count && plan->steps[i].pad != setting->server->pad)
        i++;
    if (i == plan->step_count)
        TRY(add_step(plan, 0, setting->server->pad, &(struct setting){0}, error));
    setting->workloads = plan->steps[i].workloads;
    setting->reference = &plan->steps[i].reference;
    return IMUX_OK;
}

static imux_status plan_brokers(struct plan *plan, struct series next, imux_error *error)
{
    for (size_t i = 0; i < plan->target.endpoint_count; i++) {
        next.setting.endpoint = &plan->target.endpoints[i];
        for (int flooded = 0; flooded <= plan->options.flood; flooded++) {
            next.setting.flooded = flooded;
            TRY(add_series(plan, &next, NULL, error));
        }
    }
    return IMUX_OK;
}

static imux_status plan_servers(struct plan *plan, const struct series *common, imux_error *error)
{
    for (size_t i = 0; i < plan->options.server_count; i++) {
        struct series next = *common;
        next.setting.server = &plan->options.servers[i];
        if (next.setting.server->pad)
            TRY(pad_requests(plan, &next.setting, error));
        if (next.setting.in_python == (next.setting.server->via >= VIA_PYTHON_HTTP))
            TRY(add_series(plan, &next, NULL, error));
    }
    return IMUX_OK;
}

static imux_status plan_served(struct plan *plan, struct series next, imux_error *error)
{
    for (size_t i = 0; i < plan->options.idle_clients.count; i++) {
        next.setting.idle_clients = plan->options.idle_clients.items[i];
        TRY(plan_brokers(plan, next, error));
        TRY(plan_servers(plan, &next, error));
    }
    return IMUX_OK;
}

/* Python has no way to call a plugin. */
static bool runs_in_process(const struct plan *plan, bool in_python)
{
    return !plan->options.broker_only && !(in_python && report_text(plan->target.model, "plugin"));
}

static imux_status plan_language(struct plan *plan, const struct series *first, imux_error *error)
{
    bool in_process = runs_in_process(plan, first->setting.in_python);
    struct series next = *first, copies = *first;
    copies.setting.copies = true;
    if (in_process)
        TRY(add_series(plan, first, &next.in_process, error));
    for (size_t i = 0; i < plan->options.clients.count; i++) {
        next.setting.clients = copies.setting.clients = plan->options.clients.items[i];
        if (in_process && plan->options.copies)
            TRY(add_series(plan, &copies, &next.copies, error));
        TRY(plan_served(plan, next, error));
    }
    return IMUX_OK;
}

static imux_status plan_size(struct plan *plan, size_t size, imux_error *error)
{
    const struct options *options = &plan->options;
    struct series first = {0};
    TRY(add_step(plan, size, 0, &first.setting, error));
    if (!options->python_only)
        TRY(plan_language(plan, &first, error));
    first.setting.in_python = true;
    return options->python ? plan_language(plan, &first, error) : IMUX_OK;
}

/* This comes first, and takes the first size only, before larger tensors have touched more memory. */
static imux_status measure_idle_brokers(const struct plan *plan, json_t *results, imux_error *error)
{
    const struct step *step = &plan->steps[0];
    for (size_t i = 0; i < plan->series_count; i++) {
        const struct setting *setting = &plan->series[i].setting;
        if (!setting->endpoint || setting->in_python || setting->flooded || setting->idle_clients ||
            setting->workloads != step->workloads)
            continue;
        struct footprint footprint;
        TRY(explain(setting, measurement_idle(setting, &footprint, error), error));
        results_add_footprint(results, setting, &footprint, step->in_process_resident);
    }
    return IMUX_OK;
}

/* Repeats are interleaved, so that a disturbance falls on all series alike. */
static imux_status time_series(struct plan *plan, json_t *results, imux_error *error)
{
    for (int64_t repeat = 0; repeat < plan->options.repeats; repeat++)
        for (struct series *series = plan->series; series < plan->series + plan->series_count; series++) {
            imux_status status = measurement_time(&series->setting, &series->timings[repeat], error);
            TRY(explain(&series->setting, status, error));
        }
    for (size_t i = 0; i < plan->series_count; i++)
        results_add_series(results, &plan->series[i]);
    return IMUX_OK;
}

static imux_status measure(struct plan *plan, json_t **results, imux_error *error)
{
    TRY(target_open(&plan->target, &plan->options, error));
    for (size_t i = 0; i < plan->options.sizes.count; i++)
        TRY(plan_size(plan, plan->options.sizes.items[i], error));
    *results = results_create(&plan->options, &plan->target);
    if (plan->options.footprint)
        TRY(measure_idle_brokers(plan, *results, error));
    if (plan->options.python)
        TRY(python_start(&plan->options, runs_in_process(plan, true), error));
    return time_series(plan, *results, error);
}

int main(int argc, char **argv)
{
    static struct plan plan;
    options_parse(&plan.options, argc, argv);
    imux_error error;
    json_t *results = NULL;
    imux_status status = measure(&plan, &results, &error);
    python_stop();
    target_close(&plan.target);
    if (status == IMUX_OK && plan.options.json)
        report_print_json(results);
    else if (status == IMUX_OK)
        results_print(results);
    json_decref(results);
    return exit_code(status, &error);
}
