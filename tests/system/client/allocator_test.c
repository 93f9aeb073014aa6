/* A client's own allocator, against the contract in the public header. */
#include <pthread.h>
#include <stdlib.h>

#include "shared/util/text.h"
#include "tests/fixtures/support/system.h"

/* Writes down every call. */
struct call_log {
    char text[512];
    const char *refused; /* the output whose allocation fails */
    bool start_fails, release_fails, returns_null;
    pthread_t thread; /* of the latest call */
};

#define NOTE(call_log, ...)                                                                                  \
    ((call_log)->thread = pthread_self(), text_append((call_log)->text, sizeof(call_log)->text, __VA_ARGS__))

static imux_status start(void *user, imux_error *error)
{
    struct call_log *call_log = user;
    NOTE(call_log, "start; ");
    return call_log->start_fails ? error_set(error, IMUX_INVALID_STATE, "a false start") : IMUX_OK;
}

static imux_status allocate(void *user, const imux_allocation_request *request, imux_allocation *allocation,
                            imux_error *error)
{
    struct call_log *call_log = user;
    NOTE(call_log, "allocate %s %zu; ", request->name, request->size);
    require(allocation->size == request->size && allocation->memory == request->preferred);
    if (call_log->refused && strcmp(call_log->refused, request->name) == 0)
        return error_set(error, IMUX_OUT_OF_MEMORY, "the pool is dry");
    allocation->memory = IMUX_HOST;
    if (request->size > 0 && !call_log->returns_null)
        allocation->user = allocation->data = malloc(request->size);
    return IMUX_OK;
}

static imux_status release(void *user, const imux_allocation *allocation, imux_error *error)
{
    struct call_log *call_log = user;
    NOTE(call_log, "release %zu; ", allocation->size);
    require(allocation->user == allocation->data && allocation->memory == IMUX_HOST);
    free(allocation->data);
    return call_log->release_fails ? error_set(error, IMUX_INVALID_STATE, "a leaky pool") : IMUX_OK;
}

#define ALLOCATOR(call_log)                                                                                  \
    (&(imux_allocator){.allocate = allocate, .release = release, .start = start, .user = (call_log)})

/* Its outputs take 8, 0 and 100 bytes. */
#define THREE_OUTPUTS(call_log, ...)                                                                         \
    (&REQUEST("scripted", INPUTS(DIRECTIVES(.value = 5, .filler_size = 100)),                                \
              .allocator = ALLOCATOR(call_log), __VA_ARGS__))

#define ALL_ALLOCATED "start; allocate value 8; allocate y 0; allocate filler 100; "

static int count_in(const char *text, const char *word)
{
    int count = 0;
    for (; (text = strstr(text, word)); text++)
        count++;
    return count;
}

static void assert_both_released_once(const struct call_log *call_log)
{
    assert_mentions(call_log->text, LIST("release 8;", "release 100;"));
    ck_assert_int_eq(count_in(call_log->text, "release"), 2);
}

/* The library logs to standard error. */
static void capture_log(void)
{
    require(freopen("client.log", "w", stderr) && setvbuf(stderr, NULL, _IONBF, 0) == 0);
}

START_TEST(each_output_is_allocated_once_and_each_non_null_one_released_once)
{
    imux_client *client = serve_scripted("");
    struct call_log call_log = {0};
    imux_result *result = infer(client, THREE_OUTPUTS(&call_log));
    ck_assert_str_eq(call_log.text, ALL_ALLOCATED);
    ck_assert_ptr_null(imux_output(result, "y")->data);
    const imux_tensor *filler = imux_output(result, "filler");
    ck_assert_ptr_null(filler->buffer);
    ck_assert_int_eq(((uint8_t *)filler->data)[99], filler_byte(99));
    imux_close(client);
    expect_value(result, 5);
    assert_both_released_once(&call_log);
}
END_TEST

START_TEST(only_the_outputs_asked_for_are_allocated_and_start_is_optional)
{
    imux_client *client = serve_scripted("");
    struct call_log call_log = {0};
    imux_allocator allocator = {.allocate = allocate, .release = release, .user = &call_log};
    submit(client,
           &REQUEST("scripted", INPUTS(DIRECTIVES(.value = 5)), OUTPUTS("value"), .allocator = &allocator));
    allocator = (imux_allocator){0}; /* the library has its own copy */
    expect_value(next_result(client), 5);
    ck_assert_str_eq(call_log.text, "allocate value 8; release 8; ");
    imux_close(client);
}
END_TEST

START_TEST(the_reported_memory_governs)
{
    imux_client *client = serve_scripted("");
    struct call_log call_log = {0};
    expect_value(infer(client, THREE_OUTPUTS(&call_log, .output_memory = IMUX_DEVICE)), 5);
    assert_both_released_once(&call_log);
    imux_close(client);
}
END_TEST

START_TEST(a_failed_start_or_release_is_only_logged)
{
    imux_client *client = serve_scripted("");
    capture_log();
    struct call_log call_log = {.start_fails = true, .release_fails = true};
    expect_value(infer(client, THREE_OUTPUTS(&call_log)), 5);
    imux_close(client);
    assert_mentions(call_log.text, LIST(ALL_ALLOCATED));
    assert_both_released_once(&call_log);
    assert_mentions(file_read("client.log"), LIST("a false start", "a leaky pool"));
}
END_TEST

START_TEST(a_failed_allocation_fails_that_request_and_releases_its_other_outputs)
{
    imux_client *client = serve_scripted("");
    struct call_log dry = {.refused = "filler"}, next = {0};
    submit(client, THREE_OUTPUTS(&dry));
    submit(client, THREE_OUTPUTS(&next));
    imux_result *failure = next_result(client);
    ck_assert_str_eq(dry.text, ALL_ALLOCATED "release 8; ");
    expect_failure(failure, IMUX_OUT_OF_MEMORY, LIST("'filler'", "the pool is dry"));
    ck_assert_str_eq(dry.text, ALL_ALLOCATED "release 8; ");
    expect_value(next_result(client), 5);
    imux_close(client);
}
END_TEST

START_TEST(null_for_a_nonempty_output_fails_the_request)
{
    imux_client *client = serve_scripted("");
    struct call_log call_log = {.returns_null = true};
    assert_infer_fails(client, THREE_OUTPUTS(&call_log), IMUX_OUT_OF_MEMORY, LIST("'value'"));
    ck_assert_int_eq(count_in(call_log.text, "release"), 0);
    imux_close(client);
}
END_TEST

START_TEST(a_failed_or_abandoned_request_allocates_nothing)
{
    imux_client *client = serve_scripted("");
    struct call_log call_log = {0};
    assert_infer_fails(client,
                       &REQUEST("scripted", INPUTS(DIRECTIVES(.fault = FAULT_REFUSE_LATE)),
                                .allocator = ALLOCATOR(&call_log)),
                       IMUX_EXECUTION_FAILED, LIST("refused"));
    submit(client, THREE_OUTPUTS(&call_log));
    eventually(report_number("status.requests.succeeded") == 1);
    imux_close(client);
    ck_assert_int_eq(count_in(call_log.text, "allocate"), 0);
}
END_TEST

START_TEST(results_in_own_memory_take_no_room_in_the_arena)
{
    imux_client *client = serve_scripted("{name: small, host_arena: {output: 64KiB}}");
    struct call_log call_log = {0};
    imux_result *results[10];
    for (size_t i = 0; i < COUNT_OF(results); i++)
        results[i] = infer(client, &REQUEST("scripted", INPUTS(DIRECTIVES(.value = i, .filler_size = 40000)),
                                            .allocator = ALLOCATOR(&call_log)));
    for (size_t i = 0; i < COUNT_OF(results); i++)
        expect_value(results[i], i);
    imux_close(client);
}
END_TEST

static void *collect(void *client)
{
    return next_result(client);
}

START_TEST(callbacks_run_in_the_threads_that_receive_and_release)
{
    imux_client *client = serve_scripted("");
    struct call_log call_log = {0};
    submit(client, THREE_OUTPUTS(&call_log));
    eventually(report_number("status.requests.succeeded") == 1);
    assert_scripted_answers(client);
    ck_assert_str_eq(call_log.text, "");
    pthread_t receiver;
    void *result;
    require(pthread_create(&receiver, NULL, collect, client) == 0 && pthread_join(receiver, &result) == 0);
    ck_assert(pthread_equal(call_log.thread, receiver));
    expect_value(result, 5);
    ck_assert(pthread_equal(call_log.thread, pthread_self()));
    imux_close(client);
}
END_TEST

static imux_status allocate_in_arena(void *client, const imux_allocation_request *request,
                                     imux_allocation *allocation, imux_error *error)
{
    imux_tensor tensor = TENSOR(NULL, IMUX_UINT8, NULL, request->size);
    TRY(imux_alloc(client, &tensor, error));
    allocation->data = tensor.data;
    allocation->user = tensor.buffer;
    return IMUX_OK;
}

static imux_status release_in_arena(void *client, const imux_allocation *allocation, imux_error *error)
{
    (void)client, (void)error;
    imux_release(allocation->user);
    return IMUX_OK;
}

START_TEST(callbacks_may_call_the_library)
{
    imux_client *client = serve_scripted("");
    imux_allocator allocator = {.allocate = allocate_in_arena, .release = release_in_arena, .user = client};
    expect_value(infer(client, &REQUEST("scripted", INPUTS(DIRECTIVES(.value = 5)), OUTPUTS("value"),
                                        .allocator = &allocator)),
                 5);
    imux_close(client);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite("allocator", &tests);
    tcase_add_test(tests, each_output_is_allocated_once_and_each_non_null_one_released_once);
    tcase_add_test(tests, only_the_outputs_asked_for_are_allocated_and_start_is_optional);
    tcase_add_test(tests, the_reported_memory_governs);
    tcase_add_test(tests, a_failed_start_or_release_is_only_logged);
    tcase_add_test(tests, a_failed_allocation_fails_that_request_and_releases_its_other_outputs);
    tcase_add_test(tests, null_for_a_nonempty_output_fails_the_request);
    tcase_add_test(tests, a_failed_or_abandoned_request_allocates_nothing);
    tcase_add_test(tests, results_in_own_memory_take_no_room_in_the_arena);
    tcase_add_test(tests, callbacks_run_in_the_threads_that_receive_and_release);
    tcase_add_test(tests, callbacks_may_call_the_library);
    return suite;
}
