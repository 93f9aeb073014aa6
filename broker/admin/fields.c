#include "broker/admin/fields.h"

#include <limits.h>

#include "shared/util/text.h"

json_t *fields_add(json_t *object, const struct field *fields, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (json_object_set_new_nocheck(object, fields[i].key, fields[i].value) != 0) {
            json_decref(object);
            object = NULL;
        }
    }
    return object;
}

json_t *field_text(const char *raw)
{
    char escaped[TEXT_ESCAPED_SIZE(PATH_MAX)];
    if (!raw)
        return json_null();
    text_escape(escaped, sizeof escaped, raw);
    return json_string(escaped);
}

void field_append(json_t **array, json_t *item)
{
    if (json_array_append_new(*array, item) != 0) {
        json_decref(*array);
        *array = NULL;
    }
}
