/* infermuxctl infer: one request, as an ordinary client, so it needs no right to administer. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "shared/util/text.h"
#include "shared/util/util.h"
#include "tools/ctl/commands.h"
#include "tools/ctl/infer_results.h"
#include "tools/ctl/npy.h"
#include "tools/ctl/rpc.h"

struct inference {
    const struct invocation *invocation;
    imux_client *client;
    imux_signature *signature;
    imux_request request;
    imux_tensor inputs[IMUX_MAX_INPUTS];
    const char *outputs[IMUX_MAX_TENSORS];
    const char *files[IMUX_MAX_TENSORS]; /* for each output, or NULL */
    imux_result *result;
};

/* Both a name and a path may hold '=', so the longest name that fits wins. `*file` is NULL after a bare one.
 */
static const imux_tensor_spec *match(const imux_tensor_spec *specs, size_t count, const char *argument,
                                     const char **file)
{
    const imux_tensor_spec *best = NULL;
    for (const imux_tensor_spec *spec = specs; spec < specs + count; spec++) {
        size_t length = strlen(spec->name);
        if (strncmp(argument, spec->name, length) != 0 || (argument[length] && argument[length] != '=') ||
            (best && length < strlen(best->name)))
            continue;
        best = spec;
        *file = argument[length] ? argument + length + 1 : NULL;
    }
    return best;
}

static imux_status refuse_name(const imux_tensor_spec *specs, size_t count, const char *argument,
                               const char *form, imux_error *error)
{
    char known[IMUX_MAX_MESSAGE] = "";
    for (size_t i = 0; i < count; i++)
        text_append(known, sizeof known, "%s'%s'", i ? ", " : "", specs[i].name);
    return error_set(error, IMUX_NOT_FOUND, "expected %s, got '%.100s'; the model has %s", form, argument,
                     count ? known : "none");
}

static const imux_tensor_spec *sole_input(const imux_signature *signature)
{
    const imux_tensor_spec *sole = NULL;
    size_t needed = 0;
    for (size_t i = 0; i < signature->input_count; i++) {
        if (!signature->inputs[i].optional || signature->input_count == 1) {
            sole = &signature->inputs[i];
            needed++;
        }
    }
    return needed == 1 ? sole : NULL;
}

static imux_status add_input(struct inference *inference, const char *argument, imux_error *error)
{
    const imux_signature *signature = inference->signature;
    const char *file = NULL;
    const imux_tensor_spec *spec = match(signature->inputs, signature->input_count, argument, &file);
    if (!file) {
        spec = !strchr(argument, '=') || access(argument, F_OK) == 0 ? sole_input(signature) : NULL;
        file = argument;
    }
    if (!spec)
        return refuse_name(signature->inputs, signature->input_count, argument, "INPUT=FILE", error);
    imux_tensor *input = &inference->inputs[inference->request.input_count++];
    input->name = spec->name;
    return error_within(npy_read(file, spec->dtype, input, error), error, "input '%s'", spec->name);
}

static imux_status add_output(struct inference *inference, const char *argument, imux_error *error)
{
    const imux_signature *signature = inference->signature;
    size_t index = inference->request.output_count++;
    const imux_tensor_spec *spec =
        match(signature->outputs, signature->output_count, argument, &inference->files[index]);
    if (!spec)
        return refuse_name(signature->outputs, signature->output_count, argument, "an output", error);
    inference->outputs[index] = spec->name;
    return IMUX_OK;
}

static imux_status prepare(struct inference *inference, imux_error *error)
{
    const struct invocation *invocation = inference->invocation;
    const char *model = invocation->operands[0];
    inference->request = (imux_request){model, inference->inputs, .outputs = inference->outputs};
    TRY(rpc_connect(invocation, &inference->client, error));
    TRY(rpc_explain(
        invocation,
        imux_describe(inference->client, model, rpc_timeout_ms(invocation), &inference->signature, error),
        error));
    for (size_t i = 0; i < invocation->output_count; i++)
        TRY(add_output(inference, invocation->outputs[i], error));
    for (size_t i = 1; i < invocation->operand_count; i++)
        TRY(add_input(inference, invocation->operands[i], error));
    return IMUX_OK;
}

static imux_status perform(struct inference *inference, imux_error *error)
{
    const struct invocation *invocation = inference->invocation;
    TRY(prepare(inference, error));
    imux_status status = imux_infer(inference->client, &inference->request, invocation_timeout_ms(invocation),
                                    &inference->result, error);
    if (status == IMUX_TIMEOUT)
        return rpc_explain_wait(invocation, "the request did not end", error);
    TRY(status);
    return infer_results_show(invocation, inference->result, inference->files, error);
}

imux_status run_infer(const struct invocation *invocation, imux_error *error)
{
    struct inference inference = {.invocation = invocation};
    imux_status status = perform(&inference, error);
    for (size_t i = 0; i < inference.request.input_count; i++)
        free(inference.inputs[i].data);
    imux_result_release(inference.result);
    imux_free(inference.signature);
    imux_close(inference.client);
    return status;
}
