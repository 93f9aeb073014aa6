/* What the probe makes of models that are batched on their author's word. */
#include "shared/util/text.h"
#include "tests/fixtures/support/scheduling.h"

#define INFLUENCE "with the other rows of its batch"
#define NEEDS_CONFIG "under 'probe' in the config"

static const struct verdict {
    const char *file, *settings;
    const char *refusal; /* NULL if it is batched */
} verdicts[] = {
    {"softmax_over_rows", "", INFLUENCE},
    {"centered", "", INFLUENCE},
    {"shortest_mask", "", INFLUENCE},
    {"cumulative", "", INFLUENCE},
    {"cumulative_backwards", "", INFLUENCE},
    {"cumulative_integers", "", INFLUENCE},
    {"quantized_mlp", "", "takes its scale from all rows"},
    {"scaled_policy", "", INFLUENCE},
    {"centered_labels", "", INFLUENCE},
    {"saturated", "", INFLUENCE},
    {"brightest_row", "", INFLUENCE},
    {"wrong_shape", "", "output 'twice' has shape [8] for a batch of 4 rows"},
    {"nonzero", "", "output 'positions' is [1, count], without a dynamic first dimension"},
    {"scalar", "", "input 'x' is [], without a dynamic first dimension"},

    {"no_inputs", "", "without a dynamic first dimension"},

    {"unproven_mlp", "", NULL},
    {"unproven_half_mlp", "", NULL},
    {"unproven_policy", "", NULL},
    {"confident_policy", "", NULL},
    {"unproven_convolution", "", NULL},
    {"unproven_embedding", "", NULL},
    {"unproven_small_embedding", "", NULL},
    {"unproven_logarithm", "", NULL},

    {"unproven_needs_shape", "", NEEDS_CONFIG},
    {"unproven_needs_shape", "probe: {x: {shape: [1, 10], max_shape: [1, 500]}}", NULL},
    {"unproven_needs_shape", "probe: {x: {shape: [1, 10], max_shape: [1, 501]}}", "cannot be reshaped"},
    {"unproven_needs_values", "", NEEDS_CONFIG},
    {"unproven_needs_values", "probe: {id: {range: [1000, 1009]}}", NULL},
    {"unproven_needs_values", "probe: {id: {values: [1003, 1000, 1009]}}", NULL},
    {"unproven_needs_values", "probe: {id: {values: [1003]}}", "values that differ between rows"},
    {"any_rank", "", "input 'x' declares no rank"},
    {"any_rank", "probe: {x: {shape: [1, 3]}}", NULL},
    /* The probe proves nothing about values that it has not tried. */
    {"never_fires", "", NULL},
    {"brightest_row", "probe: {x: {range: [0, 99]}}", NULL},
};

static void assert_verdict(const char *name, const struct verdict *verdict)
{
    char path[64] = "";
    text_append(path, sizeof path, "models.%s.batching_refusal", name);
    json_t *refusal = report(path);
    const char *text = json_string_value(refusal);
    ck_assert_msg(verdict->refusal ? text && strstr(text, verdict->refusal) : !text, "%s {%s}: %s",
                  verdict->file, verdict->settings, text ? text : "it is batched");
    ck_assert_int_eq(model_number(name, "max_batch"), verdict->refusal ? 1 : 8);
    if (text)
        assert_mentions(broker_log(), LIST(text));
    json_decref(refusal);
}

START_TEST(models_are_batched_only_if_their_rows_seem_independent)
{
    char config[8192] = "max_batch: 8\nmodels:\n";
    for (size_t i = 0; i < COUNT_OF(verdicts); i++)
        text_append(config, sizeof config,
                    "- {name: m%zu, path: models/%s.onnx, batching: trust, options: {threads: 1}, %s}\n", i,
                    verdicts[i].file, verdicts[i].settings);
    broker_serve(config);
    for (size_t i = 0; i < COUNT_OF(verdicts); i++) {
        char name[16] = "";
        text_append(name, sizeof name, "m%zu", i);
        assert_verdict(name, &verdicts[i]);
    }
    assert_mentions(broker_log(), LIST("has random outputs, such as 'torque'",
                                       "is batched unchecked, since output 'found' never varies"));
}
END_TEST

START_TEST(a_refused_model_runs_each_request_alone)
{
    imux_client *client =
        serve_models(1, "{path: models/centered.onnx, max_batch: 8, " ONE_THREAD "}, " JOURNALED(""), "");
    float rows[2][32] = {{1}, {5}}, zeros[32] = {0};
    hold("rows");
    for (size_t i = 0; i < 2; i++)
        enqueue(client, &REQUEST("centered", INPUTS(TENSOR("x", IMUX_FLOAT32, rows[i], 1, 32))));
    resume();
    for (size_t i = 0; i < 2; i++)
        expect_output(next_result(client), TENSOR("y", IMUX_FLOAT32, zeros, 1, 32));
    imux_close(client);
}
END_TEST

static const struct {
    const char *model, *words;
} mistakes[] = {
    {"mlp.onnx, probe: {z: {}}", "probe: unknown input 'z', expected 'x'"},
    {"mlp.onnx, probe: {x: {shape: [1, 31]}}", "probe: input 'x': shape is [1, 31], expected [batch, 32]"},
    {"embedding.onnx, probe: {id: {values: [1, 2.5]}}", "probe: input 'id': int64 cannot hold 2.5"},
    {"half_mlp.onnx, probe: {x: {range: [0, 1e6]}}", "float16 cannot hold 1e+06"},
    {"masked.onnx, pad: {z: {dimension: 1}}", "pad: unknown input 'z'"},
    {"mlp.onnx, pad: {x: {dimension: 1}}", "pad: input 'x' is [batch, 32], which has no dynamic dimension 1"},
    {"masked.onnx, pad: {x: {dimension: 1}}", "leaves out dimension 1 of input 'mask'"},
    {"masked.onnx, pad: {x: {dimension: 2}}", "no dynamic dimension 2"},
    {"masked.onnx, pad: {mask: {dimension: 1, value: 0.5}}", "is int64, which cannot be padded with 0.5"},
};

START_TEST(settings_that_do_not_fit_the_model_stop_the_broker)
{
    char config[256] = "";
    text_append(config, sizeof config, "models: [{name: m, max_batch: 8, path: models/%s}]",
                mistakes[_i].model);
    assert_config_fails(config, LIST("model 'm'", mistakes[_i].words));
}
END_TEST

START_TEST(a_probe_that_breaks_the_gpu_is_named_as_the_cause)
{
    use_gpu();
    assert_config_fails("models: [{path: plugins/gpu.so, max_batch: 8, device_staging: 1MiB}]",
                        LIST("model 'gpu'", NEEDS_CONFIG));
}
END_TEST

START_TEST(a_plugin_is_batched_only_on_its_authors_word)
{
    broker_serve("models:\n"
                 "- {name: silent, path: plugins/linear.so}\n"
                 "- {name: declared, path: plugins/linear.so, options: {max_batch: 12}}\n"
                 "- {name: limited, path: plugins/linear.so, options: {max_batch: 12}, max_batch: 4}\n"
                 "- {name: refused, path: plugins/linear.so, options: {max_batch: 12}, batching: off}\n"
                 "- {name: trusted, path: plugins/linear.so, batching: trust}\n"
                 "- {name: sized, path: plugins/linear.so, max_batch: 5}\n");
    const char *names[] = {"silent", "declared", "limited", "refused", "trusted", "sized"};
    const int64_t rows[] = {1, 12, 4, 1, 256, 5};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        ck_assert_int_eq(model_number(names[i], "max_batch"), rows[i]);
    const char *log = broker_log(), *hint = strstr(log, "batching: trust");
    ck_assert(hint && !strstr(hint + 1, "batching: trust"));
    ck_assert(strstr(log, "'silent'") < hint && hint < strstr(log, "'declared'"));
}
END_TEST

/* Its rows mix only once its bias is not zero. */
START_TEST(the_probe_judges_the_weights_that_are_served)
{
    imux_error error;
    broker_serve("models: [{path: plugins/linear.so, max_batch: 8, options: {mixes: 1}}]");
    ck_assert_int_eq(model_number("linear", "max_batch"), 8);
    imux_client *client = client_connect();
    assert_ok(imux_update_weights(client, "linear",
                                  (imux_tensor[]){TENSOR("bias", IMUX_INT32, (int32_t[]){3}, 1)}, 1,
                                  IMUX_FOREVER, NULL, &error));
    ck_assert_int_eq(model_number("linear", "max_batch"), 1);
    assert_mentions(broker_log(), LIST("with its new weights, is not batched", INFLUENCE));
    const char *output;
    ck_assert_int_eq(process_run(LIST("bin/infermuxctl", "reload", "linear"), &output), 0);
    ck_assert(model_number("linear", "version") == 2 && model_number("linear", "max_batch") == 1);
    imux_close(client);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite("probe", &tests);
    tcase_add_test(tests, models_are_batched_only_if_their_rows_seem_independent);
    tcase_add_test(tests, a_refused_model_runs_each_request_alone);
    tcase_add_loop_test(tests, settings_that_do_not_fit_the_model_stop_the_broker, 0, COUNT_OF(mistakes));
    add_test_unless(tests, a_probe_that_breaks_the_gpu_is_named_as_the_cause, needs_double());
    tcase_add_test(tests, a_plugin_is_batched_only_on_its_authors_word);
    tcase_add_test(tests, the_probe_judges_the_weights_that_are_served);
    return suite;
}
