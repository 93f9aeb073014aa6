#include "tools/ctl/model_settings.h"

#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "shared/util/parse.h"

/* Links are kept, so that a reload follows one that has been pointed at a new file. */
static imux_status parse_path(const char *text, json_t **value, imux_error *error)
{
    char folder[PATH_MAX] = "";
    if (!text[0])
        return parse_expected(error, text, "a path");
    if (text[0] != '/' && !getcwd(folder, sizeof folder))
        return error_from_errno(error, "cannot find the working directory");
    while (strncmp(text, "./", 2) == 0 && text[2] != '/')
        text += 2;
    *value = text[0] == '/' ? json_string(text) : json_sprintf("%s/%s", folder[1] ? folder : "", text);
    return IMUX_OK;
}

static imux_status parse_value(const char *key, const char *text, json_t **value, imux_error *error)
{
    json_error_t cause;
    if (strcmp(key, "path") == 0 || strcmp(key, "plugin") == 0 ||
        (strcmp(key, "python") == 0 && strchr(text, '/')))
        TRY(parse_path(text, value, error));
    else if (strcmp(key, "name") == 0 || (text[0] != '[' && text[0] != '{'))
        *value = json_string(text);
    else if (!(*value = json_loads(text, JSON_REJECT_DUPLICATES, &cause)))
        return error_set(error, IMUX_INVALID_ARGUMENT, "the value of %s is not JSON: %s", key, cause.text);
    return *value ? IMUX_OK : error_set(error, IMUX_INVALID_ARGUMENT, "the %s is not UTF-8: '%s'", key, text);
}

/* Names of options and of inputs may have dots of their own: "options.session.x", "pad.input.1.value". */
static const char *find_nesting(const char *key, const char *rest)
{
    if (rest == key)
        return strchr(key, '.');
    bool has_members =
        strncmp(key, "pad.", strlen("pad.")) == 0 || strncmp(key, "probe.", strlen("probe.")) == 0;
    return has_members ? strrchr(rest, '.') : NULL;
}

static json_t *enter(json_t *object, const char *name, size_t length)
{
    const char *key = strndupa(name, length);
    if (!json_is_object(json_object_get(object, key)))
        json_object_set_new(object, key, json_object());
    return json_object_get(object, key);
}

imux_status model_settings_set(json_t *settings, const char *key, const char *value, imux_error *error)
{
    json_t *parsed;
    TRY(parse_value(key, value, &parsed, error));
    const char *rest = key;
    for (const char *dot; (dot = find_nesting(key, rest)); rest = dot + 1)
        settings = enter(settings, rest, (size_t)(dot - rest));
    return json_object_set_new(settings, rest, parsed) == 0 ? IMUX_OK
                                                            : parse_expected(error, key, "a key in UTF-8");
}

imux_status model_settings_assign(json_t *settings, const char *assignment, imux_error *error)
{
    const char *equals = strchr(assignment, '=');
    if (!equals || equals == assignment)
        return parse_expected(error, assignment, "KEY=VALUE");
    return model_settings_set(settings, strndupa(assignment, (size_t)(equals - assignment)), equals + 1,
                              error);
}
