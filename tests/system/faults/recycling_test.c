/* Memory that passes from client to client. device_arena_test has the device arenas. */

#include "tests/fixtures/support/scheduling.h"

enum { WIDTH = 4, ROWS_PER_GATE = 100, GATES = 2 };

#define LAZY(device)                                                                                         \
    "{path: plugins/lazy.so, instances: 1, max_batch: 4, device_staging: 1MiB, options: {device: " device "}}"

/* They wait behind another client's request, whose input is then still in the staging area. */
static void expect_zeros_after_a_secret(imux_client *client, int gate, int requests)
{
    static int64_t secret[GATES * ROWS_PER_GATE][WIDTH];
    const int64_t zeros[WIDTH] = {0};
    imux_client *other = client_connect();
    memset(secret, 0x5a, sizeof secret);
    submit(other,
           &REQUEST("lazy", INPUTS(TENSOR("x", IMUX_INT64, secret, (int64_t)gate * ROWS_PER_GATE, WIDTH))));
    gate_await(gate);
    for (int i = 0; i < requests; i++)
        enqueue(client, &REQUEST("lazy", INPUTS(TENSOR("x", IMUX_INT64, zeros, 1, WIDTH))));
    gate_open(gate);
    for (int i = 0; i < requests; i++)
        expect_output(next_result(client), TENSOR("y", IMUX_INT64, zeros, 1, WIDTH));
    imux_close(other);
}

START_TEST(what_a_plugin_leaves_unwritten_is_zero_alone_and_in_a_batch)
{
    if (_i)
        use_gpu();
    imux_client *client = serve_models(2, _i ? LAZY("yes") : LAZY("no"), "{device_arena: {count: 0}}");
    expect_zeros_after_a_secret(client, 1, 1);
    expect_zeros_after_a_secret(client, 2, 3);
    ck_assert_int_eq(model_number("lazy", "batches"), 4);
    imux_close(client);
}
END_TEST

START_TEST(a_host_arena_holds_nothing_of_the_client_that_had_its_slot)
{
    static uint8_t zeros[64 * KIB];
    imux_close(serve_scripted("{clients: 1, host_arena: {input: 64KiB, output: 64KiB}}"));
    for (int round = 0; round < 2; round++) {
        imux_client *client = client_connect();
        imux_tensor input = alloc_like(client, TENSOR("x", IMUX_UINT8, zeros, sizeof zeros), IMUX_HOST);
        /* The output part follows the input part. */
        for (uint8_t *part = input.data; part < (uint8_t *)input.data + 2 * sizeof zeros;
             part += sizeof zeros) {
            ck_assert_mem_eq(part, zeros, sizeof zeros);
            memset(part, 0x5a, sizeof zeros);
        }
        imux_release(input.buffer);
        imux_close(client);
    }
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite_in_every_lane("recycling", &tests);
    tcase_add_loop_test(tests, what_a_plugin_leaves_unwritten_is_zero_alone_and_in_a_batch, 0, 2);
    tcase_add_test(tests, a_host_arena_holds_nothing_of_the_client_that_had_its_slot);
    return suite;
}
