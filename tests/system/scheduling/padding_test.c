/* Requests of different lengths in one batch get what they would get alone. */
#include <math.h>

#include "shared/util/text.h"
#include "tests/fixtures/support/device.h"
#include "tests/fixtures/support/scheduling.h"
#include "tests/fixtures/support/scratch.h"

enum { MOST_REQUESTS = 8, MOST_ELEMENTS = 256 };

/* The inputs of one request. */
struct sample {
    imux_tensor inputs[3];
    size_t count;
};

/* Small whole numbers that differ from call to call. They last until the test ends. */
static imux_tensor made_up(const char *name, imux_dtype dtype, int64_t least, int64_t most, uint32_t rank,
                           const int64_t *shape)
{
    static union {
        float floats[MOST_ELEMENTS];
        int64_t integers[MOST_ELEMENTS];
    } pool[3 * MOST_REQUESTS], *next = pool;
    static uint64_t seed;
    require(next < pool + COUNT_OF(pool));
    for (size_t i = 0; i < MOST_ELEMENTS; i++) {
        int64_t value = least + (int64_t)test_random(&seed, (uint64_t)(most - least + 1));
        if (dtype == IMUX_INT64)
            next->integers[i] = value;
        else
            next->floats[i] = (float)value;
    }
    return tensor_of(name, dtype, next++, rank, shape);
}

#define MADE_UP(name, dtype, least, most, ...)                                                               \
    made_up(name, dtype, least, most, COUNT_OF(((int64_t[]){__VA_ARGS__})), (int64_t[]){__VA_ARGS__})
#define SOME_FLOATS(name, ...) MADE_UP(name, IMUX_FLOAT32, 1, 9, __VA_ARGS__)

static void assert_close(const imux_tensor *got, const imux_tensor *expected)
{
    ck_assert_uint_eq(got->rank, expected->rank);
    ck_assert_mem_eq(got->shape, expected->shape, got->rank * sizeof *got->shape);
    const float *a = got->data, *b = expected->data;
    for (size_t i = 0; i < got->size / sizeof(float); i++)
        if (!(fabsf(a[i] - b[i]) <= 1e-4F))
            ck_abort_msg("element %zu of '%s' is %g, and %g alone", i, got->name, a[i], b[i]);
}

static imux_request request_for(const struct sample *sample)
{
    return REQUEST("padded", .inputs = sample->inputs, .input_count = sample->count);
}

/* Has the model `padded` run the samples together, and each alone. Returns how many runs the former took. */
static int64_t compare_with_running_alone(imux_client *client, const struct sample *samples, size_t count)
{
    hold("rows");
    for (size_t i = 0; i < count; i++)
        enqueue(client, (imux_request[]){request_for(&samples[i])});
    resume();
    imux_result *results[MOST_REQUESTS];
    for (size_t i = 0; i < count; i++)
        results[i] = next_result(client);
    int64_t runs = model_number("padded", "batches");
    for (size_t i = 0; i < count; i++) {
        imux_result *alone = infer(client, (imux_request[]){request_for(&samples[i])});
        ck_assert_msg(results[i]->output_count == alone->output_count, "%s", results[i]->error.message);
        for (size_t output = 0; output < alone->output_count; output++)
            assert_close(&results[i]->outputs[output], &alone->outputs[output]);
        imux_result_release(alone);
        imux_result_release(results[i]);
    }
    imux_close(client);
    return runs;
}

static imux_client *serve_model(const char *settings)
{
    char models[1024] = JOURNALED("");
    text_append(models, sizeof models, ", {name: padded, max_batch: 16, %s, %s}", settings,
                strstr(settings, ".onnx") ? ONE_THREAD : "");
    return serve_models(1, models, TWO_ARENAS);
}

/* These models have no attention mask, so they are padded only on their author's word. */
static imux_client *serve_padded(const char *settings)
{
    char trusted[512] = "batching: trust, ";
    text_append(trusted, sizeof trusted, "%s", settings);
    return serve_model(trusted);
}

static void assert_not_padded(const char *words)
{
    json_t *refusal = report("models.padded.batching_refusal");
    ck_assert(json_is_string(refusal));
    assert_mentions(json_string_value(refusal), LIST("only at equal lengths", words));
    json_decref(refusal);
    ck_assert(!model_number("padded", "pads") && model_number("padded", "max_batch") == 16);
}

#define MASKED "path: models/masked.onnx, pad: {x: {dimension: 1, value: 1}, mask: {dimension: 1}}"

static struct sample masked(int64_t rows, int64_t length)
{
    return (struct sample){{SOME_FLOATS("x", rows, length), MADE_UP("mask", IMUX_INT64, 0, 1, rows, length)},
                           2};
}

START_TEST(outputs_with_no_one_and_two_padded_axes_are_trimmed)
{
    imux_client *client = serve_padded(MASKED);
    ck_assert(model_number("padded", "pads"));
    struct sample samples[] = {masked(1, 6), masked(3, 5), masked(2, 8), masked(1, 7)};
    ck_assert_int_eq(compare_with_running_alone(client, samples, COUNT_OF(samples)), 1);
}
END_TEST

START_TEST(only_similar_lengths_share_a_batch)
{
    struct sample samples[] = {masked(1, 1), masked(1, 100), masked(1, 3), masked(1, 110), masked(1, 0)};
    ck_assert_int_eq(compare_with_running_alone(serve_padded(MASKED), samples, COUNT_OF(samples)), 3);
}
END_TEST

START_TEST(padding_does_not_mend_a_request_whose_lengths_disagree)
{
    imux_client *client = serve_padded(MASKED);
    struct sample good = masked(1, 8), bad = masked(1, 6);
    bad.inputs[1] = masked(1, 7).inputs[1];
    hold("rows");
    enqueue(client, (imux_request[]){request_for(&good)});
    enqueue(client, (imux_request[]){request_for(&bad)});
    resume();
    imux_result *result = next_result(client);
    ck_assert_int_eq(result->error.status, IMUX_OK);
    imux_result_release(result);
    expect_failure(next_result(client), IMUX_EXECUTION_FAILED, LIST("Mul"));
    imux_close(client);
}
END_TEST

static struct sample crossed(int64_t queries, int64_t keys)
{
    return (struct sample){{SOME_FLOATS("queries", 2, queries, 2), SOME_FLOATS("keys", 2, 2, keys)}, 2};
}

#define CROSSED_PADS "pad: {queries: {dimension: 1}, keys: {dimension: 2}}"

/* Without names the probe gives both one length, and so cannot tell which an output's axis follows. */
START_TEST(each_axis_follows_its_own_input)
{
    imux_client *client = serve_padded(_i ? "path: models/crossed_unnamed.onnx, " CROSSED_PADS
                                          : "path: models/crossed.onnx, " CROSSED_PADS);
    struct sample samples[] = {crossed(5, 8), crossed(8, 6), crossed(7, 7), crossed(5, 5)};
    ck_assert_int_eq(compare_with_running_alone(client, samples, COUNT_OF(samples)), _i ? 3 : 1);
}
END_TEST

START_TEST(a_model_that_padding_changes_is_batched_only_at_equal_lengths)
{
    imux_client *client = serve_padded("path: models/unmasked.onnx, pad: {x: {dimension: 1}}");
    assert_not_padded("when its inputs are padded");
    struct sample samples[4];
    for (int i = 0; i < 4; i++)
        samples[i] = (struct sample){{SOME_FLOATS("x", 1, 5 + i % 2)}, 1};
    ck_assert_int_eq(compare_with_running_alone(client, samples, COUNT_OF(samples)), 2);
}
END_TEST

START_TEST(a_config_alone_does_not_pad_what_cannot_be_proven)
{
    imux_close(serve_model(MASKED));
    assert_not_padded("sums over the padded length");
    json_auto_t *remedy = report("models.padded.batching_remedy");
    assert_mentions(json_string_value(remedy), LIST("batching: trust"));
}
END_TEST

#define LONG_STRIDE "path: models/long_stride.onnx, pad: {x: {dimension: 2}}"

START_TEST(an_output_that_grows_in_long_steps_keeps_its_own_length)
{
    imux_client *client = serve_padded(_i ? LONG_STRIDE ", probe: {x: {shape: [1, 1, 210]}}" : LONG_STRIDE);
    struct sample samples[] = {{{SOME_FLOATS("x", 1, 1, 199)}, 1}, {{SOME_FLOATS("x", 1, 1, 210)}, 1}};
    ck_assert(model_number("padded", "pads"));
    compare_with_running_alone(client, samples, COUNT_OF(samples));
}
END_TEST

static const struct {
    const char *settings, *words;
} unpaddable[] = {
    {"path: models/masked.onnx, pad: {x: {dimension: 1, value: 1}, mask: {dimension: 1, value: 1}}",
     "output 'total' changes"},
    {"path: models/strided.onnx, pad: {x: {dimension: 2}}", "dimension 2 of output 'y'"},
    {"path: models/unmasked.onnx, pad: {x: {dimension: 1}}, probe: {x: {shape: [1, 48000]}}",
     "output 'mean' changes"},
    {"path: models/unmasked_labels.onnx, pad: {ids: {dimension: 1}}", "output 'label' changes"},
    {"path: models/never_fires.onnx, pad: {x: {dimension: 1}}", "output 'found' never varies"},
    {MASKED ", probe: {x: {shape: [1, 9], max_shape: [1, 9]}}", "max_shape for input 'x'"},
};

START_TEST(padding_that_cannot_be_verified_is_turned_off)
{
    imux_close(serve_padded(unpaddable[_i].settings));
    assert_not_padded(unpaddable[_i].words);
}
END_TEST

START_TEST(padding_works_on_the_device)
{
    use_gpu();
    imux_client *client = serve_padded("path: plugins/gpu.so, options: {rank: 2}, device_staging: 1MiB, "
                                       "probe: {x: {range: [0, 9]}}, pad: {x: {dimension: 1, value: 3}}");
    struct sample samples[4];
    for (int i = 0; i < 4; i++)
        samples[i] =
            (struct sample){{copy_into(client, (imux_memory)(i % 2), SOME_FLOATS("x", 2, 5 + i))}, 1};
    ck_assert_int_eq(compare_with_running_alone(client, samples, COUNT_OF(samples)), 1);
    for (int i = 0; i < 4; i++)
        imux_release(samples[i].inputs[0].buffer);
}
END_TEST

#define MINILM_SETTINGS                                                                                      \
    "pad: {input_ids: {dimension: 1}, attention_mask: {dimension: 1}, token_type_ids: {dimension: 1}}"

static struct sample sentence(int64_t tokens)
{
    return (struct sample){{MADE_UP("input_ids", IMUX_INT64, 1000, 30000, 1, tokens),
                            MADE_UP("attention_mask", IMUX_INT64, 1, 1, 1, tokens),
                            MADE_UP("token_type_ids", IMUX_INT64, 0, 0, 1, tokens)},
                           3};
}

START_TEST(minilm_gives_its_unbatched_results_for_mixed_lengths)
{
    imux_client *client = serve_model("path: models/minilm.onnx, " MINILM_SETTINGS);
    struct sample samples[] = {sentence(5), sentence(18), sentence(8),
                               sentence(7), sentence(20), sentence(17)};
    ck_assert_int_eq(compare_with_running_alone(client, samples, COUNT_OF(samples)), 2);
}
END_TEST

START_TEST(the_quantized_minilm_is_not_batched)
{
    imux_close(serve_padded("path: models/minilm_quantized.onnx, " MINILM_SETTINGS));
    ck_assert(model_number("padded", "max_batch") == 1 && !model_number("padded", "pads"));
    assert_mentions(broker_log(), LIST("(DynamicQuantizeLinear) takes its scale from all rows"));
}
END_TEST

static const char *needs_file(const char *path)
{
    return file_exists(build_path(path)) ? NULL : "the model has not been downloaded";
}

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite("padding", &tests);
    tcase_add_test(tests, outputs_with_no_one_and_two_padded_axes_are_trimmed);
    tcase_add_test(tests, only_similar_lengths_share_a_batch);
    tcase_add_test(tests, padding_does_not_mend_a_request_whose_lengths_disagree);
    tcase_add_loop_test(tests, each_axis_follows_its_own_input, 0, 2);
    tcase_add_test(tests, a_model_that_padding_changes_is_batched_only_at_equal_lengths);
    tcase_add_loop_test(tests, padding_that_cannot_be_verified_is_turned_off, 0, COUNT_OF(unpaddable));
    tcase_add_loop_test(tests, an_output_that_grows_in_long_steps_keeps_its_own_length, 0, 2);
    tcase_add_test(tests, padding_works_on_the_device);
    add_test_unless(tests, minilm_gives_its_unbatched_results_for_mixed_lengths,
                    needs_file("tests/models/minilm.onnx"));
    tcase_add_test(tests, a_config_alone_does_not_pad_what_cannot_be_proven);
    add_test_unless(tests, the_quantized_minilm_is_not_batched,
                    needs_file("tests/models/minilm_quantized.onnx"));
    return suite;
}
