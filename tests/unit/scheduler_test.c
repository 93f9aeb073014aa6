/* The scheduler, with a made-up clock and made-up run times. */
#include "broker/scheduler/scheduler.h"
#include "shared/util/clock.h"
#include "shared/util/text.h"
#include "tests/fixtures/support/test.h"

enum { A, B, C, MODELS, INSTANCES = 2, CLIENTS = 4, JOBS = 4096 };

static struct model_config configs[MODELS] = {{.name = "a"}, {.name = "b"}, {.name = "c"}};
static struct instance instances[MODELS][INSTANCES], *instance_table[MODELS][INSTANCES];
static struct loaded_model models[MODELS];
static struct scheduler scheduler;
static int64_t now;
static int64_t (*batch_cost)(size_t rows); /* if set, in place of the clients' costs */

static struct client {
    struct account account;
    int64_t cost; /* of each of its rows */
    int64_t time_used;
    bool floods; /* it replaces each job that ends */
} clients[CLIENTS];

static struct task {
    struct job job;
    imux_tensor input;
} tasks[JOBS], *next_task;

static struct version_queue queues[MODELS];

static void serve(uint32_t max_rows, uint32_t instance_count, bool is_parallel)
{
    static const imux_tensor_spec x = {.name = "x", .dtype = IMUX_UINT8, .rank = 2};
    static struct input_layout layout = {.padded_axis = NO_AXIS};
    for (int m = 0; m < MODELS; m++) {
        configs[m].max_batch = max_rows;
        for (int i = 0; i < INSTANCES; i++) {
            instances[m][i] = (struct instance){.staging.capacity = 4000};
            instance_table[m][i] = &instances[m][i];
        }
        models[m] = (struct loaded_model){
            .config = &configs[m],
            .signature = {.inputs = &x, .input_count = 1},
            .batching = {.max_rows = max_rows, .max_input_bytes = SIZE_MAX, .layout.inputs = &layout},
            .is_parallel = is_parallel,
            .instances = instance_table[m],
            .instance_count = instance_count};
    }
    scheduler_init(&scheduler);
    for (int m = 0; m < MODELS; m++)
        version_queue_init(&queues[m], &models[m]);
    for (int c = 0; c < CLIENTS; c++) {
        clients[c] = (struct client){.cost = MILLISECOND};
        account_init(&clients[c].account, 1, 0);
    }
    next_task = tasks;
    batch_cost = NULL;
    now = 0;
}

static void pass(int64_t time)
{
    scheduler_advance(&scheduler, now += time);
}

static struct job *add_shaped(int client, int model, int64_t rows, int64_t width)
{
    ck_assert(next_task < tasks + JOBS);
    struct task *task = next_task++;
    task->input =
        (imux_tensor){.name = "x", .size = (size_t)(rows * width), .rank = 2, .shape = {rows, width}};
    task->job = (struct job){
        .account = &clients[client].account, .queue = &queues[model], .work.inputs = &task->input};
    scheduler_add(&scheduler, &task->job);
    return &task->job;
}

static struct job *add(int client, int model)
{
    return add_shaped(client, model, 1, 1);
}

static void add_many(int client, int model, int count)
{
    for (int i = 0; i < count; i++)
        add(client, model);
}

static void flood(int client, int model)
{
    clients[client].floods = true;
    add_many(client, model, 20);
}

static struct client *client_of(const struct job *job)
{
    return CONTAINER_OF(job->account, struct client, account);
}

/* Returns the members' clients, a digit each. */
static const char *start(struct batch *batch)
{
    static char members[MAX_BATCH_JOBS + 1];
    struct job *job = scheduler_next(&scheduler);
    ck_assert_ptr_nonnull(job);
    scheduler_start(&scheduler, job, batch);
    for (size_t i = 0; i < batch->count; i++)
        members[i] = (char)('0' + (client_of(batch_job(batch, i)) - clients));
    members[batch->count] = '\0';
    return members;
}

static void finish(struct batch *batch)
{
    int64_t run_time = 0;
    for (size_t i = 0; i < batch->count; i++) {
        struct client *client = client_of(batch_job(batch, i));
        int64_t cost = client->cost * batch->members[i]->inputs[0].shape[0];
        client->time_used += cost;
        run_time += cost;
    }
    if (batch_cost)
        run_time = batch_cost(batch->rows);
    pass(run_time);
    scheduler_finish(&scheduler, batch, batch->count, run_time);
    for (size_t i = 0; i < batch->count; i++)
        if (client_of(batch_job(batch, i))->floods)
            scheduler_add(&scheduler, batch_job(batch, i));
}

/* One batch after another. Returns their members, with a space between batches. */
static const char *run(int batches)
{
    static char text[256];
    text[0] = '\0';
    for (int i = 0; i < batches; i++) {
        struct batch batch;
        text_append(text, sizeof text, "%s%s", i ? " " : "", start(&batch));
        finish(&batch);
    }
    return text;
}

static void assert_ratio(int client, int other, double expected)
{
    ck_assert_double_eq_tol((double)clients[client].time_used / (double)clients[other].time_used, expected,
                            0.05 * expected);
}

/* With and without batches, and for long jobs and very short ones. */
START_TEST(time_is_shared_by_weight)
{
    serve(_i % 2 ? 8 : 1, 1, false);
    add(3, A);
    clients[3].cost = _i / 2 ? 5 * MICROSECOND : MILLISECOND;
    run(1);
    for (int c = 0; c < 3; c++) {
        clients[c].cost = clients[3].cost;
        account_init(&clients[c].account, 1 << c, 0);
        flood(c, A);
    }
    run(5000);
    assert_ratio(1, 0, 2);
    assert_ratio(2, 0, 4);
}
END_TEST

START_TEST(a_client_is_charged_for_time_and_not_for_jobs)
{
    serve(1, 1, false);
    clients[0].cost = 30 * MILLISECOND;
    flood(0, A);
    flood(1, _i ? B : A);
    run(3000);
    assert_ratio(0, 1, 1);
}
END_TEST

START_TEST(the_members_of_a_batch_pay_by_their_rows)
{
    serve(8, 1, false);
    clients[0].floods = true;
    for (int i = 0; i < 10; i++)
        add_shaped(0, A, 3, 1);
    flood(1, A);
    run(1000);
    assert_ratio(0, 1, 1);
}
END_TEST

START_TEST(using_two_models_earns_no_second_share)
{
    serve(1, 1, false);
    flood(0, A);
    flood(0, B);
    flood(1, A);
    run(1000);
    assert_ratio(0, 1, 1);
}
END_TEST

START_TEST(idling_earns_no_credit)
{
    serve(1, 1, false);
    flood(0, A);
    run(500);
    flood(1, A);
    ck_assert_str_eq(run(6), "1 0 1 0 1 0");
}
END_TEST

START_TEST(a_pause_does_not_clear_a_debt)
{
    serve(1, 1, false);
    clients[0].cost = 5 * MILLISECOND - 100 * MICROSECOND;
    add(0, A);
    flood(1, A);
    ck_assert_str_eq(run(1), "0");
    add(0, A);
    ck_assert_str_eq(run(6), "1 1 1 1 1 0");
}
END_TEST

START_TEST(a_light_client_is_in_the_next_batch_despite_a_flood)
{
    serve(8, 1, false);
    flood(0, A);
    for (int i = 0; i < 20; i++) {
        run(1 + i % 3);
        add(1, _i ? B : A);
        ck_assert_int_eq(run(1)[0], '1');
    }
}
END_TEST

START_TEST(priorities_are_strict_across_models)
{
    serve(1, 1, false);
    account_init(&clients[0].account, 1000, 0);
    account_init(&clients[1].account, 1, 3);
    account_init(&clients[2].account, 1, PRIORITY_LEVELS - 1);
    add_many(0, A, 2);
    add_many(1, A, 2);
    add_many(2, B, 2);
    ck_assert_str_eq(run(6), "2 2 1 1 0 0");
    ck_assert_ptr_null(scheduler_next(&scheduler));
    ck_assert_int_eq(scheduler.backlog, 0);
}
END_TEST

START_TEST(a_model_without_a_free_instance_does_not_block_another)
{
    struct batch first, second;
    serve(1, 1, false);
    account_init(&clients[0].account, 1, 1);
    add_many(0, A, 2);
    add(1, B);
    ck_assert_str_eq(start(&first), "0");
    ck_assert_str_eq(start(&second), "1");
    ck_assert_ptr_null(scheduler_next(&scheduler));
}
END_TEST

/* Two workers, each kept busy by a model with one instance. */
static void run_side_by_side(int rounds)
{
    for (int i = 0; i < rounds; i++) {
        struct batch first, second;
        start(&first);
        start(&second);
        finish(&first);
        finish(&second);
    }
}

START_TEST(weights_hold_on_a_model_whose_instances_are_the_limit)
{
    serve(1, 1, false);
    account_init(&clients[1].account, 4, 0);
    clients[0].floods = true;
    add_many(0, A, _i ? 1 : 20);
    flood(1, A);
    flood(2, B);
    run_side_by_side(1000);
    assert_ratio(1, 0, 4);
}
END_TEST

START_TEST(a_newcomer_to_such_a_model_goes_next_and_has_no_credit)
{
    struct batch slow, quick;
    serve(1, 1, false);
    account_init(&clients[0].account, 100, 0);
    flood(0, A);
    flood(1, B);
    run_side_by_side(100);
    start(&slow);
    ck_assert(batch_job(&slow, 0)->queue == &queues[A]);
    for (int i = 0; i < 50; i++) {
        start(&quick);
        finish(&quick);
    }
    add_many(2, A, 2);
    finish(&slow);
    run_side_by_side(3);
    ck_assert_int_eq(clients[2].time_used, MILLISECOND);
}
END_TEST

START_TEST(a_batch_is_filled_by_priority_and_then_in_turns)
{
    serve(7, 1, false);
    account_init(&clients[2].account, 1, 1);
    add_many(0, A, 5);
    add_many(1, A, 2);
    add_many(2, A, 2);
    ck_assert_str_eq(run(2), "2201010 00");
}
END_TEST

START_TEST(a_batch_keeps_a_clients_order_and_passes_over_what_does_not_fit)
{
    struct batch batch;
    serve(4, 1, false);
    struct job *first = add(0, A), *wider = add_shaped(0, A, 1, 2);
    add_shaped(0, A, 4, 1);
    struct job *second = add_shaped(0, A, 2, 1), *third = add(0, A);
    ck_assert_str_eq(start(&batch), "000");
    ck_assert(batch_job(&batch, 0) == first && batch_job(&batch, 1) == second &&
              batch_job(&batch, 2) == third);
    finish(&batch);
    ck_assert_ptr_eq(scheduler_next(&scheduler), wider);
}
END_TEST

START_TEST(a_batch_leaves_room_in_the_staging_area)
{
    serve(8, 1, false);
    for (int i = 0; i < 3; i++)
        add_shaped(0, A, 1, 400);
    ck_assert_str_eq(run(2), "00 0");
}
END_TEST

START_TEST(a_replacement_inherits_the_turn)
{
    serve(1, 1, false);
    struct job *old = add(0, A);
    add(0, A);
    add(1, A);
    struct job *replacement = add(0, A);
    scheduler_put_behind(replacement, old);
    scheduler_remove(&scheduler, old);
    ck_assert_ptr_eq(scheduler_next(&scheduler), replacement);
    ck_assert_str_eq(run(3), "0 1 0");
}
END_TEST

START_TEST(a_lone_client_is_never_held)
{
    serve(8, 2, _i);
    for (int i = 0; i < 10; i++) {
        add(0, A);
        ck_assert_str_eq(run(1), "0");
        pass(i % 3 * MILLISECOND);
    }
}
END_TEST

/* Clients 0, 1 and 2 have come straight back once, and have just been answered again. */
static void make_regulars(void)
{
    serve(8, 1, true);
    for (int round = 0; round < 2; round++) {
        for (int c = 0; c < 3; c++)
            add(c, A);
        ck_assert_str_eq(run(1), "012");
    }
}

START_TEST(a_batch_waits_for_clients_that_came_straight_back_before)
{
    make_regulars();
    for (int c = 0; c < 3; c++) {
        ck_assert_ptr_null(scheduler_next(&scheduler));
        add(c, A);
    }
    ck_assert_str_eq(run(1), "012");
}
END_TEST

START_TEST(a_client_that_stays_away_is_awaited_briefly_and_once)
{
    make_regulars();
    add(0, A);
    add(1, A);
    pass(2 * MILLISECOND);
    ck_assert_ptr_null(scheduler_next(&scheduler));
    pass(1);
    ck_assert_str_eq(run(1), "01");
    add(0, A);
    add(1, A);
    ck_assert_str_eq(run(1), "01");
}
END_TEST

START_TEST(a_client_that_has_gone_to_another_model_is_not_awaited)
{
    struct batch other;
    make_regulars();
    add(0, A);
    add(1, A);
    add(2, B);
    ck_assert_str_eq(start(&other), "2");
    pass(1);
    ck_assert_str_eq(run(1), "01");
}
END_TEST

START_TEST(occasional_clients_are_not_awaited)
{
    serve(8, 1, true);
    for (int i = 0; i < 6; i++) {
        add(0, A);
        ck_assert_str_eq(run(1), "0");
        add(1, A);
        ck_assert_str_eq(run(1), "1");
        pass(10 * MILLISECOND);
    }
}
END_TEST

START_TEST(a_full_batch_or_a_job_that_runs_alone_ends_the_wait)
{
    make_regulars();
    add_shaped(3, A, _i ? 8 : 0, 1);
    ck_assert_str_eq(run(1), "3");
}
END_TEST

START_TEST(a_parallel_model_runs_one_part_full_batch_at_a_time)
{
    struct batch first, second;
    serve(4, 2, true);
    add(0, A);
    start(&first);
    add_many(1, A, 3);
    ck_assert_ptr_null(scheduler_next(&scheduler));
    if (_i)
        add(1, A);
    else
        pass(2 * first.estimate + 1);
    ck_assert_str_eq(start(&second), _i ? "1111" : "111");
}
END_TEST

START_TEST(a_single_threaded_model_spreads_its_jobs_over_its_instances)
{
    struct batch first, second;
    serve(8, 2, false);
    add_many(0, A, 6);
    ck_assert_str_eq(start(&first), "000");
    ck_assert_str_eq(start(&second), "000");
}
END_TEST

START_TEST(a_parallel_model_narrows_once_each_instance_has_a_job)
{
    struct batch first, second;
    serve(8, 2, true);
    models[A].can_use_one_thread = true;
    add_many(0, A, _i ? 6 : 1);
    ck_assert_str_eq(start(&first), _i ? "000" : "0");
    ck_assert_int_eq(first.is_single_threaded, _i);
    if (_i)
        ck_assert_str_eq(start(&second), "000");
}
END_TEST

START_TEST(a_narrow_model_widens_again_after_four_lone_runs)
{
    struct batch batch;
    serve(1, 2, true);
    models[A].can_use_one_thread = true;
    add(0, A);
    for (int run = 0; run < 6; run++) {
        if (run != 1)
            add(0, A);
        start(&batch);
        ck_assert_int_eq(batch.is_single_threaded, run < 5);
        scheduler_finish(&scheduler, &batch, 1, MILLISECOND);
    }
}
END_TEST

/* Learning what pays */

static int64_t cost_in_proportion(size_t rows)
{
    return (int64_t)rows * 10 * MILLISECOND;
}

static int64_t cost_mostly_fixed(size_t rows)
{
    return MILLISECOND + (int64_t)rows * MICROSECOND;
}

static int64_t cost_past_a_cache(size_t rows)
{
    return MILLISECOND + (int64_t)rows * (rows > 16 ? 500 : 100) * MICROSECOND;
}

static int64_t cost_with_a_kernel_for_one_row(size_t rows)
{
    return rows == 1 ? 400 * MICROSECOND : cost_mostly_fixed(rows);
}

static const struct {
    int64_t (*cost)(size_t rows);
    size_t best;
} curves[] = {{cost_in_proportion, 1},
              {cost_mostly_fixed, 64},
              {cost_past_a_cache, 16},
              {cost_with_a_kernel_for_one_row, 64}};

/* Nine in ten batches have this size, once it has had time to learn. */
static void assert_settles_on(size_t rows, int learning_runs)
{
    int matches = 0;
    run(learning_runs);
    for (int i = 0; i < 100; i++)
        matches += strlen(run(1)) == rows;
    ck_assert_int_ge(matches, 90);
}

static void flood_with_cost(int64_t (*cost)(size_t rows), bool is_size_given)
{
    serve(64, 1, false);
    configs[A].max_batch = is_size_given ? 64 : 0;
    batch_cost = cost;
    clients[0].floods = true;
    add_many(0, A, 200);
}

START_TEST(batches_grow_only_as_far_as_they_pay)
{
    flood_with_cost(curves[_i / 2].cost, _i % 2);
    ck_assert_uint_eq(strlen(run(1)), _i % 2 ? 64 : 1);
    assert_settles_on(curves[_i / 2].best, _i % 2 ? 700 : 40);
}
END_TEST

static int64_t cost_of_seconds(size_t rows)
{
    return 20 * SECOND + (int64_t)rows * SECOND;
}

START_TEST(no_batch_is_tried_that_could_outlast_a_time_limit)
{
    flood_with_cost(cost_of_seconds, false);
    for (int i = 0; i < 100; i++)
        ck_assert_str_eq(run(1), "0");
}
END_TEST

START_TEST(the_size_follows_a_change_of_cost)
{
    flood_with_cost(cost_past_a_cache, false);
    assert_settles_on(16, 40);
    batch_cost = cost_mostly_fixed;
    assert_settles_on(64, 400);
}
END_TEST

START_TEST(a_model_that_batches_do_not_help_is_never_held_for_one)
{
    serve(8, 1, true);
    models[A].batching.max_input_bytes = 1;
    for (int round = 0; round < 3; round++) {
        for (int c = 0; c < 3; c++) {
            add(c, A);
            ck_assert_ptr_nonnull(scheduler_next(&scheduler));
        }
        ck_assert_uint_eq(strlen(run(3)), strlen("0 1 2"));
    }
}
END_TEST

/* Two shared workers, and so four in all. */
START_TEST(a_worker_is_kept_for_each_model_that_has_nothing_running)
{
    struct batch first, second, third, quick;
    serve(1, 2, false);
    scheduler.shared_workers = 2;
    add_many(0, A, 5);
    start(&first);
    start(&second);
    add_many(1, B, 5);
    ck_assert_str_eq(start(&third), "1");
    ck_assert_ptr_null(scheduler_next(&scheduler));
    add(2, C);
    ck_assert_str_eq(start(&quick), "2");
    finish(&quick);
    finish(&first);
    ck_assert_ptr_null(scheduler_next(&scheduler));
    finish(&third);
    ck_assert_uint_eq(queues[A].running, 1);
    ck_assert(list_is_linked(&queues[A].ready_link) && list_is_linked(&queues[B].ready_link));
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("scheduler");
    TCase *tests = tcase_create("scheduler");
    suite_add_tcase(suite, tests);
    tcase_add_loop_test(tests, time_is_shared_by_weight, 0, 4);
    tcase_add_loop_test(tests, a_client_is_charged_for_time_and_not_for_jobs, 0, 2);
    tcase_add_test(tests, the_members_of_a_batch_pay_by_their_rows);
    tcase_add_test(tests, using_two_models_earns_no_second_share);
    tcase_add_test(tests, idling_earns_no_credit);
    tcase_add_test(tests, a_pause_does_not_clear_a_debt);
    tcase_add_loop_test(tests, a_light_client_is_in_the_next_batch_despite_a_flood, 0, 2);
    tcase_add_test(tests, priorities_are_strict_across_models);
    tcase_add_test(tests, a_model_without_a_free_instance_does_not_block_another);
    tcase_add_loop_test(tests, weights_hold_on_a_model_whose_instances_are_the_limit, 0, 2);
    tcase_add_test(tests, a_newcomer_to_such_a_model_goes_next_and_has_no_credit);
    tcase_add_test(tests, a_batch_is_filled_by_priority_and_then_in_turns);
    tcase_add_test(tests, a_batch_keeps_a_clients_order_and_passes_over_what_does_not_fit);
    tcase_add_test(tests, a_batch_leaves_room_in_the_staging_area);
    tcase_add_test(tests, a_replacement_inherits_the_turn);
    tcase_add_loop_test(tests, a_lone_client_is_never_held, 0, 2);
    tcase_add_test(tests, a_batch_waits_for_clients_that_came_straight_back_before);
    tcase_add_test(tests, a_client_that_stays_away_is_awaited_briefly_and_once);
    tcase_add_test(tests, a_client_that_has_gone_to_another_model_is_not_awaited);
    tcase_add_test(tests, occasional_clients_are_not_awaited);
    tcase_add_loop_test(tests, a_full_batch_or_a_job_that_runs_alone_ends_the_wait, 0, 2);
    tcase_add_loop_test(tests, a_parallel_model_runs_one_part_full_batch_at_a_time, 0, 2);
    tcase_add_loop_test(tests, a_parallel_model_narrows_once_each_instance_has_a_job, 0, 2);
    tcase_add_test(tests, a_narrow_model_widens_again_after_four_lone_runs);
    tcase_add_test(tests, a_single_threaded_model_spreads_its_jobs_over_its_instances);
    tcase_add_loop_test(tests, batches_grow_only_as_far_as_they_pay, 0, 2 * COUNT_OF(curves));
    tcase_add_test(tests, no_batch_is_tried_that_could_outlast_a_time_limit);
    tcase_add_test(tests, the_size_follows_a_change_of_cost);
    tcase_add_test(tests, a_model_that_batches_do_not_help_is_never_held_for_one);
    tcase_add_test(tests, a_worker_is_kept_for_each_model_that_has_nothing_running);
    return suite;
}
