/*
 * Processes make seeded random use of every way of scheduling at once, and hold each result against a
 * reference: its value, the statuses that it may have, and its place in the order.
 */
#include <stdlib.h>
#include <sys/mman.h>

#include "shared/util/text.h"
#include "tests/fixtures/support/scheduling.h"

enum { PROCESSES = 6, STEPS = 400, WINDOW = 12, MOST_ROWS = 3, MOST_LENGTH = 6, START = 1 /* a gate */ };
enum { MOST_VALUES = MOST_ROWS * MOST_LENGTH, LOOK_BACK = 6, POOL_SLOT = 64 };

/* The first two take integers [rows], and the others floats [rows, length], which they pad. */
enum model { BATCHED, SINGLE, GPU, ONNX, MODELS };
static const char *const model_names[MODELS] = {"rows", "single", "gpu", "plus_two"};

/* clang-format off */
static const char models[] =
    ROWS_MODEL("max_batch: 8, instances: 2") ", " ROWS_MODEL("name: single, instances: 1") ", "
    "{path: plugins/gpu.so, max_batch: 8, options: {rank: 2}, device_staging: 1MiB,"
    " probe: {x: {range: [0, 9]}}, pad: {x: {dimension: 1}}}, "
    "{path: models/plus_two.onnx, max_batch: 4, options: {threads: 1}, pad: {x: {dimension: 1}}}";
/* clang-format on */

#define LIMITS "window: 12, device_arena: {count: 2, input: 1MiB, output: 1MiB}"
static const char *const class_names[] = {"plain", "heavy", "urgent"};
static const char classes[] = "{name: plain, " LIMITS "}, {name: heavy, weight: 5, " LIMITS
                              "}, {name: urgent, priority: 1, " LIMITS "}";

/* One request, and all that the reference knows of it. */
struct step {
    int64_t rows, length, y[MOST_VALUES];
    const struct step *source;
    enum model model;
    bool source_is_gone, is_refused, is_ordered;
    uint32_t camera;
    uint32_t possible_aborts; /* a bit for each status */

    imux_id id; /* 0 once its result is released */
    imux_result *result;
    bool has_ended;
    imux_status status;
};

/* Each process has its own. */
static uint64_t seed;
static imux_client *client;
static struct step steps[STEPS];
static int step_count, in_flight;
static struct {
    int file;
    char *data;
    imux_buffer *buffer;
} pool;

/* All processes count here how often each status came. */
static _Atomic int *tally;

static int pick(int bound)
{
    return (int)test_random(&seed, (uint64_t)bound);
}

static bool one_in(int bound)
{
    return pick(bound) == 0;
}

/* The reference */

static bool takes_floats(enum model model)
{
    return model >= GPU;
}

static int64_t answer(enum model model, int64_t x)
{
    return model == GPU ? x + 1 : model == ONNX ? x + 2 : rows_answer(x);
}

static imux_status status_unless_aborted(const struct step *step)
{
    if (step->source_is_gone)
        return IMUX_NOT_FOUND;
    if (step->source && step->source->status != IMUX_OK)
        return step->source->status;
    if (step->source && takes_floats(step->source->model) != takes_floats(step->model))
        return IMUX_INVALID_ARGUMENT;
    return step->is_refused ? IMUX_EXECUTION_FAILED : IMUX_OK;
}

static void check_status(const struct step *step)
{
    imux_status expected = status_unless_aborted(step);
    if (step->status != expected && !(step->possible_aborts >> step->status & 1))
        ck_abort_msg("step %td gave %s, expected %s", step - steps, status_name(step->status),
                     status_name(expected));
    tally[step->status]++;
}

/* `room` takes POOL_SLOT integers. */
static imux_tensor encode(const struct step *step, const char *name, const int64_t *values, void *room)
{
    if (!takes_floats(step->model))
        return TENSOR(name, IMUX_INT64, memcpy(room, values, step->rows * sizeof *values), step->rows);
    for (int i = 0; i < step->rows * step->length; i++)
        ((float *)room)[i] = (float)values[i];
    return TENSOR(name, IMUX_FLOAT32, room, step->rows, step->length);
}

/* An output that stays on the device is checked through the requests that read it. */
static void record(struct step *step, imux_result *result)
{
    int64_t room[POOL_SLOT];
    require(!step->has_ended && result->id == step->id);
    for (const struct step *earlier = steps; step->is_ordered && earlier < step; earlier++)
        require(earlier->has_ended || !earlier->is_ordered);
    step->has_ended = true;
    step->status = result->error.status;
    step->result = result;
    if (step->status == IMUX_OK && imux_output(result, "y")->memory == IMUX_HOST)
        assert_output(result, encode(step, "y", step->y, room));
}

/* The actions */

static struct step *recent_step(void)
{
    int back = pick(LOOK_BACK);
    return back < step_count ? &steps[step_count - 1 - back] : NULL;
}

static void lend_anew(void)
{
    imux_error error;
    imux_release(pool.buffer);
    assert_ok(imux_lend_file(client, pool.file, pool.data, sizeof(int64_t[STEPS][POOL_SLOT]), &pool.buffer,
                             &error));
}

/* To be copied, in the arena, or lent. The caller releases its buffer. */
static imux_tensor place_input(const struct step *step, const int64_t *values)
{
    imux_tensor x = encode(step, "x", values, pool.data + (step - steps) * sizeof(int64_t[POOL_SLOT]));
    if (one_in(3)) {
        imux_tensor placed = alloc_like(client, x, IMUX_HOST);
        memcpy(placed.data, x.data, x.size);
        return placed;
    }
    x.buffer = one_in(2) ? pool.buffer : NULL;
    imux_retain(x.buffer);
    return x;
}

/* Fills in the step, and `x` with its input's values. */
static void plan(struct step *step, int64_t *x)
{
    const struct step *source = one_in(2) ? recent_step() : NULL;
    *step = (struct step){.model = (enum model)pick(MODELS), .source = source};
    if (source && !one_in(20))
        step->model = (takes_floats(source->model) ? GPU : BATCHED) + pick(2);
    step->source_is_gone = source && !source->id;
    step->rows = source ? source->rows : 1 + pick(MOST_ROWS);
    step->length = source ? source->length : 1 + pick(MOST_LENGTH);
    for (int i = 0; i < MOST_VALUES; i++) {
        x[i] = source ? source->y[i] : pick(1000000);
        step->y[i] = answer(step->model, x[i]);
    }
    step->is_refused = !takes_floats(step->model) && one_in(15);
    step->camera = one_in(4) ? 1 + pick(2) : 0;
    for (struct step *older = steps; step->camera && older < step; older++)
        if (!older->has_ended && older->camera == step->camera && older->model == step->model)
            older->possible_aborts |= 1U << IMUX_REPLACED;
}

static void infer_step(struct step *step, const imux_request *request)
{
    imux_result *result;
    step->status = imux_infer(client, request, WAIT_LIMIT_MS, &result, NULL);
    step->has_ended = !result;
    if (result) {
        step->id = result->id;
        record(step, result);
    }
}

static void submit_step(struct step *step, const imux_request *request)
{
    step->is_ordered = !request->unordered;
    step->id = start(client, request);
    in_flight++;
}

static void make_request(void)
{
    struct step *step = &steps[step_count];
    int64_t x[MOST_VALUES];
    plan(step, x);
    step_count++;
    struct row_directives directives[MOST_ROWS] = {
        {.refuse = step->is_refused, .delay_us = one_in(4) ? pick(500) : 0}};
    imux_tensor inputs[2] = {TENSOR("directives", IMUX_INT64, directives, step->rows, ROW_DIRECTIVE_COUNT)};
    size_t count = !takes_floats(step->model);
    if (!step->source)
        inputs[count++] = place_input(step, x);
    imux_request request = REQUEST(model_names[step->model], .inputs = inputs, .input_count = count,
                                   .links = &(imux_link){"x", step->source ? step->source->id : 0, "y"},
                                   .link_count = step->source != NULL, .outputs = LIST("y"),
                                   .latest_only = step->camera, .user = step);
    request.output_count = one_in(2);
    request.outputs_stay = one_in(3);
    request.unordered = one_in(4);
    request.deadline_us = one_in(8) ? 1 + (uint64_t)pick(1000) : 0;
    step->possible_aborts |= request.deadline_us ? 1U << IMUX_DEADLINE_EXCEEDED : 0;
    (one_in(12) ? infer_step : submit_step)(step, &request);
    if (!step->source)
        imux_release(inputs[count - 1].buffer);
}

static void collect(void)
{
    imux_result *result = next_result(client);
    record(result->user, result);
    in_flight--;
}

static void cancel_step(struct step *step)
{
    if (!step || !step->id)
        return;
    if (!step->has_ended)
        step->possible_aborts |= 1U << IMUX_CANCELLED;
    cancel(client, step->id);
}

static void release_step(struct step *step)
{
    if (!step || !step->result)
        return;
    imux_result_release(step->result);
    step->result = NULL;
    step->id = 0;
}

static void take_random_action(void)
{
    int choice = pick(100);
    if (choice < 48 && in_flight < WINDOW)
        make_request();
    else if (choice < 82 && in_flight > 0)
        collect();
    else if (choice < 87)
        cancel_step(recent_step());
    else if (choice < 98)
        release_step(one_in(2) ? recent_step() : &steps[pick(STEPS)]);
    else if (choice < 99)
        lend_anew();
    else
        usleep((useconds_t)pick(1000));
}

/* The processes */

static void begin(intptr_t number, const char *name)
{
    const char *draw = getenv("INFERMUX_TEST_SEED");
    seed = (draw ? strtoull(draw, NULL, 10) : 0) * (PROCESSES + 1) + (uint64_t)number;
    imux_error error;
    imux_options options = {.name = name, .class_name = class_names[number % COUNT_OF(class_names)]};
    assert_ok(imux_connect(&options, WAIT_LIMIT_MS, &client, &error));
    pool.file = memfd_create("pool", MFD_CLOEXEC);
    require(ftruncate(pool.file, sizeof(int64_t[STEPS][POOL_SLOT])) == 0);
    pool.data =
        mmap(NULL, sizeof(int64_t[STEPS][POOL_SLOT]), PROT_READ | PROT_WRITE, MAP_SHARED, pool.file, 0);
    lend_anew();
    gate_pass(START, NULL);
}

static int64_t own_number(const char *name, const char *field)
{
    char path[64] = "";
    text_append(path, sizeof path, "clients.%s.%s", name, field);
    return report_number(path);
}

static void be_client(void *number)
{
    char name[16] = "";
    text_append(name, sizeof name, "client%d", (int)(intptr_t)number);
    begin((intptr_t)number, name);
    while (step_count < STEPS)
        take_random_action();
    while (in_flight > 0)
        collect();
    for (struct step *step = steps; step < steps + STEPS; step++) {
        check_status(step);
        release_step(step);
    }
    imux_error error;
    assert_ok(imux_reclaim(pool.buffer, &error));
    await_admission(client);
    assert_no_result(client);
    for (const char *const *field =
             LIST("in_flight", "host_output_bytes", "device_output_bytes", "lent_bytes");
         *field; field++)
        ck_assert_msg(own_number(name, *field) == 0, "%s is not 0", *field);
}

static void be_client_that_dies(void *unused)
{
    (void)unused;
    begin(PROCESSES, "mortal");
    for (int last = pick(STEPS); step_count < last;)
        take_random_action();
}

START_TEST(every_result_is_one_that_the_reference_allows)
{
    use_gpu();
    imux_close(serve_models(3, models, classes));
    tally = mmap(NULL, sizeof *tally * (IMUX_REPLACED + 1), PROT_READ | PROT_WRITE,
                 MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t processes[PROCESSES + 1];
    for (intptr_t i = 0; i <= PROCESSES; i++)
        processes[i] = process_fork(i < PROCESSES ? be_client : be_client_that_dies, (void *)i);
    eventually(report_number("status.clients") == PROCESSES + 1);
    gate_open(START);
    for (size_t i = 0; i <= PROCESSES; i++)
        process_join(processes[i]);
    eventually(report_number("status.clients") == 0);
    ck_assert_int_eq(report_number("status.requests.in_flight"), 0);

    /* The run is worth something only if all of this happens in it. */
    static const imux_status statuses[] = {
        IMUX_OK,        IMUX_EXECUTION_FAILED,  IMUX_NOT_FOUND, IMUX_INVALID_ARGUMENT,
        IMUX_CANCELLED, IMUX_DEADLINE_EXCEEDED, IMUX_REPLACED};
    for (size_t i = 0; i < COUNT_OF(statuses); i++)
        ck_assert_msg(tally[statuses[i]] > 0, "no request gave %s", status_name(statuses[i]));
    ck_assert_int_gt(tally[IMUX_OK], PROCESSES * STEPS / 2);
    ck_assert_int_gt(model_number("rows", "succeeded") + model_number("rows", "failed"),
                     model_number("rows", "batches"));
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite_in_every_lane("randomized", &tests);
    tcase_add_test(tests, every_result_is_one_that_the_reference_allows);
    return suite;
}
