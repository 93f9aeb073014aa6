#include "tools/common/report.h"

#include <string.h>

#include "client/infermux.h"
#include "shared/protocol/status_page.h"
#include "shared/util/error.h"

imux_status report_fetch(const char *socket, const char *command, int timeout_ms, json_t **report,
                         imux_error *error)
{
    char *text;
    TRY(imux_admin(socket, command, timeout_ms, &text, error));
    json_error_t cause;
    *report = json_loads(text, 0, &cause);
    imux_free(text);
    if (!*report)
        return error_set(error, IMUX_PROTOCOL_ERROR, "the %s report is not JSON: %s", command, cause.text);
    return IMUX_OK;
}

json_t *report_get(json_t *object, const char *path)
{
    while (*path) {
        size_t length = strcspn(path, ".");
        object = json_object_get(object, strndupa(path, length));
        path += length + (path[length] == '.');
    }
    return object;
}

const char *report_text(json_t *object, const char *path)
{
    return json_string_value(report_get(object, path));
}

int64_t report_integer(json_t *object, const char *path)
{
    return json_integer_value(report_get(object, path));
}

double report_real(json_t *object, const char *path)
{
    return json_number_value(report_get(object, path));
}

bool report_has_text(json_t *object, const char *path, const char *expected)
{
    const char *text = report_text(object, path);
    return text && strcmp(text, expected) == 0;
}

bool report_is_operational(json_t *status)
{
    return report_has_text(status, "state", broker_state_name(BROKER_OPERATIONAL));
}

json_t *report_find(json_t *array, const char *name)
{
    for (size_t i = 0; i < json_array_size(array); i++)
        if (report_has_text(json_array_get(array, i), "name", name))
            return json_array_get(array, i);
    return NULL;
}

imux_status report_fetch_model(const char *socket, const char *name, int timeout_ms, json_t **model,
                               imux_error *error)
{
    json_t *models;
    TRY(report_fetch(socket, "models", timeout_ms, &models, error));
    *model = json_incref(report_find(models, name));
    json_decref(models);
    return *model ? IMUX_OK : error_set(error, IMUX_NOT_FOUND, "the broker's report has no model '%s'", name);
}

void report_print_json(const json_t *report)
{
    json_dumpf(report, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(12));
    putchar('\n');
}
