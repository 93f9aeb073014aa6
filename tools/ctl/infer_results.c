#include "tools/ctl/infer_results.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <sys/stat.h>

#include "shared/util/tensor.h"
#include "shared/util/text.h"
#include "tools/ctl/npy.h"
#include "tools/ctl/output.h"
#include "tools/ctl/values.h"

struct destination {
    char path[PATH_MAX + 1]; /* empty if the output is printed; too long for the kernel if it was cut */
};

/* A tensor's name must not lead out of the folder, and two names must not meet in one file. */
static struct destination destination_of(const char *folder, const char *file, const char *name)
{
    struct destination out = {""};
    if (file)
        text_append(out.path, sizeof out.path, "%s", file);
    if (file || !folder)
        return out;
    text_append(out.path, sizeof out.path, "%s/", folder);
    for (; *name; name++)
        text_append(out.path, sizeof out.path, *name == '/' || *name == '%' ? "%%%02X" : "%c", *name);
    text_append(out.path, sizeof out.path, ".npy");
    return out;
}

static imux_status save(const char *folder, const imux_result *result, const char *const *files,
                        imux_error *error)
{
    if (folder && mkdir(folder, 0777) != 0 && errno != EEXIST)
        return error_from_errno(error, "cannot create '%s'", folder);
    for (size_t i = 0; i < result->output_count; i++) {
        const imux_tensor *output = &result->outputs[i];
        if ((folder || files[i]) &&
            npy_write(destination_of(folder, files[i], output->name).path, output, error) != IMUX_OK) {
            error_add_context(error, "output '%s'", output->name);
            return error->status;
        }
    }
    return IMUX_OK;
}

static void print_text(const char *before, const char *raw, bool as_json)
{
    json_auto_t *text = output_text("%s", raw);
    fputs(before, stdout);
    if (as_json)
        json_dumpf(text, stdout, JSON_ENCODE_ANY);
    else
        fputs(json_string_value(text), stdout);
}

/* By hand, since Jansson holds no uint64, and would take a hundred bytes for each element. */
static void print_as_json(const imux_tensor *output, const char *path)
{
    print_text("    {\"name\": ", output->name, true);
    printf(", \"dtype\": \"%s\", \"shape\": [", dtype_name(output->dtype));
    for (uint32_t i = 0; i < output->rank; i++)
        printf("%s%" PRId64, i ? ", " : "", output->shape[i]);
    if (path[0]) {
        print_text("], \"file\": ", path, true);
    } else {
        fputs("], \"data\": ", stdout);
        values_print(output, true);
    }
    putchar('}');
}

static void print_for_people(const imux_tensor *output, const char *path)
{
    print_text("", output->name, false);
    printf(": %s %s", dtype_name(output->dtype), tensor_shape_text(output).text);
    if (path[0]) {
        print_text(", saved as ", path, false);
    } else {
        putchar('\n');
        values_print(output, false);
    }
}

static void print_completion_stats(const char *model, const imux_result *result)
{
    print_text("{\n  \"model\": ", model, true);
    printf(
        ",\n  \"model_version\": %" PRIu64 ",\n  \"weights_version\": %" PRIu64 ",\n  \"queued_ns\": %" PRIu64
        ",\n  \"copy_ns\": %" PRIu64 ",\n  \"run_ns\": %" PRIu64 ",\n  \"outputs\": [\n",
        result->model_version, result->weights_version, result->queued_ns, result->copy_ns, result->run_ns);
}

imux_status infer_results_show(const struct invocation *invocation, const imux_result *result,
                               const char *const *files, imux_error *error)
{
    TRY(save(invocation->save_folder, result, files, error));
    if (invocation->json)
        print_completion_stats(invocation->operands[0], result);
    for (size_t i = 0; i < result->output_count; i++) {
        const imux_tensor *output = &result->outputs[i];
        struct destination destination = destination_of(invocation->save_folder, files[i], output->name);
        (invocation->json ? print_as_json : print_for_people)(output, destination.path);
        puts(invocation->json && i + 1 < result->output_count ? "," : "");
    }
    if (invocation->json)
        puts("  ]\n}");
    return IMUX_OK;
}
