#include "broker/core/admission.h"

#include <inttypes.h>

#include "broker/core/request.h"
#include "shared/util/clock.h"
#include "shared/util/error.h"

/* While other clients keep the broker awake, a quiet one is watched this much longer than the spin time. */
#define QUIET_TIME (20 * MILLISECOND)

#define SWEEP_PERIOD (10 * MILLISECOND)
/* With requests closer together than this, waking the clients would be most of the broker's work. */
#define WAKE_UP_COST (16 * MICROSECOND)

/* With more clients than cores, the next record mostly comes from the one that is running. */
#define SCAN_PAUSE_PER_CLIENT (MICROSECOND / 25)
#define LONGEST_SCAN_PAUSE (5 * MICROSECOND)

enum lane { BY_RING, BY_NNG };

static imux_status malformed(imux_error *error, const char *what)
{
    return error_set(error, IMUX_PROTOCOL_ERROR, "the client sent a malformed %s", what);
}

static void disconnect(struct core *core, struct client *client, const imux_error *error)
{
    log_line("disconnecting client '%s' (pid %d): %s", client->name, client->credentials.pid, error->message);
    core_end_client(core, client, error);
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
    if (submit->slot >= client->sequencer.capacity || client->requests[submit->slot].client)
        return error_set(error, IMUX_PROTOCOL_ERROR, "the client overran its window of %u with slot %u",
                         client->sequencer.capacity, submit->slot);
    struct request *request = *opened = &client->requests[submit->slot];
    TRY(sequencer_admit(&client->sequencer, !submit->unordered, &request->number, error));
    const char *completion = client->arena.base + wire_body_offset(submit->slot);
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
    list_append(&client->unfinished, &request->link);
    core->unfinished++;
    core->admitted_since_sweep++;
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
        status = request_bind(request, &core->scheduler, &submit, reader, error);
    if (status == IMUX_OK && wire_finished(reader)) {
        core_accept(core, request, submit.deadline_us, now);
        return IMUX_OK;
    }
    bool is_malformed = status == IMUX_OK || reader->broken;
    if (is_malformed)
        malformed(error, "submission");
    request_write_failure(request, error);
    core_finish(core, request);
    return is_malformed ? IMUX_PROTOCOL_ERROR : IMUX_OK;
}

/* The request may have ended meanwhile, but the client cannot have used its slot again. */
static imux_status take_cancellation(struct core *core, struct client *client, struct wire_reader *reader,
                                     imux_error *error)
{
    uint32_t slot = wire_get_u32(reader);
    if (!wire_finished(reader) || slot >= client->sequencer.capacity)
        return malformed(error, "cancellation");
    if (list_is_linked(&client->requests[slot].link))
        core_abort(core, &client->requests[slot], IMUX_CANCELLED);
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
    *is_ahead = header.number > client->next_record;
    if (header.number != client->next_record)
        return IMUX_OK;
    client->next_record++;
    TRY(take_releases(client, header.release_count, &reader, error));
    if (header.type == WIRE_SUBMIT)
        return take_submission(core, client, &reader, lane, now, error);
    if (header.type == WIRE_CANCEL)
        return take_cancellation(core, client, &reader, error);
    return wire_finished(&reader) ? IMUX_OK : malformed(error, "release");
}

/* Takes only what was there at the start, so that a fast writer cannot hold the lock. */
static imux_status drain_ring(struct core *core, struct client *client, int64_t now, imux_error *error)
{
    if (!ring_refresh(&client->ring))
        return IMUX_OK;
    for (;;) {
        size_t size;
        bool is_ahead;
        enum ring_result found = ring_peek(&client->ring, core->record, &size);
        if (found != RING_RECORD)
            return found == RING_EMPTY ? IMUX_OK : malformed(error, "ring");
        TRY(admit(core, client, core->record, size, BY_RING, now, &is_ahead, error));
        if (is_ahead)
            return IMUX_OK;
        ring_pop(&client->ring, size);
        client->is_hot = true;
        if (client->watch)
            core->watched.latest = client;
        client->last_active = core->last_active = now;
    }
}

static void visit(struct core *core, struct client *client, int64_t now)
{
    imux_error error;
    if (drain_ring(core, client, now, &error) != IMUX_OK)
        disconnect(core, client, &error);
    if (client->watch)
        client->watch->drained_to = client->ring.tail;
}

static imux_status receive(struct core *core, struct client *client, const void *record, size_t size,
                           int64_t now, imux_error *error)
{
    bool is_ahead;
    TRY(drain_ring(core, client, now, error));
    TRY(admit(core, client, record, size, BY_NNG, now, &is_ahead, error));
    if (is_ahead)
        return error_set(error, IMUX_PROTOCOL_ERROR, "the client skipped record %" PRIu64,
                         client->next_record);
    return drain_ring(core, client, now, error);
}

void admission_receive(struct core *core, struct client *client, const void *record, size_t size, int64_t now)
{
    if (client->has_ended)
        return;
    /*
     * Watching pays if this client comes back quickly, allowing for the wake-ups that the ring would have
     * spared it, or if the broker is busy anyway. An occasional client costs no spinning at all.
     */
    client->is_hot = now - client->last_active < 4 * core->spin || now - core->last_active < core->spin / 2;
    imux_error error;
    if (receive(core, client, record, size, now, &error) != IMUX_OK)
        disconnect(core, client, &error);
    admission_watch(core, client, now);
}

void admission_watch(struct core *core, struct client *client, int64_t now)
{
    client->last_active = core->last_active = now;
    if (core->spin > 0 && client->is_hot && !client->has_ended)
        poll_set_add(&core->watched, client);
}

/* The client writes its ring and then reads the flag; with a fence each, one of us sees the other. */
static void unwatch_if_quiet(struct core *core, int64_t quiet_since, int64_t now)
{
    for (size_t i = core->watched.count; i-- > 0;) {
        struct client *client = core->watched.entries[i].client;
        if (client->last_active >= quiet_since)
            continue;
        poll_set_remove(&core->watched, client);
        full_fence();
        visit(core, client, now);
    }
}

static void sweep(struct core *core, int64_t now)
{
    bool is_fast = (int64_t)core->admitted_since_sweep * WAKE_UP_COST > now - core->last_sweep;
    unwatch_if_quiet(core, now - core->spin - QUIET_TIME, now);
    poll_set_set_crowded(&core->watched, is_fast && core->watched.count >= CROWD);
    core->last_sweep = now;
    core->admitted_since_sweep = 0;
}

void admission_drain(struct core *core, int64_t now)
{
    struct poll_set *watched = &core->watched;
    if (watched->latest)
        ring_prefetch(&watched->latest->ring);
    core->last_scan = now;
    for (size_t i = watched->count; i-- > 0;)
        if (watched_has_news(&watched->entries[i]))
            visit(core, watched->entries[i].client, now);
    if (now - core->last_sweep > SWEEP_PERIOD)
        sweep(core, now);
}

void admission_glance(struct core *core, int64_t now)
{
    struct client *latest = core->watched.latest;
    if (!latest || now - core->last_scan >=
                       MIN((int64_t)core->watched.count * SCAN_PAUSE_PER_CLIENT, LONGEST_SCAN_PAUSE)) {
        admission_drain(core, now);
        return;
    }
    ring_prefetch(&latest->ring);
    if (watched_has_news(latest->watch))
        visit(core, latest, now);
}

void admission_stop_watching(struct core *core, int64_t now)
{
    unwatch_if_quiet(core, NEVER, now);
}
