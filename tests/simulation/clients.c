#include "tests/simulation/clients.h"

#include "shared/util/hash.h"
#include "tests/fixtures/plugins/linear.h"
#include "tests/simulation/operator.h"

enum { MAX_ROWS = 3, MAX_ON_THE_WAY = 16 };

/* A slot of the window, and all that its client knows of the request in it. */
struct slot {
    bool is_in_flight;
    uint32_t dependents; /* in flight; they keep the slot and its output in use */
    uint64_t number;
    size_t model;
    struct wire_submit submit;
    struct slot *source;
    int64_t rows, submitted;
    uint32_t x[MAX_ROWS];
    bool was_cancelled, was_deferred, may_be_replaced, may_lack_model;
    uint32_t factor; /* of the version that took it, or 0 */
    uint64_t version;

    imux_status status;
    uint32_t y[MAX_ROWS];
    uint32_t buffer; /* 0 once it is released */
};

struct record {
    size_t size;
    char bytes[256];
};

static struct actor {
    struct client *client; /* NULL until it connects */
    struct ring_producer ring;
    uint64_t next_record, completions;
    struct slot slots[WINDOW];
    struct record on_the_way[MAX_ON_THE_WAY];
    uint64_t sent, delivered;
} actors[CLIENTS];

#define for_each_slot(each, actor)                                                                           \
    for (struct slot * (each) = (actor)->slots; (each) < (actor)->slots + WINDOW; (each)++)

static struct actor *pick(void)
{
    struct actor *actor = &actors[draw(CLIENTS)];
    if (!actor->client) {
        struct client *client = threadless_connect(&world.broker, draw(CLASSES), world.now);
        *actor = (struct actor){.client = client, .ring.ring = &client->shm->submissions};
    }
    return actor;
}

struct client *clients_pick(void)
{
    return pick()->client;
}

/* Sending */

static void deliver(struct actor *actor)
{
    const struct record *record = &actor->on_the_way[actor->delivered++ % MAX_ON_THE_WAY];
    polling_receive(polling, actor->client, record->bytes, record->size, world.now);
    verify(!actor->client->lifetime.has_ended);
}

void clients_deliver(void)
{
    struct actor *actor = pick();
    if (actor->delivered < actor->sent)
        deliver(actor);
}

static bool can_release(const struct slot *slot)
{
    return slot->buffer && slot->dependents == 0;
}

static struct wire_writer begin_record(struct actor *actor, struct record *record, enum wire_type type)
{
    struct wire_writer writer = {record->bytes, sizeof record->bytes, 0};
    struct wire_header header = {.type = type, .number = actor->next_record++};
    for_each_slot(slot, actor)
        header.release_count += can_release(slot);
    wire_put(&writer, &header, sizeof header);
    for_each_slot(slot, actor)
        if (can_release(slot)) {
            wire_put_u32(&writer, slot->buffer);
            slot->buffer = 0;
        }
    return writer;
}

/* A real client also sends a record both ways, when it sees the flag drop just after writing the ring. */
static void send_record(struct actor *actor, struct record *record, size_t size)
{
    record->size = size;
    bool is_in_ring = actor->client->shm->polling && ring_push(&actor->ring, record->bytes, size);
    world.events[TOOK_THE_RING] += is_in_ring;
    if (is_in_ring && !one_in(10))
        return;
    if (actor->sent - actor->delivered == MAX_ON_THE_WAY)
        deliver(actor);
    actor->on_the_way[actor->sent++ % MAX_ON_THE_WAY] = *record;
}

static void put_input(struct actor *actor, const struct slot *slot, struct wire_writer *writer)
{
    if (slot->source) {
        wire_put_string(writer, "x");
        wire_put_u32(writer, slot->source->submit.slot);
        wire_put_string(writer, "y");
        return;
    }
    const struct host_arena *arena = &actor->client->arena;
    size_t offset = arena->layout.input.offset + slot->submit.slot * CACHE_LINE;
    imux_tensor x = {"x", IMUX_INT32, .size = (size_t)slot->rows * sizeof *slot->x, .rank = 2,
                     .shape = {slot->rows, 1}};
    memcpy(threadless_locate(actor->client, offset, x.size), slot->x, x.size);
    wire_put_tensor(writer, &x, (struct wire_place){offset, 0});
}

/* Both ends of a link are ordered, so that the source's result is known when the dependent's is checked. */
static void invent_request(struct actor *actor, struct slot *slot)
{
    struct slot *source = &actor->slots[draw(WINDOW)];
    bool links = one_in(2) && source->is_in_flight && !source->submit.unordered;
    *slot = (struct slot){.is_in_flight = true, .number = actor->next_record, .buffer = slot->buffer};
    slot->model = one_in(2) ? 0 : draw(MODELS);
    slot->submitted = world.now;
    slot->submit = (struct wire_submit){
        .slot = (uint16_t)(slot - actor->slots), .input_count = !links, .link_count = links};
    slot->submit.unordered = !links && one_in(5);
    slot->submit.latest_only = one_in(3) ? 1 + (uint32_t)draw(2) : 0;
    slot->submit.deadline_us = one_in(5) ? 1 + draw(2000) : 0;
    slot->source = links ? source : NULL;
    source->dependents += links;
    slot->rows = links ? source->rows : 1 + (int64_t)draw(MAX_ROWS);
    for (int64_t row = 0; row < slot->rows; row++)
        slot->x[row] = one_in(40) ? LINEAR_POISON : (uint32_t)draw(1000);
}

void clients_submit(void)
{
    struct actor *actor = pick();
    struct slot *slot = &actor->slots[draw(WINDOW)];
    struct record record;
    if (slot->is_in_flight || slot->dependents > 0)
        return;
    invent_request(actor, slot);
    for_each_slot(older, actor)
        older->may_be_replaced |= older != slot && older->model == slot->model && slot->submit.latest_only &&
                                  older->submit.latest_only == slot->submit.latest_only;
    struct wire_writer writer = begin_record(actor, &record, WIRE_SUBMIT);
    wire_put(&writer, &slot->submit, sizeof slot->submit);
    wire_put_string(&writer, model_names[slot->model]);
    put_input(actor, slot, &writer);
    send_record(actor, &record, writer.size);
}

void clients_cancel(void)
{
    struct actor *actor = pick();
    struct slot *slot = &actor->slots[draw(WINDOW)];
    struct record record;
    if (!slot->is_in_flight)
        return;
    slot->was_cancelled = true;
    struct wire_writer writer = begin_record(actor, &record, WIRE_CANCEL);
    wire_put_u32(&writer, slot->submit.slot);
    send_record(actor, &record, writer.size);
}

/* Checking */

static void observe(const struct actor *actor, struct slot *slot)
{
    const struct request *request = &actor->client->window.requests[slot->submit.slot];
    struct model_version *current = NULL;
    model_table_find_version(&core->models, model_names[slot->model], &current, NULL);
    slot->may_lack_model |= !current;
    if (slot->number >= actor->client->intake.next_record || !list_is_linked(&request->link))
        return;
    /* It follows reloads until it is bound, and fails if its model is unloaded. */
    slot->was_deferred |= request_is_deferred(request);
    slot->may_lack_model |= slot->was_deferred;
    if (request_is_deferred(request))
        return;
    const struct model_version *version = version_of(request->job.queue);
    verify(slot->was_deferred || version == current);
    world.events[WAITED_FOR_A_LOAD] += slot->was_deferred;
    slot->factor = operator_factor_of(version);
    slot->version = version->number;
    slot->may_lack_model = false;
}

void clients_observe(void)
{
    for (struct actor *actor = actors; actor < actors + CLIENTS; actor++)
        for_each_slot(slot, actor)
            if (actor->client && slot->is_in_flight && !slot->factor)
                observe(actor, slot);
}

static bool is_poisoned(const struct slot *slot)
{
    for (int64_t row = 0; !slot->source && row < slot->rows; row++)
        if (slot->x[row] == LINEAR_POISON)
            return true;
    return false;
}

static void check_success(const struct actor *actor, struct slot *slot, struct wire_reader *reader)
{
    imux_tensor y;
    struct wire_place place;
    struct wire_completion_stats stats;
    verify(wire_get_u32(reader) == 1);
    wire_get_tensor(reader, &y, &place);
    wire_get(reader, &stats, sizeof stats);
    verify(wire_finished(reader) && y.shape[0] == slot->rows && stats.model_version == slot->version);
    verify(!is_poisoned(slot) && (!slot->source || slot->source->status == IMUX_OK));
    memcpy(slot->y, threadless_locate(actor->client, place.offset, y.size), y.size);
    slot->buffer = place.buffer;
    const uint32_t *x = slot->source ? slot->source->y : slot->x;
    uint32_t bias = operator_bias_of(slot->model, stats.weights_version);
    for (int64_t row = 0; row < slot->rows; row++)
        verify(slot->y[row] == linear_answer(x[row], slot->factor, bias));
    world.events[slot->source ? LINK_FOLLOWED : SUCCEEDED]++;
}

static bool replacer_has_other_version(const struct actor *actor, const struct slot *slot)
{
    for (const struct slot *newer = actor->slots; newer < actor->slots + WINDOW; newer++)
        if (newer->number > slot->number && newer->model == slot->model &&
            newer->submit.latest_only == slot->submit.latest_only && slot->version &&
            newer->version > slot->version)
            return true;
    return false;
}

/* A failure needs a cause that the client knows of. */
static void check_failure(const struct actor *actor, const struct slot *slot)
{
    int64_t deadline = slot->submitted + (int64_t)slot->submit.deadline_us * MICROSECOND;
    if (slot->source && slot->source->status == slot->status) {
        world.events[LINK_FAILED]++;
    } else if (slot->status == IMUX_CANCELLED) {
        verify(slot->was_cancelled);
        world.events[CANCELLED]++;
    } else if (slot->status == IMUX_DEADLINE_EXCEEDED) {
        verify(slot->submit.deadline_us && world.now >= deadline);
        world.events[EXPIRED]++;
    } else if (slot->status == IMUX_REPLACED) {
        verify(slot->may_be_replaced);
        world.events[replacer_has_other_version(actor, slot) ? REPLACED_ACROSS_VERSIONS : REPLACED]++;
    } else if (slot->status == IMUX_NOT_FOUND) {
        verify(slot->may_lack_model);
        world.events[MODEL_ABSENT]++;
    } else {
        verify(slot->status == IMUX_EXECUTION_FAILED && is_poisoned(slot));
    }
}

static void check_order(const struct actor *actor, const struct slot *slot)
{
    for (const struct slot *other = actor->slots; other < actor->slots + WINDOW; other++)
        verify(slot->submit.unordered || !other->is_in_flight || other->submit.unordered ||
               other->number >= slot->number);
}

static bool collect(struct actor *actor)
{
    uint64_t entry = actor->client->shm->completions[actor->completions % WINDOW];
    if (entry < wire_completion_entry(actor->completions, 0))
        return false;
    verify(entry == wire_completion_entry(actor->completions++, wire_completion_slot(entry)));
    struct slot *slot = &actor->slots[wire_completion_slot(entry)];
    struct wire_reader reader = {.broken = false};
    verify(slot->is_in_flight);
    check_order(actor, slot);
    reader.next = wire_find_completion(actor->client->arena.head, slot->submit.slot, &reader.left);
    if ((slot->status = wire_get_outcome(&reader, NULL)) == IMUX_OK)
        check_success(actor, slot, &reader);
    else
        check_failure(actor, slot);
    slot->is_in_flight = false;
    if (slot->source)
        slot->source->dependents--;
    world.trace = hash_add(world.trace, (uint64_t[]){world.step, entry, slot->status, slot->y[0]},
                           4 * sizeof(uint64_t));
    return true;
}

void clients_collect(void)
{
    for (struct actor *actor = pick(); collect(actor);)
        ;
}

/* Ending */

static void disconnect(struct actor *actor)
{
    core_end_client(core, actor->client, &(imux_error){IMUX_BROKER_LOST, false, "it has died"});
    world.events[DIED_WHILE_RUNNING] += !list_is_empty(&actor->client->window.unfinished);
    core_release_client(core, actor->client);
    actor->client = NULL;
}

void clients_die(void)
{
    disconnect(pick());
}

bool clients_catch_up(void)
{
    bool is_waiting = false;
    for (struct actor *actor = actors; actor < actors + CLIENTS; actor++) {
        while (actor->client && actor->delivered < actor->sent)
            deliver(actor);
        clients_observe();
        while (actor->client && collect(actor))
            ;
        for_each_slot(slot, actor)
            is_waiting |= actor->client && slot->is_in_flight;
    }
    return is_waiting;
}

void clients_finish(void)
{
    for (struct actor *actor = actors; actor < actors + CLIENTS; actor++) {
        struct record record;
        if (!actor->client)
            continue;
        struct wire_writer writer = begin_record(actor, &record, WIRE_RELEASE);
        polling_receive(polling, actor->client, record.bytes, writer.size, world.now);
        verify(!actor->client->lifetime.has_ended &&
               outputs_bytes_in_use(&actor->client->outputs, IMUX_HOST) == 0);
        disconnect(actor);
    }
}
