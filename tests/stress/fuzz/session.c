#include "tests/stress/fuzz/session.h"

#include <unistd.h>

#include "broker/core/admission.h"
#include "broker/core/request.h"
#include "broker/engine/execution.h"
#include "broker/engine/loan_mapping.h"
#include "broker/engine/workers.h"
#include "broker/models/loader.h"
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

struct engine engine;
struct config config;
struct client *suspect;

static struct core *const core = &engine.core;
static struct status_page page;
static struct client *bystander;
static struct batch batches[MAX_RUNNING];
static size_t started, finished;
static int64_t now;

void session_load(void)
{
    static struct loader loader;
    static struct restart_state restart_state = {.endpoint.page = &page};
    imux_error error;
    bool done;
    write_file("config.yaml", config_text, strlen(config_text));
    expect(config_load(&config, 3, (char *[]){"", "--config", "config.yaml", NULL}, &done, &error) ==
           IMUX_OK);
    expect(journal_create(&restart_state.journal, &error) == IMUX_OK);
    loader_init(&loader, &config, &restart_state, &engine);
    expect(engine_init(&engine, &config, &page, &error) == IMUX_OK);
    expect(loader_load(&loader, &error) == IMUX_OK);
    /* The script decides what happens when. */
    workers_stop(&engine);
    reclaimer_stop(&loader.reclaimer);
    now = clock_now();
}

void start_job(struct wire_reader *step)
{
    (void)step;
    struct job *job = scheduler_next(&core->scheduler);
    if (job && started - finished < MAX_RUNNING)
        scheduler_start(&core->scheduler, job, &batches[started++ % MAX_RUNNING]);
}

void finish_job(struct wire_reader *step)
{
    (void)step;
    if (finished == started)
        return;
    struct batch *batch = &batches[finished++ % MAX_RUNNING];
    size_t successes = 0;
    execute_batch(&engine, page.threads, batch);
    for (size_t i = 0; i < batch->count; i++)
        successes += request_of(batch->members[i])->has_succeeded;
    scheduler_finish(&core->scheduler, batch, successes, MICROSECOND);
    for (size_t i = 0; i < batch->count; i++) {
        admission_watch(core, request_of(batch->members[i])->client, now);
        core_finish(core, request_of(batch->members[i]));
    }
}

static void advance(int64_t time)
{
    now += time;
    scheduler_advance(&core->scheduler, now);
    admission_drain(core, now);
    core_expire(core, now);
    core_keep_stopping(core);
}

void pass_time(struct wire_reader *step)
{
    uint16_t microseconds;
    wire_get(step, &microseconds, sizeof microseconds);
    advance(microseconds * MICROSECOND);
}

void session_look_at_rings(void)
{
    suspect->is_hot = true;
    admission_watch(core, suspect, now);
    admission_drain(core, now);
}

/* The first byte picks a slot's completion or a part of the arena, and the second an offset in it. */
void scribble(struct wire_reader *step)
{
    uint8_t where[2];
    wire_get(step, where, sizeof where);
    const struct wire_arena *layout = &suspect->arena.layout;
    size_t start = where[0] < WINDOW ? wire_body_offset(where[0])
                   : where[0] % 2    ? layout->output.offset
                                     : layout->input.offset;
    memcpy(suspect->arena.base + start + where[1], step->next, MIN(step->left, 4 * KIB));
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
    admission_receive(core, suspect, record, session_number(step, suspect->next_record, record), now);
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
    uint64_t number = bystander->next_record;
    if (number == WINDOW)
        return;
    put_recorder_request(&writer, number, (struct wire_submit){.slot = (uint16_t)number}, 1);
    admission_receive(core, bystander, record, writer.size, now);
}

static void expect_bystander_served(uint32_t slot)
{
    struct wire_reader reader = {.broken = false};
    imux_tensor y;
    struct wire_place place;
    expect(bystander->shm->completions[slot] == wire_completion_entry(slot, slot));
    reader.next = wire_find_completion(bystander->arena.base, slot, &reader.left);
    expect(wire_get_outcome(&reader, NULL) == IMUX_OK && wire_get_u32(&reader) == 1);
    wire_get_tensor(&reader, &y, &place);
    uint32_t answer = recorder_answer(BYSTANDER_X, BYSTANDER_TAG, FACTOR);
    expect(y.size == sizeof answer && memcmp(bystander->arena.base + place.offset, &answer, y.size) == 0);
}

static struct client *connect_client(bool is_owner)
{
    struct client *client;
    imux_error error;
    int file;
    struct ucred credentials = {getpid(), geteuid(), getegid()};
    expect(client_create(core->classes, -1, &credentials, "fuzzer", &client, &file, &error) == IMUX_OK);
    close(file);
    client->identity.is_owner = is_owner;
    core_add_client(core, client, now);
    return client;
}

static void end_client(struct client *client)
{
    core_end_client(core, client, &(imux_error){IMUX_BROKER_LOST, false, "the script is over"});
}

void session_destroy_client(struct client *client)
{
    end_client(client);
    core_let_go(core, client);
    expect(list_first(&core->retired, struct client, link) == client);
    list_remove(&client->link);
    if (list_is_linked(&client->notice_link))
        list_remove(&client->notice_link);
    lending_close_all(&engine, client);
    client_destroy(client);
    core_free_room(core, core->classes);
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
    suspect = connect_client(size % 8 != 0);
    bystander = connect_client(true);
    char *inputs = bystander->arena.base + bystander->arena.layout.input.offset;
    inputs[0] = BYSTANDER_TAG;
    inputs[64] = BYSTANDER_X;
    uint64_t admitted_before = page.by_ring + page.by_nng;
    script_play(data, size, actions, action_count);
    if (size % 2)
        end_client(suspect);
    finish_all_jobs();
    uint64_t admitted = page.by_ring + page.by_nng - admitted_before;
    bool is_evicted = bystander->close_reason.status == IMUX_EVICTED;
    expect(!bystander->has_ended || is_evicted);
    expect(suspect->has_ended || is_evicted || suspect->completions + bystander->completions == admitted);
    for (uint32_t slot = 0; !is_evicted && slot < bystander->next_record; slot++)
        expect_bystander_served(slot);
    session_destroy_client(suspect);
    session_destroy_client(bystander);
    expect(core->watched.count == 0 && list_is_empty(&core->deadlines) && list_is_empty(&core->stopping));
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
