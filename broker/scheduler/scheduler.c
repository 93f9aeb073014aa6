#include "broker/scheduler/scheduler.h"

#include <stdlib.h>
#include <string.h>

#include "broker/scheduler/queue.h"
#include "shared/util/error.h"
#include "shared/util/text.h"

static int compare_name(const void *name, const void *service)
{
    return strcmp(name, (*(struct service *const *)service)->name);
}

void scheduler_init(struct scheduler *scheduler)
{
    *scheduler = (struct scheduler){.service_count = 0};
    list_init(&scheduler->ready);
    list_init(&scheduler->held);
}

void version_queue_init(struct version_queue *queue, const struct loaded_model *model,
                        struct service *service, uint64_t version)
{
    *queue = (struct version_queue){
        .model = model, .service = service, .version = version, .last_run_time = LONGEST_ESTIMATE};
    list_init(&queue->heads);
    list_init(&queue->idle_instances);
    for (uint32_t i = 0; i < model->instance_count; i++)
        list_append(&queue->idle_instances, &model->instances[i]->idle_link);
}

void scheduler_add_service(struct scheduler *scheduler, struct service *service)
{
    size_t place = scheduler->service_count++;
    for (; place > 0 && compare_name(service->name, &scheduler->services[place - 1]) < 0; place--)
        scheduler->services[place] = scheduler->services[place - 1];
    scheduler->services[place] = service;
}

void scheduler_remove_service(struct scheduler *scheduler, const struct service *service)
{
    size_t kept = 0;
    for (size_t i = 0; i < scheduler->service_count; i++)
        if (scheduler->services[i] != service)
            scheduler->services[kept++] = scheduler->services[i];
    scheduler->service_count = kept;
}

imux_status scheduler_find_service(const struct scheduler *scheduler, const char *name,
                                   struct service **service, imux_error *error)
{
    size_t count = scheduler->service_count;
    struct service **found =
        bsearch(name, scheduler->services, count, sizeof(struct service *), compare_name);
    if (found) {
        *service = *found;
        return IMUX_OK;
    }
    char known[IMUX_MAX_MESSAGE] = "";
    for (size_t i = 0; i < count && strlen(known) + 1 < sizeof known; i++)
        text_append(known, sizeof known, "%s'%s'", i ? ", " : "", scheduler->services[i]->name);
    return error_set(error, IMUX_NOT_FOUND, "unknown model '%s'; the broker serves %s", name,
                     count ? known : "none");
}

imux_status service_check(const struct service *service, int64_t now, imux_error *error)
{
    return service->queue ? quarantine_check_model(&service->queue->quarantine, now, error)
                          : error_copy(error, &service->load_error);
}

imux_status scheduler_find(const struct scheduler *scheduler, const char *name, struct version_queue **queue,
                           imux_error *error)
{
    struct service *service;
    TRY(scheduler_find_service(scheduler, name, &service, error));
    *queue = service->queue;
    return *queue ? IMUX_OK : error_known_failure(error_copy(error, &service->load_error));
}

void account_init(struct account *account, uint32_t weight, uint32_t priority)
{
    *account = (struct account){.weight = weight, .priority = priority};
    list_init(&account->heads);
}

void scheduler_finish(struct scheduler *scheduler, struct batch *batch, size_t successes, int64_t run_time)
{
    struct version_queue *queue = batch_job(batch, 0)->queue;
    size_t input_bytes = 0;
    queue_catch_up(scheduler, batch);
    for (size_t i = 0; i < batch->count; i++) {
        struct job *job = batch_job(batch, i);
        int64_t share =
            batch->count == 1 ? run_time : run_time * (int64_t)job->fit.rows / (int64_t)batch->rows;
        queue_charge(scheduler, job->account, queue, share - job->estimate);
        input_bytes += job->input_bytes;
        job->batch = NULL;
        if (job->fit.rows && list_is_empty(&job->account->heads))
            batch_window_note_departure(&queue->batch_window, &job->account->history, scheduler->now,
                                        run_time);
    }
    list_prepend(&queue->idle_instances, &batch->instance->idle_link);
    queue->running -= batch->count;
    queue->service->batches++;
    queue->service->rows += MAX(batch->rows, 1);
    queue->service->total_run_time += run_time;
    /* A failure may have come early, and tells nothing of the next run. */
    if (successes > 0 && successes == batch->count) {
        queue->last_run_time = run_time / (int64_t)successes;
        queue->last_input_bytes = input_bytes / successes;
    }
    queue_update(scheduler, queue, 0);
}
