#include "tests/stress/fuzz/session.h"

#include <unistd.h>

#include "tests/fixtures/plugins/recorder.h"

enum { WINDOW = 8, FACTOR = 3, BYSTANDER_TAG = 5, BYSTANDER_X = 7, MAX_RUNNING = 2 };

static const char config_text[] =
    "device: cpu\n"
    "workers: 2\n"
    "classes: [{window: 8, host_arena: {input: 64KiB, output: 64KiB}}]\n"
    "models:\n"
    "- {name: w, path: plugins/recorder.so, options: {factor: 3}, host_staging: 64KiB, instances: 1,\n"
    "   max_batch: 4, pad: {x: {dimension: 1}}}\n"
    "- {name: f, path: plugins/echo.so, host_staging: 64KiB}\n"
    "- {name: i, path: plugins/echo.so, host_staging: 64KiB, options: {dtype: 6}}\n"
    "- {name: s, path: plugins/echo.so, host_staging: 64KiB, options: {dtype: 8}}\n"
    "- {name: n, path: plugins/echo.so, host_staging: 64KiB, options: {dtype: 22}}\n";

struct threadless_broker broker;
struct client *fuzzed;

static struct core *const core = &broker.engine.core;
static struct polling *const polling = &broker.engine.polling;
static struct client *bystander;
static struct batch batches[MAX_RUNNING];
static size_t started, finished;
static int64_t now;

void session_load(void)
{
    write_file("config.yaml", config_text, strlen(config_text));
    threadless_open(&broker, "config.yaml", "socket");
    now = clock_now();
}

void start_job(struct wire_reader *step)
{
    (void)step;
    struct job *job = scheduler_next(&core->scheduler);
    if (job && started - finished < MAX_RUNNING)
        threadless_start_batch(&broker, job, &batches[started++ % MAX_RUNNING], now);
}

void finish_job(struct wire_reader *step)
{
    (void)step;
    if (finished < started)
        threadless_finish_batch(&broker, &batches[finished++ % MAX_RUNNING], now);
}

static void advance(int64_t time)
{
    now += time;
    scheduler_advance(&core->scheduler, now);
    polling_scan(polling, now);
    core_expire(core, now);
}

void pass_time(struct wire_reader *step)
{
    uint16_t microseconds;
    wire_get(step, &microseconds, sizeof microseconds);
    advance(microseconds * MICROSECOND);
}

void session_look_at_rings(void)
{
    if (!fuzzed->lifetime.has_ended)
        poll_set_add(&core->polled, fuzzed);
    polling_scan(polling, now);
}

/* The first byte picks a slot's completion or a part of the arena, and the second an offset in it. */
void scribble(struct wire_reader *step)
{
    uint8_t where[2];
    wire_get(step, where, sizeof where);
    const struct wire_arena *layout = &fuzzed->arena.layout;
    size_t start = where[0] < WINDOW ? wire_body_offset(where[0])
                   : where[0] % 2    ? layout->output.offset
                                     : layout->input.offset;
    size_t size = MIN(step->left, 4 * KIB);
    memcpy(where[0] < WINDOW ? fuzzed->arena.head + start + where[1]
                             : threadless_locate(fuzzed, start + where[1], size),
           step->next, size);
}

size_t session_number(struct wire_reader *step, uint64_t next, char *record)
{
    size_t size = step->left;
    struct wire_header header;
    memcpy(record, step->next, size);
    wire_get(step, &header, sizeof header);
    header.number += next;
    if (!step->broken)
        memcpy(record, &header, sizeof header);
    return size;
}

void send_over_nng(struct wire_reader *step)
{
    char *record = malloc(step->left);
    polling_receive(polling, fuzzed, record, session_number(step, fuzzed->intake.next_record, record), now);
    free(record);
}

void session_put_submission(struct wire_writer *writer, uint64_t number, struct wire_submit submit,
                            const char *model)
{
    wire_put(writer, &(struct wire_header){WIRE_SUBMIT, 0, number}, sizeof(struct wire_header));
    wire_put(writer, &submit, sizeof submit);
    wire_put_string(writer, model);
}

static void put_input(struct wire_writer *writer, imux_tensor tensor, size_t offset)
{
    wire_put_tensor(writer, &tensor, (struct wire_place){wire_body_offset(WINDOW) + offset, 0});
}

static void put_recorder_request(struct wire_writer *writer, uint64_t number, struct wire_submit submit,
                                 int64_t length)
{
    submit.input_count = 2;
    session_put_submission(writer, number, submit, "w");
    put_input(writer, (imux_tensor){"tag", IMUX_INT64, .size = 8, .rank = 1, .shape = {1}}, 0);
    put_input(writer,
              (imux_tensor){"x", IMUX_INT32, .size = 4 * (size_t)length, .rank = 2, .shape = {1, length}},
              64);
}

void ask_as_bystander(struct wire_reader *step)
{
    (void)step;
    char record[256];
    struct wire_writer writer = {record, sizeof record, 0};
    uint64_t number = bystander->intake.next_record;
    if (number == WINDOW)
        return;
    put_recorder_request(&writer, number, (struct wire_submit){.slot = (uint16_t)number}, 1);
    polling_receive(polling, bystander, record, writer.size, now);
}

static void expect_bystander_served(uint32_t slot)
{
    struct wire_reader reader = {.broken = false};
    imux_tensor y;
    struct wire_place place;
    expect(bystander->shm->completions[slot] == wire_completion_entry(slot, slot));
    reader.next = wire_find_completion(bystander->arena.head, slot, &reader.left);
    expect(wire_get_outcome(&reader, NULL) == IMUX_OK && wire_get_u32(&reader) == 1);
    wire_get_tensor(&reader, &y, &place);
    uint32_t answer = recorder_answer(BYSTANDER_X, BYSTANDER_TAG, FACTOR);
    expect(y.size == sizeof answer &&
           memcmp(threadless_locate(bystander, place.offset, y.size), &answer, y.size) == 0);
}

static struct client *connect_client(bool is_owner)
{
    struct client *client = threadless_connect(&broker, 0, now);
    client->identity.is_owner = is_owner;
    return client;
}

static void end_client(struct client *client)
{
    core_end_client(core, client, &(imux_error){IMUX_BROKER_LOST, false, "the script is over"});
}

void session_destroy_client(struct client *client)
{
    end_client(client);
    core_release_client(core, client);
    expect(list_first(&core->effects.to_destroy, struct client, lifetime.link) == client);
    expect(reclaimer_step(&broker.reclaimer) && list_is_empty(&core->effects.to_destroy));
}

static void finish_all_jobs(void)
{
    for (int turn = 0; core->unfinished > 0; turn++) {
        expect(turn < 1000);
        advance(SECOND);
        start_job(NULL);
        finish_job(NULL);
    }
}

void session_play(const uint8_t *data, size_t size, step_action *const *actions, size_t action_count)
{
    core->clients_ever = 0;
    fuzzed = connect_client(size % 8 != 0);
    bystander = connect_client(true);
    char *inputs = threadless_locate(bystander, bystander->arena.layout.input.offset, 128);
    inputs[0] = BYSTANDER_TAG;
    inputs[64] = BYSTANDER_X;
    uint64_t admitted_before = broker.page.by_ring + broker.page.by_nng;
    script_play(data, size, actions, action_count);
    if (size % 2)
        end_client(fuzzed);
    finish_all_jobs();
    uint64_t admitted = broker.page.by_ring + broker.page.by_nng - admitted_before;
    bool is_evicted = bystander->lifetime.close_reason.status == IMUX_EVICTED;
    expect(!bystander->lifetime.has_ended || is_evicted);
    expect(fuzzed->lifetime.has_ended || is_evicted ||
           fuzzed->window.completions + bystander->window.completions == admitted);
    for (uint32_t slot = 0; !is_evicted && slot < bystander->intake.next_record; slot++)
        expect_bystander_served(slot);
    session_destroy_client(fuzzed);
    session_destroy_client(bystander);
    expect(core->polled.count == 0 && list_is_empty(&core->deadlines) && list_is_empty(&core->aborted));
}

static void put_echo_request(struct wire_writer *writer, const char *model, imux_dtype dtype, size_t size)
{
    session_put_submission(writer, 0, (struct wire_submit){.input_count = 1, .output_count = 1}, model);
    put_input(writer, (imux_tensor){"x", dtype, .size = size, .rank = 2, .shape = {2, 1}}, 0);
    wire_put_string(writer, "y");
}

static void put_link(struct wire_writer *writer, uint16_t slot, uint32_t source)
{
    session_put_submission(writer, 0, (struct wire_submit){.slot = slot, .link_count = 1}, "i");
    wire_put_string(writer, "x");
    wire_put_u32(writer, source);
    wire_put_string(writer, "y");
}

static void put_short_record(struct wire_writer *writer, enum wire_type type, uint32_t argument)
{
    wire_put(writer, &(struct wire_header){type, type == WIRE_RELEASE, 0}, sizeof(struct wire_header));
    wire_put_u32(writer, argument);
}

static void save_echo_seed(uint8_t sending, const char *model, imux_dtype dtype, size_t size)
{
    wire_put(seed_step(SCRIBBLE), (char[10]){WINDOW}, 10);
    put_echo_request(seed_step(sending), model, dtype, size);
    seed_step(START_JOB);
    seed_step(FINISH_JOB);
    wire_put(seed_step(SCRIBBLE), (char[]){0, 4, 0}, 3);
    put_link(seed_step(sending), 1, 0);
    put_short_record(seed_step(sending), WIRE_RELEASE, 0);
    seed_save();
}

void session_save_seeds(uint8_t sending)
{
    save_echo_seed(sending, "f", IMUX_FLOAT32, 8);
    save_echo_seed(sending, "i", IMUX_INT32, 8);
    save_echo_seed(sending, "s", IMUX_STRING, 8);
    save_echo_seed(sending, "n", IMUX_INT4, 1);
    seed_step(ASK_AS_BYSTANDER);
    put_recorder_request(seed_step(sending), 0, (struct wire_submit){.latest_only = 1}, 2);
    put_recorder_request(seed_step(sending), 0, (struct wire_submit){.slot = 1, .latest_only = 1}, 3);
    put_recorder_request(seed_step(sending), 0, (struct wire_submit){.slot = 2, .deadline_us = 9}, 4);
    put_link(seed_step(sending), 3, 2);
    put_link(seed_step(sending), 4, 3);
    seed_step(START_JOB);
    put_short_record(seed_step(sending), WIRE_CANCEL, 1);
    wire_put(seed_step(PASS_TIME), &(uint16_t){5}, sizeof(uint16_t));
    seed_step(FINISH_JOB);
    seed_save();
}
