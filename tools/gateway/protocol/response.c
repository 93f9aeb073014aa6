#include "tools/gateway/protocol/response.h"

#include "tools/common/datatype.h"
#include "tools/gateway/protocol/decimal.h"
#include "tools/gateway/protocol/elements.h"
#include "tools/gateway/protocol/quoting.h"

static void write_number(struct bytes *out, const char *before, uint64_t number)
{
    char digits[DECIMAL_SIZE];
    bytes_add_text(out, before);
    bytes_add(out, digits, (size_t)(decimal_write_unsigned(digits, number) - digits));
}

static imux_status write_text(struct bytes *out, const char *before, const char *text, imux_error *error)
{
    bytes_add_text(out, before);
    if (!quoting_write(out, (struct span){text, strlen(text)}))
        return error_set(error, IMUX_EXECUTION_FAILED, "the name '%s' is not UTF-8", text);
    return IMUX_OK;
}

static imux_status write_output(struct bytes *out, const imux_tensor *output, bool is_binary,
                                imux_error *error)
{
    TRY(write_text(out, "{\"name\":", output->name, error));
    TRY(write_text(out, ",\"datatype\":", datatype_label(output->dtype), error));
    bytes_add_text(out, ",\"shape\":[");
    for (uint32_t i = 0; i < output->rank; i++)
        write_number(out, i ? "," : "", (uint64_t)output->shape[i]);
    if (is_binary) {
        write_number(out, "],\"parameters\":{\"binary_data_size\":", output->size);
        bytes_add_text(out, "}");
        return IMUX_OK;
    }
    bytes_add_text(out, "],\"data\":");
    return error_within(elements_write(out, output, error), error, "output '%s'", output->name);
}

imux_status response_write(struct bytes *out, const char *model, const struct request *request,
                           const imux_result *result, imux_error *error)
{
    TRY(write_text(out, "{\"model_name\":", model, error));
    write_number(out, ",\"model_version\":\"", result->model_version);
    bytes_add_text(out, "\"");
    if (request->id)
        TRY(write_text(out, ",\"id\":", request->id, error));
    bytes_add_text(out, ",\"outputs\":[");
    for (size_t i = 0; i < result->output_count; i++) {
        bytes_add_text(out, i ? "," : "");
        TRY(write_output(out, &result->outputs[i], request->is_binary[i], error));
        bytes_add_text(out, "}");
    }
    bytes_add_text(out, "]}");
    return bytes_check(out, error);
}
