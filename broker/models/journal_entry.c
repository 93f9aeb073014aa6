#include "broker/models/journal_entry.h"

#include "shared/util/clock.h"
#include "shared/util/error.h"

bool journal_entry_find(json_t *entries, const char *name, struct journal_entry *entry)
{
    json_t *stored = json_object_get(entries, name);
    *entry = (struct journal_entry){.is_configured = json_is_true(json_array_get(stored, 0)),
                                    .changes = json_array_get(stored, 1),
                                    .version = json_integer_value(json_array_get(stored, 2)),
                                    .stamp = json_integer_value(json_array_get(stored, 3)),
                                    .since = json_integer_value(json_array_get(stored, 4))};
    snprintf(entry->copy.text, sizeof entry->copy.text, "%s",
             json_string_value(json_array_get(stored, 5)) ?: "");
    return stored != NULL;
}

imux_status journal_entry_store(json_t *entries, const char *name, const struct journal_entry *entry,
                                imux_error *error)
{
    json_t *stored = json_pack("[bOIIIs]", entry->is_configured, entry->changes, entry->version, entry->stamp,
                               entry->since, entry->copy.text);
    if (json_object_set_new(entries, name, stored) != 0)
        return error_set(error, IMUX_OUT_OF_MEMORY, "no memory for the journal of models");
    return IMUX_OK;
}

void journal_entry_renew(struct journal_entry *entry)
{
    entry->version++;
    entry->since = clock_now();
}
