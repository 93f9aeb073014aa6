/* Inputs that are outputs of the client's earlier requests. */
#include "tests/fixtures/support/device.h"
#include "tests/fixtures/support/scheduling.h"
#include "tests/fixtures/support/scratch.h"

enum { RUNNING = 1, PAUSED = 2 }; /* gates */

#define PASSED_DOWN "input 'x': an earlier request in its chain failed: "

/* How far the source has come when it is linked to. */
enum stage { UNFINISHED, FINISHED_UNNOTICED, COLLECTED, STAGES };

static imux_client *serve_rows(const char *classes)
{
    return serve_models(2, JOURNALED("max_batch: 8") ", {path: plugins/scripted.so}", classes);
}

static int64_t after_steps(int64_t x, int steps)
{
    while (steps-- > 0)
        x = rows_answer(x);
    return x;
}

/* Takes a source that stands at RUNNING to that stage. Returns its result if it has been collected. */
static imux_result *advance(imux_client *client, enum stage stage)
{
    gate_await(RUNNING);
    if (stage == UNFINISHED)
        return NULL;
    gate_open(RUNNING);
    eventually(report_number("status.requests.in_flight") == 0);
    return stage == COLLECTED ? next_result(client) : NULL;
}

/* Lets the source end, and releases its result while what links to it may still be to run. */
static void finish_source(imux_client *client, imux_result *collected)
{
    await_admission(client);
    gate_open(RUNNING);
    imux_result_release(collected ? collected : next_result(client));
}

static void assert_holds_no_output(imux_client *client)
{
    await_admission(client);
    ck_assert_int_eq(report_number("clients.0.host_output_bytes"), 0);
}

START_TEST(one_output_feeds_several_requests_after_its_result_is_released)
{
    imux_client *client = serve_rows("");
    imux_id source = start(client, &REQUEST("rows", ROW(5, .gate = RUNNING)));
    imux_result *collected = advance(client, (enum stage)_i);
    submit(client, &REQUEST("rows", ROW_AFTER(source, .gate = PAUSED)));
    submit(client, &REQUEST("rows", INPUTS(no_directives(1)), LINKS({"x", source, "flipped"})));
    submit(client, &REQUEST("rows", ROW_AFTER(source, 0)));
    finish_source(client, collected);
    /* This would take the source's memory, if that were free. */
    imux_result *scribble = infer(client, SCRIPTED(.value = -1, .filler_size = 4000));
    gate_open(PAUSED);
    expect_answers(next_result(client), rows_answer(5));
    expect_answers(next_result(client), ~5);
    expect_answers(next_result(client), rows_answer(5));
    imux_result_release(scribble);
    assert_holds_no_output(client);
    imux_close(client);
}
END_TEST

START_TEST(a_failure_passes_down_with_its_status_and_first_cause)
{
    imux_client *client = serve_rows("");
    imux_id source = start(client, &REQUEST("rows", ROW(5, .gate = RUNNING, .refuse = 1)));
    imux_result *collected = advance(client, (enum stage)_i);
    submit(client, &REQUEST("rows", ROW_AFTER(start(client, &REQUEST("rows", ROW_AFTER(source, 0))), 0)));
    finish_source(client, collected);
    for (int i = 0; i < 2; i++) {
        imux_result *result = next_result(client);
        ck_assert_str_eq(result->error.message, "model 'rows': " PASSED_DOWN "model 'rows': refused 5.");
        expect_failure(result, IMUX_EXECUTION_FAILED, LIST("refused"));
    }
    assert_runs("5\n");
    imux_close(client);
}
END_TEST

START_TEST(a_link_that_does_not_fit_fails_alone)
{
    imux_client *client = serve_rows("");
    imux_id source = start(client, &REQUEST("rows", ROW(5, .gate = RUNNING), OUTPUTS("y", "bulk")));
    imux_result *collected = advance(client, (enum stage)_i);
    submit(client, &REQUEST("scripted", INPUTS(DIRECTIVES(0)), LINKS({"x", source, "y"})));
    submit(client, &REQUEST("scripted", LINKS({"directives", source, "y"})));
    submit(client, &REQUEST("rows", INPUTS(no_directives(1)), LINKS({"x", source, "flipped"})));
    submit(client, &REQUEST("rows", INPUTS(no_directives(1)), LINKS({"z", source, "y"})));
    submit(client, &REQUEST("rows", ROWS(1), LINKS({"x", source, "y"})));
    submit(client, &REQUEST("rows", LINKS({"x", source, "y"}, {"x", source, "y"})));
    submit(client, &REQUEST("rows", LINKS({"x", source, "y"})));
    submit(client, &REQUEST("rows", ROW_AFTER(source, 0)));
    finish_source(client, collected);
    expect_failure(next_result(client), IMUX_INVALID_ARGUMENT, LIST("'scripted'", "'x'", "int64", "float32"));
    expect_failure(next_result(client), IMUX_INVALID_ARGUMENT, LIST("'directives'", "[1]", "[6]"));
    expect_failure(next_result(client), IMUX_NOT_FOUND, LIST("input 'x'", "has no output 'flipped'"));
    expect_failure(next_result(client), IMUX_NOT_FOUND, LIST("unknown input 'z'"));
    expect_failure(next_result(client), IMUX_INVALID_ARGUMENT, LIST("'x' is given twice"));
    expect_failure(next_result(client), IMUX_INVALID_ARGUMENT, LIST("'x' is given twice"));
    expect_failure(next_result(client), IMUX_INVALID_ARGUMENT, LIST("'directives' is missing"));
    expect_answers(next_result(client), rows_answer(5));
    assert_holds_no_output(client);
    imux_close(client);
}
END_TEST

START_TEST(a_cancellation_passes_down_a_chain_as_long_as_the_largest_window)
{
    enum { WINDOW = 4096 };
    imux_client *client = serve_rows("{window: 4096}");
    hold("rows");
    imux_id first = start(client, &REQUEST("rows", ROWS(1))), last = first;
    for (int i = 1; i < WINDOW; i++)
        last = start(client, &REQUEST("rows", ROW_AFTER(last, 0)));
    cancel(client, first);
    expect_failure(next_result(client), IMUX_CANCELLED, LIST("cancelled"));
    for (int i = 1; i < WINDOW; i++)
        expect_failure(next_result(client), IMUX_CANCELLED,
                       LIST(PASSED_DOWN "model 'rows': the request was"));
    resume();
    assert_runs("0\n");
    imux_close(client);
}
END_TEST

START_TEST(a_request_that_waits_for_its_source_can_be_aborted_alone)
{
    imux_client *client = serve_rows("");
    imux_id source = start(client, &REQUEST("rows", ROW(5, .gate = RUNNING)));
    gate_await(RUNNING);
    cancel(client, start(client, &REQUEST("rows", ROW_AFTER(source, 0), .unordered = true)));
    expect_failure(next_result(client), IMUX_CANCELLED, LIST("cancelled"));
    assert_infer_fails(client, &REQUEST("rows", ROW_AFTER(source, 0), .deadline_us = 1000),
                       IMUX_DEADLINE_EXCEEDED, LIST("deadline"));
    submit(client, &REQUEST("rows", ROW_AFTER(source, 0), .latest_only = 1, .unordered = true));
    submit(client, &REQUEST("rows", ROW_AFTER(source, 0), .latest_only = 1));
    expect_failure(next_result(client), IMUX_REPLACED, LIST("newer"));
    gate_open(RUNNING);
    expect_answers(next_result(client), 5);
    expect_answers(next_result(client), rows_answer(5));
    assert_runs("5\n16\n");
    imux_close(client);
}
END_TEST

START_TEST(a_request_that_replaces_its_own_source_fails_with_it)
{
    imux_client *client = serve_rows("");
    hold("rows");
    imux_id source = start(client, &REQUEST("rows", ROWS(1), .latest_only = 1));
    submit(client, &REQUEST("rows", ROW_AFTER(source, 0), .latest_only = 1));
    expect_failure(next_result(client), IMUX_REPLACED, LIST("newer"));
    expect_failure(next_result(client), IMUX_REPLACED, LIST(PASSED_DOWN));
    resume();
    imux_close(client);
}
END_TEST

/* One of the two sources fails, if any, while the other is still running. */
START_TEST(a_request_joins_two_sources)
{
    imux_client *client = serve_models(2, "{path: plugins/scripted.so}, {path: models/arithmetic.onnx}", "");
    imux_id a = start(client, &REQUEST("scripted", INPUTS(DIRECTIVES(.gate = RUNNING), FLOATS("x", 10, 20))));
    imux_id b = start(
        client, &REQUEST("scripted", INPUTS(DIRECTIVES(.gate = PAUSED, .fault = _i), FLOATS("x", 1, 2))));
    submit(client, &REQUEST("arithmetic", LINKS({"a", a, "y"}, {"b", b, "y"}), .unordered = _i));
    await_admission(client);
    gate_open(PAUSED);
    if (_i)
        expect_failure(next_result(client), IMUX_EXECUTION_FAILED, LIST("input 'b'", "refused"));
    gate_open(RUNNING);
    expect_output(next_result(client), FLOATS("y", 10, 20));
    imux_result_release(next_result(client));
    if (!_i)
        expect_output(next_result(client), FLOATS("difference", 9, 18));
    imux_close(client);
}
END_TEST

static imux_status refuse_to_allocate(void *user, const imux_allocation_request *request,
                                      imux_allocation *allocation, imux_error *error)
{
    (void)user, (void)request, (void)allocation, (void)error;
    return IMUX_OUT_OF_MEMORY;
}

static imux_status refuse_to_release(void *user, const imux_allocation *allocation, imux_error *error)
{
    (void)user, (void)allocation, (void)error;
    return IMUX_INVALID_STATE;
}

START_TEST(a_source_that_is_gone_or_unusable_is_refused)
{
    static const imux_allocator allocator = {.allocate = refuse_to_allocate, .release = refuse_to_release};
    imux_client *client = serve_rows("");
    imux_id released = start(client, &REQUEST("rows", ROWS(1)));
    expect_answers(next_result(client), 1);
    /* It has the released one's record. */
    imux_id refused = start(client, &REQUEST(NULL));
    imux_id elsewhere = start(client, &REQUEST("rows", ROWS(2), .allocator = &allocator));
    for (const imux_id *id = (imux_id[]){released, UINT64_MAX, 1, 0}; *id; id++)
        assert_infer_fails(client, &REQUEST("rows", ROW_AFTER(*id, 0)), IMUX_NOT_FOUND,
                           LIST("'x'", "released"));
    assert_infer_fails(client, &REQUEST("rows", ROW_AFTER(refused, 0)), IMUX_INVALID_ARGUMENT,
                       LIST(PASSED_DOWN, "NULL"));
    assert_infer_fails(client, &REQUEST("rows", ROW_AFTER(elsewhere, 0)), IMUX_INVALID_ARGUMENT,
                       LIST("allocator"));
    assert_infer_fails(client, &REQUEST("rows", LINKS({NULL, refused, "y"})), IMUX_INVALID_ARGUMENT,
                       LIST("a link's input is NULL"));
    assert_infer_fails(client, &REQUEST("rows", .link_count = 1), IMUX_INVALID_ARGUMENT,
                       LIST("links", "NULL"));
    assert_infer_fails(client, &REQUEST("rows", .allocator = &allocator, .outputs_stay = true),
                       IMUX_INVALID_ARGUMENT, LIST("both stay"));
    imux_close(client);
}
END_TEST

struct inheritance {
    imux_client *client;
    imux_id held, running;
};

static void link_in_child(void *argument)
{
    const struct inheritance *parent = argument;
    assert_infer_fails(parent->client, &REQUEST("rows", ROW_AFTER(parent->held, 0)), IMUX_NOT_FOUND,
                       LIST("fork"));
    assert_infer_fails(parent->client, &REQUEST("rows", ROW_AFTER(parent->running, 0)), IMUX_NOT_FOUND,
                       LIST("unknown"));
    require(imux_cancel(parent->client, parent->running, NULL) == IMUX_NOT_FOUND);
}

START_TEST(a_forked_child_cannot_link_to_or_cancel_its_parents_requests)
{
    imux_client *client = serve_rows("");
    imux_result *held = infer(client, &REQUEST("rows", ROWS(1)));
    imux_id running = start(client, &REQUEST("rows", ROW_AFTER(held->id, .gate = RUNNING)));
    submit(client, &REQUEST("rows", ROW_AFTER(running, 0)));
    process_join(process_fork(link_in_child, &(struct inheritance){client, held->id, running}));
    gate_open(RUNNING);
    expect_answers(held, 1);
    expect_answers(next_result(client), after_steps(1, 1));
    expect_answers(next_result(client), after_steps(1, 2));
    imux_close(client);
}
END_TEST

START_TEST(chained_requests_of_several_clients_share_their_runs)
{
    imux_client *clients[] = {serve_rows(""), client_connect()};
    hold("rows");
    for (int c = 0; c < 2; c++) {
        imux_id source = enqueue(clients[c], &REQUEST("rows", ROWS(c + 1)));
        enqueue(clients[c], &REQUEST("rows", ROW_AFTER(source, 0)));
    }
    resume();
    for (int c = 0; c < 2; c++) {
        expect_answers(next_result(clients[c]), c + 1);
        expect_answers(next_result(clients[c]), rows_answer(c + 1));
        imux_close(clients[c]);
    }
    assert_runs("0\n1 2\n4 7\n");
}
END_TEST

struct growth {
    int64_t broker, client; /* bytes of resident memory */
};

/* The arena has room for the outputs of the steps in flight, and little more. */
static struct growth run_recurrent_steps(void)
{
    enum { STEPS = 5000, DEPTH = 8 };
    imux_client *client = serve_models(2, ROWS_MODEL(""), "{host_arena: {input: 4KiB, output: 16KiB}}");
    imux_id last = start(client, &REQUEST("rows", ROWS(1)));
    int64_t x = 1, broker_before = 0, client_before = 0;
    for (int step = 1; step < STEPS + DEPTH; step++) {
        if (step < STEPS)
            last = start(client, &REQUEST("rows", ROW_AFTER(last, 0)));
        if (step < DEPTH)
            continue;
        expect_answers(next_result(client), x);
        x = rows_answer(x);
        if (step == STEPS / 5) {
            broker_before = resident_memory(broker_pid);
            client_before = resident_memory(getpid());
        }
    }
    struct growth growth = {resident_memory(broker_pid) - broker_before,
                            resident_memory(getpid()) - client_before};
    assert_holds_no_output(client);
    imux_close(client);
    return growth;
}

START_TEST(recurrent_state_runs_for_thousands_of_steps_in_a_small_arena)
{
    run_recurrent_steps();
}
END_TEST

/* This is a test of its own because a sanitizer holds back freed memory. */
START_TEST(recurrent_state_leaves_memory_flat)
{
    struct growth growth = run_recurrent_steps();
    ck_assert_int_lt(growth.broker, MIB);
    ck_assert_int_lt(growth.client, MIB);
}
END_TEST

static void keep_state_on_the_device(void *unused)
{
    (void)unused;
    imux_client *client = client_connect();
    imux_id first = start(client, &REQUEST("gpu", INPUTS(FLOATS("x", 1, 2)), .outputs_stay = true));
    imux_result *state = infer(client, &REQUEST("gpu", LINKS({"x", first, "y"}), .outputs_stay = true));
    require(state->outputs[0].memory == IMUX_DEVICE && !state->outputs[0].data &&
            state->outputs[0].size == 8);
    gate_pass(PAUSED, NULL);
    expect_output(infer(client, &REQUEST("gpu", LINKS({"x", state->id, "y"}))), FLOATS("y", 4, 5));
    expect_output(infer(client, &REQUEST("scripted", INPUTS(DIRECTIVES(0)), LINKS({"x", state->id, "y"}))),
                  FLOATS("y", 3, 4));
    require(process_mappings(getpid(), "libcuda") == 0);
    submit(client, SCRIPTED(.gate = RUNNING));
    pause();
}

static int64_t leased(void)
{
    return report_number("resources.classes.0.device_arenas.leased");
}

START_TEST(state_on_the_device_needs_no_cuda_outlives_a_pause_and_dies_with_its_client)
{
    imux_client *other = serve_gpu(TWO_ARENAS);
    pid_t owner = process_fork(keep_state_on_the_device, NULL);
    gate_await(PAUSED);
    for (int i = 0; i < 20; i++)
        expect_output(infer(other, &REQUEST("gpu", INPUTS(FLOATS("x", 7, 7)))), FLOATS("y", 8, 8));
    ck_assert(leased() == 1 && report_number("clients.1.device_output_bytes") > 0);
    gate_open(PAUSED);
    gate_await(RUNNING);
    process_kill(owner);
    eventually(leased() == 0 && report_number("status.clients") == 1);
    imux_close(other);
}
END_TEST

START_TEST(outputs_stay_on_the_host_for_a_cpu_model_or_without_an_arena)
{
    imux_client *client = serve_gpu("{device_arena: {count: 0}}");
    imux_id first =
        start(client, &REQUEST("scripted", INPUTS(DIRECTIVES(0), FLOATS("x", 1)), .outputs_stay = true));
    submit(client, &REQUEST("gpu", LINKS({"x", first, "y"}), .outputs_stay = true));
    expect_output(next_result(client), FLOATS("y", 1));
    expect_output(next_result(client), FLOATS("y", 2));
    imux_close(client);
}
END_TEST

START_TEST(a_client_may_open_the_device_after_leaving_state_there)
{
    imux_client *client = serve_gpu(TWO_ARENAS);
    imux_result *state = infer(client, &REQUEST("gpu", INPUTS(FLOATS("x", 1)), .outputs_stay = true));
    assert_gpu_answers(client, IMUX_DEVICE);
    expect_output_in(client,
                     infer(client, &REQUEST("gpu", LINKS({"x", state->id, "y"}), .outputs_stay = true)),
                     IMUX_DEVICE, FLOATS("y", 3));
    imux_result_release(state);
    imux_close(client);
    eventually(leased() == 0);
}
END_TEST

static const struct {
    const char *boxes, *output;
} scenes[] = {
    {"0", "0 boxes: 0 dashes, 0 bars, 0 dots\n"},
    {"1", "1 boxes: 1 dashes, 0 bars, 0 dots\n"},
    {"100", "100 boxes: 34 dashes, 33 bars, 33 dots\n"},
};

START_TEST(the_documented_pipeline_classifies_every_box)
{
    require(symlink(build_path("examples"), "examples") == 0);
    broker_serve("max_batch: 256\n"
                 "models:\n"
                 "- {path: examples/detector.onnx, " ONE_THREAD "}\n"
                 "- {path: examples/cropper.onnx, " ONE_THREAD "}\n"
                 "- {path: examples/classifier.onnx, " ONE_THREAD "}\n");
    for (size_t i = 0; i < COUNT_OF(scenes); i++) {
        const char *output;
        ck_assert_int_eq(process_run(LIST("examples/pipeline", scenes[i].boxes), &output), 0);
        ck_assert_str_eq(output, scenes[i].output);
    }
    ck_assert_int_eq(model_number("classifier", "max_batch"), 256);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite_in_every_lane("chain", &tests);
    tcase_add_loop_test(tests, one_output_feeds_several_requests_after_its_result_is_released, 0, STAGES);
    tcase_add_loop_test(tests, a_failure_passes_down_with_its_status_and_first_cause, 0, STAGES);
    tcase_add_loop_test(tests, a_link_that_does_not_fit_fails_alone, 0, STAGES);
    tcase_add_test(tests, a_cancellation_passes_down_a_chain_as_long_as_the_largest_window);
    tcase_add_test(tests, a_request_that_waits_for_its_source_can_be_aborted_alone);
    tcase_add_test(tests, a_request_that_replaces_its_own_source_fails_with_it);
    tcase_add_loop_test(tests, a_request_joins_two_sources, FAULT_NONE, FAULT_REFUSE + 1);
    tcase_add_test(tests, a_source_that_is_gone_or_unusable_is_refused);
    tcase_add_test(tests, a_forked_child_cannot_link_to_or_cancel_its_parents_requests);
    tcase_add_test(tests, chained_requests_of_several_clients_share_their_runs);
    tcase_add_test(tests, recurrent_state_runs_for_thousands_of_steps_in_a_small_arena);
    add_test_unless(tests, recurrent_state_leaves_memory_flat, needs_no_sanitizer());
    tcase_add_test(tests, state_on_the_device_needs_no_cuda_outlives_a_pause_and_dies_with_its_client);
    tcase_add_test(tests, outputs_stay_on_the_host_for_a_cpu_model_or_without_an_arena);
    tcase_add_test(tests, a_client_may_open_the_device_after_leaving_state_there);
    tcase_add_test(tests, the_documented_pipeline_classifies_every_box);
    return suite;
}
