/* While one thread of a client waits for the GPU, its other threads, and fork, carry on. */
#include <pthread.h>

#include "shared/gpu/cuda_driver.h"
#include "tests/fixtures/support/device.h"

static imux_client *client;
static CUstream stream;
static imux_tensor most; /* more than half of the device arena's input part */
static void (*blocking_call)(void);
static atomic_int waiting_thread;

static void allocate_most(void)
{
    most = alloc_like(client, TENSOR("x", IMUX_FLOAT32, NULL, 400000), IMUX_DEVICE);
}

static void hold_and_release(void)
{
    require(imux_hold_for_stream(most.buffer, stream, NULL) == IMUX_OK);
    imux_release(most.buffer);
}

static void allocate_what_a_stream_holds(void)
{
    hold_and_release();
    allocate_most();
    imux_release(most.buffer);
    imux_close(client);
}

static void close_while_a_stream_holds_a_buffer(void)
{
    hold_and_release();
    imux_close(client);
}

static void hold_a_buffer_after_closing(void)
{
    imux_close(client);
    hold_and_release();
}

/* Unmapping the arena waits for all of the process's work. */
static void release_the_last_buffer_after_closing(void)
{
    imux_close(client);
    imux_release(most.buffer);
}

static void *run_blocking_call(void *unused)
{
    waiting_thread = gettid();
    blocking_call();
    return unused;
}

static void assert_waits_without_the_lock(void (*call)(void))
{
    blocking_call = call;
    use_gpu();
    broker_serve("{models: [{path: plugins/gpu.so}], device_export: vmm, classes: [" TWO_ARENAS "]}");
    client = client_connect();
    imux_tensor on_host = alloc_like(client, FLOATS("x", 1), IMUX_HOST);
    allocate_most();
    CUcontext context;
    CUevent event;
    require(cuda_load(NULL) == IMUX_OK && cuda.primary_retain(&context, 0) == CUDA_SUCCESS &&
            cuda.context_set(context) == CUDA_SUCCESS);
    require(cuda.stream_create(&stream, CU_STREAM_NON_BLOCKING) == CUDA_SUCCESS);
    require(cuda.event_create(&event, CU_EVENT_DISABLE_TIMING) == CUDA_SUCCESS);
    file_write("gpu/hold", "");
    require(cuda.event_record(event, stream) == CUDA_SUCCESS);

    pthread_t thread;
    require(pthread_create(&thread, NULL, run_blocking_call, NULL) == 0);
    eventually(thread_is_asleep(waiting_thread));
    /* This takes the client's lock, as fork does, and would never return if the other thread had it. */
    imux_release(on_host.buffer);
    require(pthread_tryjoin_np(thread, NULL) != 0);

    unlink("gpu/hold");
    require(pthread_join(thread, NULL) == 0);
    require(cuda.event_destroy(event) == CUDA_SUCCESS && cuda.stream_destroy(stream) == CUDA_SUCCESS);
    require(cuda.primary_release(0) == CUDA_SUCCESS);
    eventually(report_number("resources.classes.0.device_arenas.leased") == 0);
}

START_TEST(an_allocation_waits_for_a_stream_without_the_lock)
{
    assert_waits_without_the_lock(allocate_what_a_stream_holds);
}
END_TEST

START_TEST(closing_waits_for_a_stream_without_the_lock)
{
    assert_waits_without_the_lock(close_while_a_stream_holds_a_buffer);
}
END_TEST

START_TEST(a_hold_after_closing_waits_for_its_stream_without_the_lock)
{
    assert_waits_without_the_lock(hold_a_buffer_after_closing);
}
END_TEST

START_TEST(the_last_release_waits_for_the_gpu_without_the_lock)
{
    assert_waits_without_the_lock(release_the_last_buffer_after_closing);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite("driver_wait", &tests);
    add_test_unless(tests, an_allocation_waits_for_a_stream_without_the_lock, needs_double());
    add_test_unless(tests, closing_waits_for_a_stream_without_the_lock, needs_double());
    add_test_unless(tests, a_hold_after_closing_waits_for_its_stream_without_the_lock, needs_double());
    add_test_unless(tests, the_last_release_waits_for_the_gpu_without_the_lock, needs_double());
    return suite;
}
