/* infermux-demo: several processes classify handwritten digits through one broker. */
#include <getopt.h>
#include <string.h>

#include "shared/util/clock.h"
#include "shared/util/error.h"
#include "tools/common/arguments.h"
#include "tools/common/latency.h"
#include "tools/common/private_broker.h"
#include "tools/common/process.h"
#include "tools/common/process_group.h"
#include "tools/common/report.h"
#include "tools/demo/samples.h"

#define DATA_FOLDER "../share/infermux/demo/"

enum { CLIENTS = 4, PASSES = 10, LEAST_ACCURACY_PERCENT = 95, REPORT_TIMEOUT_MS = 10000 };

struct demo {
    struct samples samples;
    struct private_broker broker;
    const char *model;
};

struct scores {
    struct latency latency;
    size_t correct[CLIENTS];
};

static imux_status classify_all(struct classifier *classifier, const struct samples *samples, size_t client,
                                struct scores *shared, imux_error *error)
{
    static struct latency latency;
    size_t correct = 0;
    /* Each client starts elsewhere, so that a result given to the wrong one would show. */
    size_t first = client * samples->count / CLIENTS;
    for (size_t i = 0; i < PASSES * samples->count; i++) {
        const struct sample *sample = &samples->items[(first + i) % samples->count];
        int digit;
        int64_t start = clock_now();
        TRY(classifier_run(classifier, sample->pixels, &digit, error));
        latency_record(&latency, clock_now() - start);
        correct += digit == sample->digit;
    }
    shared->correct[client] = correct;
    latency_merge(&shared->latency, &latency);
    return IMUX_OK;
}

static imux_status client_job(const struct process_group_member *self, const void *context, void *shared,
                              imux_error *error)
{
    const struct demo *demo = context;
    struct classifier classifier;
    imux_status status = classifier_open(&classifier, demo->broker.socket, demo->model, error);
    if (status == IMUX_OK) {
        process_group_pause(self);
        status = classify_all(&classifier, &demo->samples, self->index, shared, error);
    }
    classifier_close(&classifier);
    return status;
}

/* With a runtime that has no CUDA provider, a GPU takes the plugin's copy of the network. */
static imux_status choose_model(struct demo *demo, imux_error *error)
{
    json_t *status, *model;
    TRY(report_fetch(demo->broker.socket, "status", REPORT_TIMEOUT_MS, &status, error));
    const char *gpu = report_text(status, "device.name");
    bool has_gpu = gpu;
    printf("GPU         %s\n", gpu ? gpu : "none");
    json_decref(status);
    TRY(report_fetch_model(demo->broker.socket, "digits", REPORT_TIMEOUT_MS, &model, error));
    demo->model = has_gpu && strcmp(report_text(model, "device"), "cuda") != 0 ? "digits-dense" : "digits";
    json_decref(model);
    TRY(report_fetch_model(demo->broker.socket, demo->model, REPORT_TIMEOUT_MS, &model, error));
    printf("Model       %s, run by %s on %s\n", demo->model, report_text(model, "backend"),
           report_text(model, "device"));
    json_decref(model);
    return IMUX_OK;
}

static imux_status race(struct process_group *group, imux_error *error)
{
    int64_t start = clock_now();
    TRY(process_group_advance(group, error));
    double seconds = (double)(clock_now() - start) / SECOND;
    const struct scores *shared = group->shared;
    size_t correct = 0, total = shared->latency.count;
    for (size_t i = 0; i < CLIENTS; i++)
        correct += shared->correct[i];
    printf("Accuracy    %.1f%% (%zu of %zu)\n", 100 * (double)correct / (double)total, correct, total);
    printf("Latency     %.1f us median, %.1f us at the 99th percentile\n",
           latency_percentile(&shared->latency, 50), latency_percentile(&shared->latency, 99));
    printf("Throughput  %.0f images a second\n", (double)total / seconds);
    if (100 * correct < LEAST_ACCURACY_PERCENT * total)
        return error_set(error, IMUX_EXECUTION_FAILED, "the accuracy is below %d%%", LEAST_ACCURACY_PERCENT);
    return IMUX_OK;
}

static imux_status run_demo(struct demo *demo, imux_error *error)
{
    char path[PATH_MAX];
    TRY(process_find_file(DATA_FOLDER "samples.csv", path, error));
    TRY(samples_read(&demo->samples, path, error));
    TRY(process_find_file(DATA_FOLDER "digits.yaml", path, error));
    TRY(private_broker_start(&demo->broker, (const char *[]){"--config", path, NULL}, error));
    TRY(choose_model(demo, error));
    printf("Clients     %d processes; each classifies %zu held-out digits %d times, one at a time\n", CLIENTS,
           demo->samples.count, PASSES);
    struct process_group group;
    imux_status status = process_group_start(&group, CLIENTS, sizeof(struct scores), client_job, demo, error);
    if (status == IMUX_OK)
        status = race(&group, error);
    process_group_stop(&group);
    return status;
}

int main(int argc, char **argv)
{
    static const char help[] = "Usage: infermux-demo\n"
                               "Starts a private broker, through which several processes classify digits.\n";
    static const struct option known[] = {
        {"help", no_argument, NULL, 'h'}, {"version", no_argument, NULL, 'V'}, {0}};
    arguments_parse(argc, argv, known, help, NULL, NULL);
    if (optind != argc)
        arguments_refuse("expected no arguments");
    static struct demo demo;
    imux_error error;
    imux_status status = run_demo(&demo, &error);
    private_broker_stop(&demo.broker);
    return exit_code(status, &error);
}
