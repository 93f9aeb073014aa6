#include "broker/engine/control_request.h"

#include <stdlib.h>

#include "broker/engine/device_lease.h"
#include "broker/engine/loan_mapping.h"
#include "broker/models/weight_update.h"
#include "shared/util/error.h"

void errands_submit(struct engine *engine, struct client *client, const struct wire_control_request *asked,
                    struct packet_files files)
{
    static const imux_error refusal = {IMUX_BROKER_LOST, false, "the broker closed the connection"};
    struct errand *errand = asked->action < WIRE_CONTROL_ACTIONS ? malloc(sizeof *errand) : NULL;
    engine_lock(engine);
    bool is_accepted = errand && !client->has_ended && client->errands < 2 * WIRE_MAX_LOANS;
    if (is_accepted) {
        *errand = (struct errand){.client = client,
                                  .asked = *asked,
                                  .answer_socket = files.files[0],
                                  .file = files.files[1],
                                  .lost_files = files.were_dropped};
        client->errands++;
        bool is_update = asked->action == WIRE_UPDATE_WEIGHTS;
        list_append(is_update ? &engine->updates : &engine->errands, &errand->link);
        pthread_cond_signal(is_update ? &engine->loader_needed : &engine->reclaimer_needed);
    }
    if (!is_accepted)
        core_end_client(&engine->core, client, &refusal);
    engine_unlock(engine);
    if (!is_accepted) {
        free(errand);
        packet_close_files(&files);
    }
}

static imux_status perform(struct engine *engine, const struct errand *errand,
                           struct wire_control_reply *answer, int *answer_file)
{
    imux_error *error = &answer->error;
    if (errand->lost_files)
        return error_set(error, IMUX_SYSTEM_ERROR, "the broker has too many open files");
    switch (errand->asked.action) {
    case WIRE_RECLAIM:
        return lending_reclaim(engine, errand->client, errand->asked.id, error);
    case WIRE_LEASE_AS_DESCRIPTOR:
        return leasing_export_descriptor(engine, errand->client, answer_file, error);
    case WIRE_UPDATE_WEIGHTS:
        return updating_carry_out(engine, errand->client, errand->file, &answer->weights_version, error);
    default:
        return lending_lend(engine, errand, &answer->id, error);
    }
}

static void carry_out(struct engine *engine, struct errand *errand)
{
    struct wire_control_reply answer = {.id = 0};
    struct packet_files given = NO_FILES;
    imux_status status = perform(engine, errand, &answer, &given.files[0]);
    if (status != IMUX_OK && answer.error.fatal)
        fatal_latch_set(&engine->latch, &answer.error);
    bool is_loan = errand->asked.action == WIRE_LEND_FILE || errand->asked.action == WIRE_LEND_DEVICE;
    /* A client that has stopped waiting does not know the id, and so could never take the loan back. */
    if (!packet_send(errand->answer_socket, &answer, sizeof answer, given) && status == IMUX_OK && is_loan)
        lending_reclaim(engine, errand->client, answer.id, NULL);
    packet_close_files(&given);
    packet_close_files(&(struct packet_files){{errand->answer_socket, errand->file}, false});
}

bool errands_run_next(struct engine *engine, struct list *errands)
{
    struct errand *errand = list_first(errands, struct errand, link);
    if (!errand)
        return false;
    list_remove(&errand->link);
    engine_unlock(engine);
    carry_out(engine, errand);
    engine_lock(engine);
    errand->client->errands--;
    pthread_cond_signal(&engine->reclaimer_needed);
    free(errand);
    return true;
}
