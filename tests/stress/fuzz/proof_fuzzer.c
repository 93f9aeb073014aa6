/* ONNX files: each is refused with a clean reason, or gives a layout that the executor can follow. */
#include "broker/backends/onnx/proof/proof.h"
#include "shared/util/util.h"
#include "tests/stress/fuzz/script.h"

enum { TENSORS = 4 };

#define ANY IMUX_ANY

/* The names are those of the seeds, which tests/fixtures/python/random_graphs.py writes. */
static const imux_tensor_spec first_inputs[] = {
    {"x", IMUX_FLOAT32, 2, .shape = {ANY, ANY}, .symbols = {"batch", "length"}},
    {"x", IMUX_FLOAT32, 2, .shape = {ANY, 4}},
    {"x", IMUX_FLOAT32, 3, .shape = {ANY, ANY, 4}, .symbols = {"n", "length"}},
    {"x", IMUX_FLOAT32, 4, .shape = {ANY, 2, 4, ANY}},
};

static void expect_sound(const struct batch_layout *layout, const imux_signature *signature)
{
    imux_tensor inputs[TENSORS];
    int64_t one = 1;
    for (size_t i = 0; i < signature->input_count; i++) {
        const imux_tensor_spec *spec = &signature->inputs[i];
        expect(layout->inputs[i].row_axis == NO_AXIS || spec->shape[layout->inputs[i].row_axis] == ANY);
        inputs[i] = (imux_tensor){
            .dtype = spec->dtype, .data = &one, .rank = (uint32_t)spec->rank, .shape = {3, 5, 4, 2}};
    }
    expect(layout->outputs->row_axis >= NO_AXIS && layout->outputs->row_axis < IMUX_MAX_RANK);
    for (size_t axis = 0; axis < IMUX_MAX_RANK; axis++)
        expect(!layout->outputs->follows[axis] ||
               layout->inputs[layout->outputs->follows[axis] - 1].padded_axis != NO_AXIS);
    conditions_hold(&layout->for_batching, inputs);
    conditions_hold(&layout->for_padding, inputs);
}

static void analyse(const struct onnx_graph *graph, const imux_tensor_spec *first)
{
    static const imux_tensor_spec output = {"y", IMUX_FLOAT32, ANY};
    const imux_tensor_spec specs[TENSORS] = {
        *first,
        {"attention_mask", IMUX_INT64, 2, .shape = {ANY, ANY}, .symbols = {first->symbols[0], "length"}},
        {"z", IMUX_FLOAT32, 1, .shape = {4}},
        {"mode", IMUX_INT64, 0},
    };
    imux_signature signature = {specs, TENSORS, &output, 1, IMUX_HOST};
    struct input_layout inputs[TENSORS] = {{.padded_axis = first->shape[1] == ANY ? 1 : NO_AXIS},
                                           {.padded_axis = 1},
                                           {.padded_axis = NO_AXIS},
                                           {.padded_axis = NO_AXIS}};
    struct batch_layout layout = {.inputs = inputs, .outputs = &(struct output_layout){0}, .mask = 1};
    struct refusal refusal;
    bool is_proven = onnx_prove_rows(graph, &signature, &layout, &refusal);
    if (is_proven)
        expect_sound(&layout, &signature);
    if (is_proven && inputs[0].row_axis == 0 && inputs[1].row_axis == 0 &&
        (is_proven = onnx_prove_padding(graph, &signature, &layout, &refusal)))
        expect_sound(&layout, &signature);
    if (!is_proven)
        expect_clean_error(IMUX_UNSUPPORTED, &refusal.reason);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct refusal refusal;
    struct onnx_graph *graph = onnx_graph_parse(data, size, &refusal);
    if (!graph)
        expect_clean_error(IMUX_UNSUPPORTED, &refusal.reason);
    for (size_t i = 0; graph && i < COUNT_OF(first_inputs); i++)
        analyse(graph, &first_inputs[i]);
    onnx_graph_free(graph);
    return 0;
}
