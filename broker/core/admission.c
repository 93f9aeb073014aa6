#include "broker/core/admission.h"

#include <inttypes.h>

#include "broker/core/completion.h"

#include "shared/util/error.h"

enum lane { BY_RING, BY_NNG };

static imux_status malformed(imux_error *error, const char *what)
{
    return error_set(error, IMUX_PROTOCOL_ERROR, "the client sent a malformed %s", what);
}

static imux_status take_releases(struct client *client, uint32_t count, struct wire_reader *reader,
                                 imux_error *error)
{
    if (count > WIRE_MAX_RELEASES)
        return malformed(error, "list of releases");
    for (uint32_t i = 0; i < count; i++) {
        uint32_t id = wire_get_u32(reader);
        if (!outputs_take_back(&client->outputs, id))
            return error_set(error, IMUX_PROTOCOL_ERROR,
                             "the client released buffer %u, which it does not hold", id);
    }
    return IMUX_OK;
}

static imux_status open_request(struct core *core, struct client *client, const struct wire_submit *submit,
                                int64_t now, struct request **opened, imux_error *error)
{
    if (submit->slot >= client->window.sequencer.capacity || client->window.requests[submit->slot].client)
        return error_set(error, IMUX_PROTOCOL_ERROR, "the client overran its window of %u with slot %u",
                         client->window.sequencer.capacity, submit->slot);
    struct request *request = *opened = &client->window.requests[submit->slot];
    TRY(sequencer_admit(&client->window.sequencer, !submit->unordered, &request->number, error));
    const char *completion = client->arena.head + wire_body_offset(submit->slot);
    prefetch_to_write(completion);
    prefetch_to_write(completion + CACHE_LINE);
    request->client = client;
    request->slot = submit->slot;
    request->latest_only = submit->latest_only;
    request->job.account = &client->account;
    request->job.queue = NULL;
    request->admitted = now;
    request->stats = (struct wire_completion_stats){0};
    list_init(&request->dependents);
    list_append(&client->window.unfinished, &request->link);
    core->unfinished++;

    return IMUX_OK;
}

/* Fails only for a breach of the protocol; a bad request fails by itself, in its place in the order. */
static imux_status take_submission(struct core *core, struct client *client, struct wire_reader *reader,
                                   enum lane lane, int64_t now, imux_error *error)
{
    struct wire_submit submit;
    struct request *request;
    wire_get(reader, &submit, sizeof submit);
    if (reader->broken || submit.output_memory > WIRE_MODEL_MEMORY)
        return malformed(error, "submission");
    TRY(open_request(core, client, &submit, now, &request, error));
    status_page_add(lane == BY_RING ? &core->page->by_ring : &core->page->by_nng, 1);
    imux_status status = core_require_operational(core, error);
    if (status == IMUX_OK)
        status = request_read(request, &core->models, &submit, reader, error);
    if (status == IMUX_OK && wire_finished(reader)) {
        core_accept(core, request, submit.deadline_us, now);
        return IMUX_OK;
    }
    bool is_malformed = status == IMUX_OK || reader->broken;
    if (is_malformed)
        malformed(error, "submission");
    completion_write_failure(request, error);
    core_finish(core, request);
    return is_malformed ? IMUX_PROTOCOL_ERROR : IMUX_OK;
}

/* The request may have ended meanwhile, but the client cannot have used its slot again. */
static imux_status take_cancellation(struct core *core, struct client *client, struct wire_reader *reader,
                                     imux_error *error)
{
    uint32_t slot = wire_get_u32(reader);
    if (!wire_finished(reader) || slot >= client->window.sequencer.capacity)
        return malformed(error, "cancellation");
    if (list_is_linked(&client->window.requests[slot].link))
        core_abort(core, &client->window.requests[slot], IMUX_CANCELLED);
    return IMUX_OK;
}

/* Sets `*is_ahead` for a record whose turn has not come. A duplicate, sent on both lanes, is ignored. */
static imux_status admit(struct core *core, struct client *client, const void *record, size_t size,
                         enum lane lane, int64_t now, bool *is_ahead, imux_error *error)
{
    struct wire_reader reader = {record, size, false};
    struct wire_header header;
    wire_get(&reader, &header, sizeof header);
    if (header.type < WIRE_SUBMIT || header.type > WIRE_CANCEL)
        return malformed(error, "record");
    *is_ahead = header.number > client->intake.next_record;
    if (header.number != client->intake.next_record)
        return IMUX_OK;
    client->intake.next_record++;
    core->effects.has_used_memory = true;
    TRY(take_releases(client, header.release_count, &reader, error));
    if (header.type == WIRE_SUBMIT)
        return take_submission(core, client, &reader, lane, now, error);
    if (header.type == WIRE_CANCEL)
        return take_cancellation(core, client, &reader, error);
    return wire_finished(&reader) ? IMUX_OK : malformed(error, "release");
}

/* Takes only what was there at the start, so that a fast writer cannot hold the lock. */
static imux_status read_ring(struct core *core, struct client *client, int64_t now, imux_error *error)
{
    struct ring_consumer *ring = &client->intake.ring;
    if (!ring_refresh(ring))
        return IMUX_OK;
    for (;;) {
        size_t size;
        bool is_ahead;
        enum ring_result found = ring_peek(ring, core->record, &size);
        if (found != RING_RECORD)
            return found == RING_EMPTY ? IMUX_OK : malformed(error, "ring");
        TRY(admit(core, client, core->record, size, BY_RING, now, &is_ahead, error));
        if (is_ahead)
            return IMUX_OK;
        ring_pop(ring, size);
    }
}

bool admission_read_ring(struct core *core, struct client *client, int64_t now)
{
    struct client_intake *intake = &client->intake;
    uint64_t before = intake->ring.tail;
    imux_error error;
    if (read_ring(core, client, now, &error) != IMUX_OK)
        core_end_client(core, client, &error);
    if (intake->polled)
        intake->polled->read_to = intake->ring.tail;
    return intake->ring.tail != before;
}

static imux_status receive(struct core *core, struct client *client, const void *record, size_t size,
                           int64_t now, imux_error *error)
{
    bool is_ahead;
    TRY(read_ring(core, client, now, error));
    TRY(admit(core, client, record, size, BY_NNG, now, &is_ahead, error));
    if (is_ahead)
        return error_set(error, IMUX_PROTOCOL_ERROR, "the client skipped record %" PRIu64,
                         client->intake.next_record);
    return read_ring(core, client, now, error);
}

void admission_receive(struct core *core, struct client *client, const void *record, size_t size, int64_t now)
{
    imux_error error;
    if (!client->lifetime.has_ended && receive(core, client, record, size, now, &error) != IMUX_OK)
        core_end_client(core, client, &error);
}
