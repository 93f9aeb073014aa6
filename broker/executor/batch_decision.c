#include "broker/executor/batch_decision.h"

#include <math.h>
#include <string.h>

#include "broker/backends/onnx/model.h"
#include "broker/backends/onnx/signature.h"
#include "broker/executor/element.h"
#include "broker/executor/pad_layout.h"
#include "shared/util/error.h"
#include "shared/util/tensor.h"

/* Enough for a crowd on a small network. The scheduler stops short of it where a larger batch does not pay.
 */
enum { DEFAULT_MAX_ROWS = 256 };

/*
 * A batch on the CPU saves reading the weights for each request. Once its largest tensor has outgrown the
 * cache and is no longer small beside the weights, it only takes memory.
 */
#define CACHED_TENSOR (4 * MIB)
enum { WEIGHTS_PER_TENSOR = 16 };

size_t batch_decision_size(const imux_signature *signature)
{
    return signature->input_count * sizeof(struct input_layout) +
           signature->output_count * sizeof(struct output_layout);
}

/* Refusals */

void batch_decision_refuse_rows(struct batch_rules *batching, const struct refusal *refusal)
{
    batching->row_refusal = *refusal;
    error_add_context(&batching->row_refusal.reason, "is not batched");
    batching->max_rows = 1;
}

void batch_decision_refuse_padding(struct batch_rules *batching, const struct refusal *refusal)
{
    batching->padding_refusal = *refusal;
    error_add_context(&batching->padding_refusal.reason, "is batched only at equal lengths");
    batching->pads = false;
}

const struct refusal *batch_decision_refusal(const struct batch_rules *batching)
{
    const struct refusal *refusal = batching->max_rows == 1 ? &batching->row_refusal
                                    : batching->pads        ? NULL
                                                            : &batching->padding_refusal;
    return refusal && refusal->reason.status != IMUX_OK ? refusal : NULL;
}

const char *batch_decision_remedy(const struct loaded_model *model)
{
    static const char *const remedies[] = {
        [REMEDY_EXPORT_DYNAMIC] =
            "export it again with a dynamic batch dimension, from an example of two rows",
        [REMEDY_QUANTIZE_STATICALLY] =
            "serve the model that it was quantized from, or quantize that statically",
        [REMEDY_SEPARATE_ROWS] = "export it without the step that mixes rows, or give it 'batching: off'",
        [REMEDY_TRUST] = "if you know that its rows are independent, give it 'batching: trust'",
        [REMEDY_GIVE_PROBE_INPUTS] =
            "give shapes and values that it accepts, and responds to, under 'probe' in the config",
        [REMEDY_TRUST_PADDING] = "if you know that the padding changes nothing, give it 'batching: trust'",
        [REMEDY_EQUAL_LENGTHS] = "have its clients pad their inputs to a few fixed lengths",
        [REMEDY_CHANGE_SIGNATURE] =
            "export it so that every input and output has a dynamic first dimension and a common type",
        [REMEDY_RELOAD] = "reload it",
    };
    const struct refusal *refusal = batch_decision_refusal(&model->batching);
    if (refusal && refusal->remedy == REMEDY_TRUST &&
        batch_decision_check_signature(&model->signature, NULL) != IMUX_OK)
        return "export it without that step; 'batching: trust' would need a dynamic first dimension in every "
               "input and output";
    return refusal ? remedies[refusal->remedy] : NULL;
}

/* Signatures */

static imux_status check_spec(const imux_tensor_spec *spec, bool is_output, imux_error *error)
{
    const char *noun = is_output ? "output" : "input";
    /* The probe cannot make up text, but it can compare it. */
    if (!element_is_plain(spec->dtype) && !(is_output && spec->dtype == IMUX_STRING))
        return error_set(error, IMUX_UNSUPPORTED, "%s '%s' is of type %s", noun, spec->name,
                         dtype_name(spec->dtype));
    if (spec->rank == 0 || (spec->rank > 0 && spec->shape[0] != IMUX_ANY))
        return error_set(error, IMUX_UNSUPPORTED, "%s '%s' is %s, without a dynamic first dimension", noun,
                         spec->name, tensor_spec_shape_text(spec).text);
    return IMUX_OK;
}

imux_status batch_decision_check_signature(const imux_signature *signature, imux_error *error)
{
    size_t required = 0;
    for (size_t i = 0; i < signature->input_count; i++) {
        if (signature->inputs[i].optional)
            continue;
        TRY(check_spec(&signature->inputs[i], false, error));
        required++;
    }
    for (size_t i = 0; i < signature->output_count; i++)
        TRY(check_spec(&signature->outputs[i], true, error));
    return required ? IMUX_OK : error_set(error, IMUX_UNSUPPORTED, "it has no required input");
}

/* Rows are moved as whole bytes, and those of strings only as whole runs of them. */
static bool can_move_rows(const imux_tensor_spec *spec, int row_axis, struct refusal *refusal)
{
    if (row_axis == NO_AXIS || (spec->dtype == IMUX_STRING ? row_axis == 0 : dtype_bits(spec->dtype) >= 8))
        return true;
    error_write(&refusal->reason, IMUX_UNSUPPORTED, "'%s' is of type %s", spec->name,
                dtype_name(spec->dtype));
    refusal->remedy = REMEDY_CHANGE_SIGNATURE;
    return false;
}

/* Rows */

static bool can_move_all_rows(const struct loaded_model *model, struct refusal *refusal)
{
    const imux_signature *signature = &model->signature;
    const struct batch_layout *layout = &model->batching.layout;
    bool can_move = true;
    for (size_t i = 0; can_move && i < signature->input_count; i++)
        can_move = can_move_rows(&signature->inputs[i], layout->inputs[i].row_axis, refusal);
    for (size_t i = 0; can_move && i < signature->output_count; i++)
        can_move = can_move_rows(&signature->outputs[i], layout->outputs[i].row_axis, refusal);
    return can_move;
}

static bool prove_rows(const struct onnx_graph *graph, struct loaded_model *model, struct refusal *refusal)
{
    return graph && onnx_prove_rows(graph, &model->signature, &model->batching.layout, refusal) &&
           can_move_all_rows(model, refusal);
}

static void trust_rows(struct loaded_model *model)
{
    struct batch_layout *layout = &model->batching.layout;
    struct refusal refusal = {.remedy = REMEDY_CHANGE_SIGNATURE};
    layout->for_batching.count = 0;
    for (size_t i = 0; i < model->signature.input_count; i++)
        layout->inputs[i].row_axis = 0;
    for (size_t i = 0; i < model->signature.output_count; i++) {
        bool is_keys = model->config->backend == BACKEND_ONNX && onnx_signature_is_keys(&model->signature, i);
        layout->outputs[i] = (struct output_layout){.row_axis = is_keys ? NO_AXIS : 0};
    }
    /* Python code is not fed made-up inputs unasked, so its inputs may be text. Its runner counts the rows.
     */
    model->batching.skips_probe = model->config->backend == BACKEND_PYTHON &&
                                  model->backend.max_batch(model->loaded) && !model->config->probe_count &&
                                  !model->config->pad_count;
    if (model->batching.skips_probe
            ? !can_move_all_rows(model, &refusal)
            : batch_decision_check_signature(&model->signature, &refusal.reason) != IMUX_OK)
        batch_decision_refuse_rows(&model->batching, &refusal);
}

/* Padding */

static bool can_pad_inputs(const struct loaded_model *model, struct refusal *refusal)
{
    for (size_t i = 0; i < model->signature.input_count; i++) {
        const struct input_layout *input = &model->batching.layout.inputs[i];
        if (input->padded_axis != NO_AXIS && input->row_axis != 0 && !model->signature.inputs[i].optional) {
            error_write(&refusal->reason, IMUX_UNSUPPORTED, "input '%s' does not have its rows first",
                        model->signature.inputs[i].name);
            return false;
        }
    }
    return true;
}

static void decide_padding(const struct onnx_graph *graph, struct loaded_model *model)
{
    struct batch_rules *batching = &model->batching;
    struct refusal refusal;
    bool is_trusted = batching->pads && model->config->batching == BATCHING_TRUST;
    if (!batching->pads && !pad_layout_follow_mask(&batching->layout, &model->signature))
        return;
    bool can_pad = can_pad_inputs(model, &refusal);
    /* The proof knows one length, and an author may give each input its own. */
    batching->is_padding_proven =
        can_pad && !is_trusted && onnx_prove_padding(graph, &model->signature, &batching->layout, &refusal);
    batching->pads = batching->is_padding_proven || (can_pad && is_trusted);
    refusal.remedy = can_pad && model->config->pad_count ? REMEDY_TRUST_PADDING : REMEDY_EQUAL_LENGTHS;
    if (!batching->pads)
        batch_decision_refuse_padding(batching, &refusal);
}

static void decide_by_proof(struct loaded_model *model, const struct stat *file)
{
    struct batch_rules *batching = &model->batching;
    struct refusal refusal;
    struct onnx_graph *graph = onnx_model_read_graph(model->loaded, file, &refusal);
    if ((batching->are_rows_proven = prove_rows(graph, model, &refusal)))
        decide_padding(graph, model);
    else if (model->config->batching == BATCHING_TRUST && refusal.remedy != REMEDY_QUANTIZE_STATICALLY)
        trust_rows(model);
    else
        batch_decision_refuse_rows(batching, &refusal);
    onnx_graph_free(graph);
    double largest_tensor = (double)MAX(CACHED_TENSOR, (size_t)file->st_size / WEIGHTS_PER_TENSOR);
    if (model->signature.memory == IMUX_HOST && !model->config->max_batch)
        batching->max_input_bytes = (size_t)(largest_tensor / fmax(batching->layout.expansion, 1));
}

static uint32_t choose_max_rows(const struct loaded_model *model)
{
    const struct model_config *config = model->config;
    uint32_t declared = model->backend.max_batch ? model->backend.max_batch(model->loaded) : 0;
    uint32_t limit = config->max_batch ? config->max_batch : DEFAULT_MAX_ROWS;
    const char *provider = model->placement.provider;
    /* TensorRT would stop to build an engine for each new batch size. */
    bool can_prove = config->backend == BACKEND_ONNX && !(provider && strcmp(provider, "tensorrt") == 0);
    if (config->batching == BATCHING_OFF)
        return 1;
    if (declared > 1)
        return MIN(declared, limit);
    /* A broker's --max-batch must not make it repeat the runs of Python code that has side effects. */
    bool is_implied = config->max_batch && config->backend != BACKEND_PYTHON;
    return can_prove || config->batching == BATCHING_TRUST || is_implied ? limit : 1;
}

imux_status batch_decision_make(struct loaded_model *model, void *tables, const struct stat *file,
                                imux_error *error)
{
    const imux_signature *signature = &model->signature;
    struct batch_rules *batching = &model->batching;
    struct batch_layout *layout = &batching->layout;

    batching->max_rows = choose_max_rows(model);
    batching->max_input_bytes = SIZE_MAX;
    batching->pads = model->config->pad_count > 0;
    layout->inputs = tables;
    layout->outputs = (void *)(layout->inputs + signature->input_count);
    layout->mask = NO_MASK;
    for (uint32_t i = 0; i < signature->input_count; i++)
        layout->inputs[i] = (struct input_layout){.padded_axis = NO_AXIS, .same_length_as = i};
    TRY(pad_layout_configure(layout, model->config, signature, error));
    bool is_onnx = model->config->backend == BACKEND_ONNX;
    if (batching->max_rows > 1 && is_onnx && onnx_model_has_sequence(model->loaded))
        batch_decision_refuse_rows(
            batching, &(struct refusal){{IMUX_UNSUPPORTED, false, "it takes or gives a sequence of tensors"},
                                        REMEDY_CHANGE_SIGNATURE});
    else if (batching->max_rows > 1 && is_onnx)
        decide_by_proof(model, file);
    else if (batching->max_rows > 1)
        trust_rows(model);
    return IMUX_OK;
}
