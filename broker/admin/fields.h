/* Building the reports' JSON. A failure anywhere inside a report makes the whole of it NULL. */
#pragma once

#include <jansson.h>

#include "shared/util/util.h"

struct field {
    const char *key;
    json_t *value;
};

#define NUMBER(value) json_integer((json_int_t)(value))
#define OBJECT(fields) fields_add(json_object(), fields, COUNT_OF(fields))
#define EXTEND(object, fields) fields_add(object, fields, COUNT_OF(fields))

/* Takes the object and the values. */
json_t *fields_add(json_t *object, const struct field *fields, size_t count);

/* Escaped; null for NULL. */
json_t *field_text(const char *raw);

/* Takes the item. */
void field_append(json_t **array, json_t *item);
