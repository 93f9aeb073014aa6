#include <stdio.h>
#include <unistd.h>

#include "shared/protocol/response.h"
#include "shared/util/text.h"
#include "tests/fixtures/support/test.h"

enum { OUTPUTS = 3 };

/* An allocator that writes down its calls, and misbehaves as told. */
static struct {
    char calls[256];
    char memory[OUTPUTS];
    size_t allocated;
    imux_status start_status, allocate_status, release_status;
    bool gives_null, forces_memory;
    imux_memory forced;
} fake;

static struct response response;
static struct response_output outputs[OUTPUTS];
static imux_error error;
static FILE *log_file;

static imux_status fake_start(void *user, imux_error *failure)
{
    ck_assert_ptr_eq(user, &fake);
    text_append(fake.calls, sizeof fake.calls, "start;");
    snprintf(failure->message, sizeof failure->message, "not ready");
    return fake.start_status;
}

static imux_status fake_allocate(void *user, const imux_allocation_request *request,
                                 imux_allocation *allocation, imux_error *failure)
{
    ck_assert_ptr_eq(user, &fake);
    text_append(fake.calls, sizeof fake.calls, "allocate %s %zu %d;", request->name, request->size,
                request->preferred);
    if (request->size && !fake.gives_null)
        allocation->data = &fake.memory[fake.allocated++];
    allocation->user = (void *)request->name;
    if (fake.forces_memory)
        allocation->memory = fake.forced;
    snprintf(failure->message, sizeof failure->message, "pool\nempty");
    return fake.allocate_status;
}

static imux_status fake_release(void *user, const imux_allocation *allocation, imux_error *failure)
{
    ck_assert_ptr_eq(user, &fake);
    text_append(fake.calls, sizeof fake.calls, "release %s %zu %d;", (char *)allocation->user,
                allocation->size, allocation->memory);
    snprintf(failure->message, sizeof failure->message, "still busy");
    return fake.release_status;
}

static imux_status fake_query(void *user, const imux_allocation_request *request, imux_memory *memory,
                              imux_error *failure)
{
    (void)user, (void)request, (void)failure;
    *memory = IMUX_DEVICE;
    return IMUX_OK;
}

static const imux_allocator plain = {.allocate = fake_allocate, .release = fake_release, .user = &fake};
static const imux_allocator full = {fake_allocate, fake_release, fake_start, fake_query, &fake};

static void set_up(void)
{
    log_file = tmpfile();
    dup2(fileno(log_file), STDERR_FILENO);
    response_start(&response, &plain, outputs, OUTPUTS);
}

static bool was_logged(const char *words)
{
    char text[512] = "";
    return pread(fileno(log_file), text, sizeof text - 1, 0) > 0 && strstr(text, words);
}

static imux_status allocate(size_t index, size_t size, imux_memory preferred)
{
    static const char *const names[OUTPUTS] = {"a", "b", "c"};
    return response_allocate(&response, index, &(imux_allocation_request){names[index], size, preferred},
                             &error);
}

START_TEST(start_runs_once_before_allocating_and_its_failure_is_only_logged)
{
    fake.start_status = IMUX_INVALID_STATE;
    response_start(&response, &full, outputs, OUTPUTS);
    assert_ok(allocate(0, 4, IMUX_HOST));
    assert_ok(allocate(1, 8, IMUX_HOST));
    ck_assert_str_eq(fake.calls, "start;allocate a 4 0;allocate b 8 0;");
    ck_assert(was_logged("not ready"));
}
END_TEST

START_TEST(each_output_is_allocated_once_even_with_zero_bytes)
{
    assert_ok(allocate(0, 0, IMUX_HOST));
    assert_ok(allocate(1, 8, IMUX_HOST));
    ck_assert_ptr_null(outputs[0].allocation.data);
    assert_fails(allocate(1, 8, IMUX_HOST), IMUX_ALREADY_EXISTS, "output 'b'");
    ck_assert_str_eq(fake.calls, "allocate a 0 0;allocate b 8 0;");
}
END_TEST

START_TEST(placement_is_a_preference_and_the_reported_one_governs)
{
    assert_ok(allocate(0, 4, IMUX_DEVICE));
    fake.forces_memory = true;
    fake.forced = IMUX_HOST;
    assert_ok(allocate(1, 4, IMUX_DEVICE));
    fake.forced = IMUX_DEVICE;
    assert_ok(allocate(2, 4, IMUX_HOST));
    ck_assert_int_eq(outputs[0].allocation.memory, IMUX_DEVICE);
    ck_assert_int_eq(outputs[1].allocation.memory, IMUX_HOST);
    ck_assert_int_eq(outputs[2].allocation.memory, IMUX_DEVICE);
}
END_TEST

START_TEST(a_failure_voids_its_output_and_aborts_the_response)
{
    assert_ok(allocate(0, 4, IMUX_HOST));
    fake.allocate_status = IMUX_OUT_OF_MEMORY;
    assert_fails(allocate(1, 8, IMUX_HOST), IMUX_OUT_OF_MEMORY, "output 'b': pool\\x0aempty");
    fake.allocate_status = IMUX_OK;
    assert_fails(allocate(2, 4, IMUX_HOST), IMUX_INVALID_STATE, "earlier output");
    response_release(&response);
    ck_assert_str_eq(fake.calls, "allocate a 4 0;allocate b 8 0;release a 4 0;");
}
END_TEST

START_TEST(each_buffer_is_released_once_with_its_user_size_and_placement)
{
    assert_ok(allocate(0, 0, IMUX_HOST));
    assert_ok(allocate(1, 8, IMUX_HOST));
    fake.forces_memory = true;
    fake.forced = IMUX_DEVICE;
    assert_ok(allocate(2, 12, IMUX_HOST));
    fake.calls[0] = '\0';
    response_release(&response);
    response_release(&response);
    ck_assert_str_eq(fake.calls, "release b 8 0;release c 12 1;");
}
END_TEST

START_TEST(a_failed_release_is_logged_and_never_retried)
{
    assert_ok(allocate(0, 4, IMUX_HOST));
    assert_ok(allocate(1, 4, IMUX_HOST));
    fake.calls[0] = '\0';
    fake.release_status = IMUX_SYSTEM_ERROR;
    response_release(&response);
    response_release(&response);
    ck_assert_str_eq(fake.calls, "release a 4 0;release b 4 0;");
    ck_assert(was_logged("still busy"));
}
END_TEST

START_TEST(a_query_is_optional_and_only_advice)
{
    imux_allocation_request vague = {NULL, IMUX_UNKNOWN_SIZE, IMUX_HOST};
    imux_memory memory = IMUX_HOST;
    assert_fails(response_query(&plain, &vague, &memory, &error), IMUX_UNAVAILABLE, "no queries");
    assert_ok(response_query(&full, &vague, &memory, &error));
    ck_assert_int_eq(memory, IMUX_DEVICE);
    response_start(&response, &full, outputs, OUTPUTS);
    assert_ok(allocate(0, 4, IMUX_HOST));
    ck_assert_int_eq(outputs[0].allocation.memory, IMUX_HOST);
}
END_TEST

START_TEST(a_buffer_that_is_refused_after_its_allocation_is_still_released)
{
    fake.forces_memory = true;
    fake.forced = 7;
    assert_fails(allocate(0, 4, IMUX_HOST), IMUX_INVALID_ARGUMENT, "memory type is 7");
    response_release(&response);
    ck_assert_str_eq(fake.calls, "allocate a 4 0;release a 4 7;");
}
END_TEST

START_TEST(success_without_memory_is_a_failure)
{
    fake.gives_null = true;
    assert_fails(allocate(0, 4, IMUX_HOST), IMUX_OUT_OF_MEMORY, "NULL for 4 bytes");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("response");
    TCase *tests = tcase_create("contract");
    tcase_add_checked_fixture(tests, set_up, NULL);
    tcase_add_test(tests, start_runs_once_before_allocating_and_its_failure_is_only_logged);
    tcase_add_test(tests, each_output_is_allocated_once_even_with_zero_bytes);
    tcase_add_test(tests, placement_is_a_preference_and_the_reported_one_governs);
    tcase_add_test(tests, a_failure_voids_its_output_and_aborts_the_response);
    tcase_add_test(tests, each_buffer_is_released_once_with_its_user_size_and_placement);
    tcase_add_test(tests, a_failed_release_is_logged_and_never_retried);
    tcase_add_test(tests, a_query_is_optional_and_only_advice);
    tcase_add_test(tests, a_buffer_that_is_refused_after_its_allocation_is_still_released);
    tcase_add_test(tests, success_without_memory_is_a_failure);
    suite_add_tcase(suite, tests);
    return suite;
}
