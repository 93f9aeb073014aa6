#include "broker/config/setting.h"

#include "shared/util/error.h"
#include "shared/util/text.h"

imux_status setting_find(const struct setting *table, const char *key, const struct setting **setting,
                         imux_error *error)
{
    char keys[IMUX_MAX_MESSAGE] = "";
    for (*setting = table; (*setting)->key; ++*setting) {
        if (strcmp((*setting)->key, key) == 0)
            return IMUX_OK;
        text_append(keys, sizeof keys, "%s%s", keys[0] ? ", " : "", (*setting)->key);
    }
    return error_set(error, IMUX_INVALID_ARGUMENT, "unknown key '%.60s'; expected one of %s", key, keys);
}

imux_status setting_parse(const struct setting *setting, struct value value, void *target, imux_error *error)
{
    value.least = setting->least;
    value.most = setting->most;
    return setting->parse(&value, (char *)target + setting->offset, error);
}

imux_status setting_under_key(const char *key, imux_status status, imux_error *error)
{
    return error_within(status, error, "%.60s", key);
}

imux_status setting_read_value(struct config_file *file, node_id node, const struct setting *setting,
                               void *target, imux_error *error)
{
    struct value value = {.folder = file->folder, .config = file->config};
    TRY(document_text(&file->document, node, &value.text, error));
    return setting_parse(setting, value, target, error);
}

static imux_status read_setting(struct config_file *file, node_id node, const struct setting *setting,
                                void *target, imux_error *error)
{
    if (setting->parse)
        return setting_read_value(file, node, setting, target, error);
    if (setting->members)
        return setting_read_table(file, node, setting->members, target, error);
    return setting->read ? setting->read(file, node, (char *)target + setting->offset, error) : IMUX_OK;
}

imux_status setting_read_table(struct config_file *file, node_id node, const struct setting *table,
                               void *target, imux_error *error)
{
    const yaml_node_pair_t *pairs;
    size_t count;
    TRY(document_mapping(&file->document, node, &pairs, &count, error));
    for (size_t i = 0; i < count; i++) {
        const char *key;
        const struct setting *setting;
        TRY(document_text(&file->document, pairs[i].key, &key, error));
        TRY(setting_find(table, key, &setting, error));
        TRY(setting_under_key(key, read_setting(file, pairs[i].value, setting, target, error), error));
    }
    document_point_at(&file->document, node);
    return IMUX_OK;
}
