#include "tools/ctl/page.h"

#include <inttypes.h>

#include "shared/protocol/status_page.h"
#include "shared/util/clock.h"
#include "tools/common/report.h"
#include "tools/ctl/formats.h"
#include "tools/ctl/output.h"

static imux_status open_page(const char *socket, const struct status_page **page, imux_error *error)
{
    struct socket_paths paths;
    TRY(socket_paths_init(&paths, socket, error));
    return status_page_open(&paths, page, error);
}

static double seconds_since(int64_t time)
{
    return (double)(clock_now() - time) / SECOND;
}

static void add_activity(json_t *list, const struct thread_status *activity)
{
    int64_t since = activity->since;
    if (!since)
        return;
    double seconds = seconds_since(since);
    size_t place = 0;
    while (place < json_array_size(list) && report_real(json_array_get(list, place), "seconds") > seconds)
        place++;
    json_t *client = activity->kind == ACTIVITY_RUNNING ? json_integer(activity->pid) : json_null();
    json_array_insert_new(list, place,
                          json_pack("{ss so sf so}", "kind", activity_kind_name(activity->kind), "model",
                                    output_text("%.*s", IMUX_MAX_NAME, activity->model), "seconds", seconds,
                                    "client_pid", client));
}

static json_t *read_activities(const struct status_page *page)
{
    json_t *list = json_array();
    for (size_t i = 0; page->state != BROKER_RESTARTING && i < COUNT_OF(page->threads); i++)
        add_activity(list, &page->threads[i]);
    return list;
}

static json_t *read_crashes(const struct status_page *page)
{
    json_t *list = json_array();
    for (uint64_t i = page->restarts; i > 0 && json_array_size(list) < STATUS_PAGE_CRASHES; i--) {
        const struct crash_report *crash = &page->crashes[(i - 1) % STATUS_PAGE_CRASHES];
        json_array_append_new(list, json_pack("{sf so}", "seconds_ago", seconds_since(crash->time), "text",
                                              output_text("%.*s", IMUX_MAX_MESSAGE, crash->text)));
    }
    return list;
}

imux_status page_read(const char *socket, json_t **copy, imux_error *error)
{
    const struct status_page *page;
    TRY(open_page(socket, &page, error));
    *copy = json_pack("{ss si si sI sI sI sI sI so so}", "state", broker_state_name(page->state), "pid",
                      page->pid, "supervisor_pid", page->supervisor_pid, "restarts",
                      (json_int_t)page->restarts, "clients", (json_int_t)page->clients, "admitted",
                      (json_int_t)page->by_ring + (json_int_t)page->by_nng, "succeeded",
                      (json_int_t)page->succeeded, "failed", (json_int_t)page->failed, "activities",
                      read_activities(page), "crashes", read_crashes(page));
    status_page_close(page);
    return IMUX_OK;
}

void page_format_activity(struct cell *cell, json_t *activity)
{
    fill_in(cell, "{kind} '{model}' for {seconds} s", activity);
    if (report_integer(activity, "client_pid"))
        fill_in(cell, ", for pid {client_pid}", activity);
}

struct cell page_summarize(json_t *page)
{
    struct cell cell = {""};
    json_t *longest = json_array_get(report_get(page, "activities"), 0);
    fill_in(&cell, "{state}, pid {pid}, ", page);
    if (longest)
        page_format_activity(&cell, longest);
    else
        APPEND(&cell, "no model at work");
    fill_in(&cell,
            "; clients: {clients}, requests: {admitted} admitted, {succeeded} succeeded, {failed} failed",
            page);
    return cell;
}

bool page_has_owner(const char *socket)
{
    const struct status_page *page;
    imux_status status = open_page(socket, &page, NULL);
    if (status == IMUX_OK)
        status_page_close(page);
    return status != IMUX_UNAVAILABLE;
}
