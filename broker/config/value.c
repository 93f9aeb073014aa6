#include "broker/config/value.h"

#include <math.h>
#include <string.h>

#include "broker/config/storage.h"
#include "shared/util/clock.h"
#include "shared/util/parse.h"
#include "shared/util/text.h"

/* Numbers */

imux_status value_count(const struct value *value, void *field, imux_error *error)
{
    int64_t number;
    TRY(parse_number(value->text, value->least, value->most, &number, error));
    *(uint32_t *)field = (uint32_t)number;
    return IMUX_OK;
}

static imux_status parse_multiple(const struct value *value, int64_t unit, int64_t *field, imux_error *error)
{
    int64_t number;
    TRY(parse_number(value->text, value->least, value->most, &number, error));
    *field = number * unit;
    return IMUX_OK;
}

imux_status value_dimension(const struct value *value, void *field, imux_error *error)
{
    return parse_multiple(value, 1, field, error);
}

imux_status value_microseconds(const struct value *value, void *field, imux_error *error)
{
    return parse_multiple(value, MICROSECOND, field, error);
}

imux_status value_seconds(const struct value *value, void *field, imux_error *error)
{
    return parse_multiple(value, SECOND, field, error);
}

imux_status value_real(const struct value *value, void *field, imux_error *error)
{
    return parse_real(value->text, -INFINITY, INFINITY, field, error);
}

imux_status value_size(const struct value *value, void *field, imux_error *error)
{
    int64_t size;
    TRY(parse_size(value->text, value->least, value->most, &size, error));
    *(size_t *)field = size;
    return IMUX_OK;
}

/* Text */

imux_status value_check_name(const char *name, imux_error *error)
{
    if (!name[0] || strlen(name) > IMUX_MAX_NAME || !text_is_printable(name))
        return parse_expected(error, name, "a name of 1 to %d bytes of printable UTF-8", IMUX_MAX_NAME);
    return IMUX_OK;
}

imux_status value_name(const struct value *value, void *field, imux_error *error)
{
    TRY(value_check_name(value->text, error));
    return storage_print(value->config, field, error, "%s", value->text);
}

imux_status value_path(const struct value *value, void *field, imux_error *error)
{
    if (!value->text[0] || strlen(value->text) >= PATH_MAX)
        return parse_expected(error, value->text, "a path of 1 to %d bytes", PATH_MAX - 1);
    return storage_join(value->config, value->folder, value->text, field, error);
}

imux_status value_program(const struct value *value, void *field, imux_error *error)
{
    if (!value->text[0] || strchr(value->text, '/'))
        return value_path(value, field, error);
    return storage_print(value->config, field, error, "%s", value->text);
}

/* Choices */

imux_status value_lane(const struct value *value, void *field, imux_error *error)
{
    static const char *const lanes[] = {[LANE_AUTO] = "auto", [LANE_NNG] = "nng", NULL};
    int64_t lane;
    TRY(parse_word(value->text, lanes, &lane, error));
    *(enum lane_choice *)field = lane;
    return IMUX_OK;
}

imux_status value_export(const struct value *value, void *field, imux_error *error)
{
    static const char *const ways[] = {
        [EXPORT_AUTO] = "auto", [EXPORT_IPC] = "ipc", [EXPORT_VMM] = "vmm", NULL};
    int64_t way;
    TRY(parse_word(value->text, ways, &way, error));
    *(enum export_choice *)field = way;
    return IMUX_OK;
}

imux_status value_flag(const struct value *value, void *field, imux_error *error)
{
    static const char *const choices[] = {"false", "true", "no", "yes", "off", "on", NULL};
    int64_t choice;
    TRY(parse_word(value->text, choices, &choice, error));
    *(bool *)field = choice % 2;
    return IMUX_OK;
}

imux_status value_batching(const struct value *value, void *field, imux_error *error)
{
    static const char *const choices[] = {
        [BATCHING_AUTO] = "auto", [BATCHING_TRUST] = "trust", [BATCHING_OFF] = "off", NULL};
    int64_t choice;
    TRY(parse_word(value->text, choices, &choice, error));
    *(enum batching_choice *)field = choice;
    return IMUX_OK;
}

imux_status value_model_device(const struct value *value, void *field, imux_error *error)
{
    static const char *const devices[] = {
        [DEVICE_AUTO] = "auto", [DEVICE_CPU] = "cpu", [DEVICE_CUDA] = "cuda", NULL};
    int64_t device;
    TRY(parse_word(value->text, devices, &device, error));
    *(enum device_choice *)field = device;
    return IMUX_OK;
}

static bool read_gpu_ordinal(const char *text, int64_t *ordinal)
{
    static const char prefix[] = "cuda:";
    return strncasecmp(text, prefix, strlen(prefix)) == 0 &&
           parse_number(text + strlen(prefix), 0, INT_MAX, ordinal, NULL) == IMUX_OK;
}

imux_status value_broker_device(const struct value *value, void *field, imux_error *error)
{
    struct config *config = field;
    int64_t ordinal = 0;
    if (read_gpu_ordinal(value->text, &ordinal))
        config->device = DEVICE_CUDA;
    else if (value_model_device(value, &config->device, NULL) != IMUX_OK)
        return parse_expected(error, value->text, "auto, cpu, cuda or cuda:N");
    config->device_ordinal = (int)ordinal;
    return IMUX_OK;
}
