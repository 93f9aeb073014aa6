#include "broker/transport/control_dispatch.h"

#include <stdlib.h>

#include "broker/models/weight_update.h"
#include "shared/util/error.h"

/* Enough to lend and reclaim every loan without waiting. */
enum { MAX_WAITING_REQUESTS = 2 * WIRE_MAX_LOANS };

static struct control_request *admit(struct engine *engine, struct client *client, uint32_t action)
{
    static const imux_error refusal = {IMUX_BROKER_LOST, false, "the broker closed the connection"};
    struct control_request *request = action < WIRE_CONTROL_ACTIONS ? malloc(sizeof *request) : NULL;
    struct client_lifetime *lifetime = &client->lifetime;
    engine_lock(engine);
    bool is_admitted = request && !lifetime->has_ended && lifetime->control_requests < MAX_WAITING_REQUESTS;
    if (is_admitted)
        lifetime->control_requests++;
    else
        core_end_client(&engine->core, client, &refusal);
    engine_unlock(engine);
    if (is_admitted)
        return request;
    free(request);
    return NULL;
}

void control_dispatch(struct reclaimer *reclaimer, struct task_queue *tasks, struct client *client,
                      const struct wire_control_request *asked, struct packet_files files)
{
    struct wire_control_reply reply = {.id = 0};
    struct control_request *request = admit(tasks->engine, client, asked->action);
    if (!request) {
        packet_close_files(&files);
        return;
    }
    *request = (struct control_request){
        .client = client, .asked = *asked, .reply_socket = files.files[0], .file = files.files[1]};
    imux_status status = IMUX_OK;
    if (files.were_dropped)
        status = error_set(&reply.error, IMUX_SYSTEM_ERROR, "the broker has too many open files");
    else if (asked->action == WIRE_UPDATE_WEIGHTS)
        status = weight_update_submit(tasks, request, &reply.error);
    else
        reclaimer_submit(reclaimer, request);
    if (status != IMUX_OK) {
        control_request_reply(request, &reply, -1);
        control_request_destroy(request, tasks->engine);
    }
}
