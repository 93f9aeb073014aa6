/* The broker's own response allocator, over a host arena and ordinary memory that stands in for a device
 * arena. */
#include "broker/core/outputs.h"
#include "shared/protocol/response.h"
#include "shared/util/util.h"
#include "tests/fixtures/support/test.h"

enum { PART = 64 * 1024, THREADS = 4 };

static struct outputs outputs;
static struct host_arena host;
static _Alignas(256) char device[2 * PART];
static imux_error error;

static void attach_device(void)
{
    assert_ok(outputs_plan_device(&outputs, (struct wire_span){PART, PART}, &error));
    outputs_attach_device(&outputs, device);
}

static void set_up(void)
{
    assert_ok(
        host_arena_create(&host, &(struct class_config){.window = 1, .host_arena = {PART, PART}}, &error));
    assert_ok(outputs_init(&outputs, &host, &error));
}

static void tear_down(void)
{
    outputs_destroy(&outputs);
    host_arena_destroy(&host);
}

static imux_status allocate(size_t size, imux_memory preferred, imux_allocation *allocation)
{
    struct response response;
    struct response_output output;
    response_start(&response, &outputs.allocator, &output, 1);
    TRY(response_allocate(&response, 0, &(imux_allocation_request){"y", size, preferred}, &error));
    *allocation = output.allocation;
    return IMUX_OK;
}

START_TEST(the_host_stands_in_for_a_device_arena_that_is_absent_or_full)
{
    imux_allocation allocation;
    assert_ok(allocate(8, IMUX_DEVICE, &allocation));
    ck_assert_int_eq(allocation.memory, IMUX_HOST);
    attach_device();
    assert_ok(allocate(PART, IMUX_DEVICE, &allocation));
    ck_assert_int_eq(allocation.memory, IMUX_DEVICE);
    ck_assert_ptr_eq(allocation.data, device + PART);
    assert_ok(allocate(8, IMUX_DEVICE, &allocation));
    ck_assert_int_eq(allocation.memory, IMUX_HOST);
    assert_fails(allocate(PART, IMUX_DEVICE, &allocation), IMUX_OUT_OF_MEMORY, "host_arena.output");
}
END_TEST

START_TEST(a_client_can_release_only_what_it_was_given_and_only_once)
{
    imux_allocation allocation;
    assert_ok(allocate(100, IMUX_HOST, &allocation));
    ck_assert(!outputs_take_back(&outputs, (uint32_t)(uintptr_t)allocation.user));
    struct wire_place place = outputs_give(&outputs, &allocation);
    ck_assert_uint_eq(place.offset, host.layout.output.offset);
    ck_assert(!outputs_take_back(&outputs, UINT32_MAX));
    ck_assert(outputs_take_back(&outputs, place.buffer));
    ck_assert(!outputs_take_back(&outputs, place.buffer));
    ck_assert_uint_eq(outputs_bytes_in_use(&outputs, IMUX_HOST), 0);
}
END_TEST

/* Returns NULL if no other thread ever wrote into its buffers. */
static void *churn(void *mark)
{
    uint64_t seed = (uintptr_t)mark;
    for (int round = 0; round < 20000; round++) {
        struct response response;
        struct response_output output;
        imux_error failure;
        size_t size = 1 + test_random(&seed, 2000);
        response_start(&response, &outputs.allocator, &output, 1);
        if (response_allocate(&response, 0, &(imux_allocation_request){"y", size, IMUX_HOST}, &failure) !=
            IMUX_OK)
            return mark;
        volatile char *bytes = memset(output.allocation.data, (int)(uintptr_t)mark, size);
        if (bytes[0] != (char)(uintptr_t)mark || bytes[size - 1] != (char)(uintptr_t)mark)
            return mark;
        response_release(&response);
    }
    return NULL;
}

START_TEST(its_callbacks_are_thread_safe)
{
    pthread_t threads[THREADS];
    for (uintptr_t i = 0; i < THREADS; i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, churn, (void *)(i + 1)), 0);
    for (size_t i = 0; i < THREADS; i++) {
        void *failed;
        pthread_join(threads[i], &failed);
        ck_assert_ptr_null(failed);
    }
    ck_assert_uint_eq(outputs_bytes_in_use(&outputs, IMUX_HOST), 0);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("outputs");
    TCase *tests = tcase_create("allocator");
    tcase_set_timeout(tests, 60);
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, the_host_stands_in_for_a_device_arena_that_is_absent_or_full);
    tcase_add_test(tests, a_client_can_release_only_what_it_was_given_and_only_once);
    tcase_add_test(tests, its_callbacks_are_thread_safe);
    suite_add_tcase(suite, tests);
    return suite;
}
