/* The admin reports: what they count, and which limit they blame. */
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "tests/fixtures/support/scheduling.h"

static bool has_limit(const char *path, const char *limit)
{
    json_auto_t *owner = report(path);
    json_t *limits = json_object_get(owner, "limits");
    for (size_t i = 0; i < json_array_size(limits); i++)
        if (strcmp(json_string_value(json_array_get(limits, i)), limit) == 0)
            return true;
    return false;
}

static json_t *client_report(int id)
{
    char command[64], *text;
    imux_error error;
    snprintf(command, sizeof command, "{\"command\": \"client\", \"id\": %d}", id);
    assert_ok(imux_admin(NULL, command, WAIT_LIMIT_MS, &text, &error));
    json_t *json = json_loads(text, 0, NULL);
    imux_free(text);
    return json;
}

/* `expected` is JSON with single quotes, and may leave keys out. */
static void assert_item(json_t *whole, const char *key, size_t index, const char *expected)
{
    char *text = strdupa(expected);
    for (char *quote; (quote = strchr(text, '\''));)
        *quote = '"';
    json_t *item = json_array_get(json_object_get(whole, key), index);
    json_auto_t *part = json_loads(text, 0, NULL), *merged = json_copy(item);
    ck_assert_msg(json_object_update(merged, part) == 0 && json_equal(merged, item), "%s has %s, expected %s",
                  key, json_dumps(item, 0), text);
}

START_TEST(reports_count_what_happened)
{
    imux_client *client = serve_scripted("{name: only, clients: 3}");
    ck_assert_int_eq(report_number("status.pid"), broker_pid);
    imux_result *held = infer(client, SCRIPTED(.filler_size = 5000));
    assert_infer_fails(client, SCRIPTED(.fault = FAULT_REFUSE), IMUX_EXECUTION_FAILED, LIST("refused"));
    assert_infer_fails(client, &REQUEST("absent"), IMUX_NOT_FOUND, LIST("absent"));
    submit(client, SCRIPTED(.gate = 1));
    gate_await(1);
    static const struct {
        const char *path;
        int64_t value;
    } expected[] = {
        {"status.clients", 1},
        {"status.requests.succeeded", 1},
        {"status.requests.failed", 2},
        {"status.requests.in_flight", 1},
        {"models.0.running", 1},
        {"models.0.queued", 0},
        {"clients.0.in_flight", 1},
        {"clients.0.latencies.counts.0", 1},
        {"classes.0.succeeded", 1},
        {"classes.0.failed", 2},
        {"counters.models.scripted.failed", 1},
        {"resources.classes.0.clients.declared", 3},
        {"resources.classes.0.clients.connected", 1},
    };
    for (size_t i = 0; i < COUNT_OF(expected); i++)
        ck_assert_msg(report_number(expected[i].path) == expected[i].value, "%s is wrong", expected[i].path);
    ck_assert_int_eq(report_number("clients.0.pid"), getpid());
    ck_assert(report_says("clients.0.name", program_invocation_short_name));
    ck_assert_int_ge(report_number("clients.0.host_output_bytes"), 5000);
    imux_error error;
    assert_fails(imux_admin(NULL, "statsu", WAIT_LIMIT_MS, &(char *){0}, &error), IMUX_NOT_FOUND,
                 "expected status");
    imux_result_release(held);
    imux_close(client);
}
END_TEST

START_TEST(a_lack_of_instances_and_a_lower_priority_are_named)
{
    imux_client *low = serve_models(3, ROWS_MODEL("instances: 1"), "{name: low}, {name: high, priority: 1}");
    imux_client *high = client_connect_as("high");
    hold("rows");
    ck_assert_int_eq(report_number("counters.models.rows.limits"), 0);
    ck_assert_int_eq(report_number("counters.models.rows.busy_instances"), 1);
    ck_assert_int_eq(report_number("status.busy_workers"), 1);
    enqueue(low, &REQUEST("rows", ROW(1)));
    ck_assert(has_limit("counters.models.rows", "instances") && has_limit("clients.0", "instances"));
    ck_assert(report_says("clients.0.waits_for", "rows"));
    ck_assert(!has_limit("clients.0", "priority"));
    eventually(!has_limit("clients.0", "workers"));
    enqueue(high, &REQUEST("rows", ROW(2)));
    ck_assert(has_limit("clients.0", "priority") && !has_limit("clients.1", "priority"));
    resume();
    imux_result_release(next_result(low));
    ck_assert_int_eq(report_number("clients.0.limits"), 0);
    imux_close(low);
    imux_close(high);
}
END_TEST

START_TEST(a_lack_of_workers_is_named)
{
    imux_client *client = serve_models(1, ROWS_MODEL("") ", {path: plugins/scripted.so}", "");
    hold("rows");
    enqueue(client, SCRIPTED(.value = 1));
    ck_assert(has_limit("activity.models.scripted", "workers") && has_limit("activity.clients.0", "workers"));
    ck_assert(!has_limit("clients.0", "instances"));
    resume();
    imux_close(client);
}
END_TEST

/* The broker has delivered both results, so only the library knows that the window is full. */
START_TEST(a_window_of_uncollected_results_is_named)
{
    imux_client *client = serve_scripted("{window: 2}");
    imux_error error;
    submit(client, SCRIPTED(.value = 1));
    submit(client, SCRIPTED(.value = 2));
    eventually(report_number("clients.0.succeeded") == 2);
    ck_assert(!has_limit("clients.0", "window"));
    eventually(imux_submit(client, SCRIPTED(.value = 3), NULL, &error) == IMUX_WOULD_BLOCK &&
               has_limit("clients.0", "window"));
    imux_close(client);
}
END_TEST

START_TEST(full_arenas_and_a_full_class_are_named)
{
    imux_client *client = serve_scripted("{clients: 2, host_arena: {input: 1MiB, output: 1MiB}}"), *refused;
    imux_tensor large = TENSOR("x", IMUX_UINT8, NULL, 2 * MIB);
    imux_result *result;
    imux_error error;
    ck_assert_int_eq(report_number("clients.0.limits") + report_number("classes.0.limits"), 0);
    eventually(imux_alloc(client, &large, &error) == IMUX_OUT_OF_MEMORY && has_limit("clients.0", "arena"));
    ck_assert(!has_limit("clients.0", "memory"));
    eventually(imux_infer(client, SCRIPTED(.filler_size = 2 * MIB), WAIT_LIMIT_MS, &result, &error) ==
                   IMUX_OUT_OF_MEMORY &&
               has_limit("clients.0", "memory"));
    imux_client *second = client_connect();
    assert_fails(imux_connect(NULL, 0, &refused, &error), IMUX_UNAVAILABLE, "full");
    ck_assert(has_limit("classes.0", "clients"));
    ck_assert_int_eq(report_number("classes.0.turned_away"), 1);
    imux_close(second);
    imux_close(client);
}
END_TEST

START_TEST(a_refusal_after_crashes_is_named)
{
    imux_client *client = serve_models(2, ROWS_MODEL(""), "");
    const imux_request *fatal = &REQUEST("rows", ROW(1, .refuse = ROW_EXIT));
    imux_result *result;
    for (int restarts = 1; restarts <= 2; restarts++) {
        assert_infer_fails(client, fatal, IMUX_BROKER_LOST, LIST("broker"));
        broker_await_restarts(restarts);
    }
    eventually(imux_infer(client, fatal, WAIT_LIMIT_MS, &result, NULL) == IMUX_QUARANTINED &&
               has_limit("clients.0", "quarantine"));
    imux_close(client);
}
END_TEST

START_TEST(a_loan_is_listed)
{
    imux_client *client = serve_scripted("");
    imux_buffer *loan;
    imux_error error;
    int file = memfd_create("pool", MFD_CLOEXEC);
    require(ftruncate(file, MIB) == 0);
    void *data = mmap(NULL, MIB, PROT_READ, MAP_SHARED, file, 0);
    assert_ok(imux_lend_file(client, file, data, MIB, &loan, &error));
    json_auto_t *shown = client_report(1);
    assert_item(shown, "buffers", 2, "{'kind': 'loan', 'memory': 'host', 'bytes': 1048576}");
    ck_assert_int_eq(report_number("classes.0.lent_bytes"), MIB);
    imux_release(loan);
    imux_close(client);
    close(file);
}
END_TEST

START_TEST(one_client_shows_its_buffers_and_requests)
{
    imux_client *client = serve_models(2, "{path: plugins/scripted.so, instances: 1}", "");
    imux_result *held =
        infer(client, &REQUEST("scripted", INPUTS(DIRECTIVES(.filler_size = 4096)), OUTPUTS("filler")));
    imux_id first = start(client, SCRIPTED(.gate = 1));
    gate_await(1);
    start(client, &REQUEST("scripted", INPUTS(DIRECTIVES(.value = 1), FLOATS("x", 1, 2)),
                           .deadline_us = 600000000, .unordered = true));
    enqueue(client, &REQUEST("scripted", INPUTS(DIRECTIVES(.value = 2)), LINKS({"x", first, "y"})));
    json_auto_t *shown = client_report(1);
    assert_item(shown, "requests", 0,
                "{'model': 'scripted', 'state': 'running', 'deadline_us': null, 'ordered': true}");
    assert_item(shown, "requests", 1, "{'state': 'queued', 'input_bytes': 56, 'ordered': false}");
    assert_item(shown, "requests", 2, "{'state': 'linked', 'input_bytes': null}");
    ck_assert_int_gt(json_integer_value(json_object_get(json_array_get(json_object_get(shown, "requests"), 1),
                                                        "deadline_us")),
                     0);
    assert_item(shown, "buffers", 0, "{'kind': 'inputs', 'memory': 'host', 'count': 3, 'bytes': 104}");
    assert_item(shown, "buffers", 1, "{'kind': 'outputs', 'count': 1, 'bytes': 4096, 'capacity': 536870912}");
    ck_assert_int_eq(report_number("classes.0.host_output_bytes"), 4096);
    gate_open(1);
    imux_result_release(held);
    imux_close(client);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite_in_every_lane("report", &tests);
    tcase_add_test(tests, reports_count_what_happened);
    tcase_add_test(tests, a_lack_of_instances_and_a_lower_priority_are_named);
    tcase_add_test(tests, a_lack_of_workers_is_named);
    tcase_add_test(tests, a_window_of_uncollected_results_is_named);
    tcase_add_test(tests, full_arenas_and_a_full_class_are_named);
    tcase_add_test(tests, a_refusal_after_crashes_is_named);
    tcase_add_test(tests, a_loan_is_listed);
    tcase_add_test(tests, one_client_shows_its_buffers_and_requests);
    return suite;
}
