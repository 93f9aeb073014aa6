#include "broker/executor/model_memo.h"

#include <limits.h>
#include <string.h>

#include "broker/cache/folders.h"

#define MEMO "memo.json"

static struct cache_key memo_key(const struct model_config *config)
{
    struct digest digest = digest_begin("memo 1");
    digest_add_text(&digest, model_sources_main(config));
    digest_add_text(&digest, model_sources_main_name(config));
    digest_add_text(&digest, model_sources_libraries(config));
    return digest_end(&digest);
}

bool model_memo_recall(const struct model_config *config, struct cache_entry *copy)
{
    struct cache_key key = memo_key(config);
    struct cache_entry memo;
    char path[PATH_MAX];
    if (cache_open(&memo, &key, NULL) != IMUX_OK)
        return false;
    json_t *fields =
        folders_join(path, memo.folder, MEMO, NULL) == IMUX_OK ? json_load_file(path, 0, NULL) : NULL;
    struct model_sources sources = {.paths = json_object_get(fields, "paths")};
    const char *stamp = json_string_value(json_object_get(fields, "stamp"));
    bool is_found = stamp && model_sources_stamp(&sources) && strcmp(stamp, sources.stamp.text) == 0 &&
                    cache_open_by_text(copy, json_string_value(json_object_get(fields, "copy")));
    json_decref(fields);
    (is_found ? cache_close : cache_discard)(&memo);
    return is_found;
}

void model_memo_write(const struct model_config *config, const struct model_sources *sources,
                      const struct cache_entry *copy)
{
    struct cache_key key = memo_key(config);
    struct cache_entry memo;
    char path[PATH_MAX];
    if (!sources->are_settled || cache_begin(&memo, NULL) != IMUX_OK)
        return;
    json_t *fields =
        json_pack("{sOssss}", "paths", sources->paths, "stamp", sources->stamp.text, "copy", copy->key.text);
    if (folders_join(path, memo.folder, MEMO, NULL) == IMUX_OK && json_dump_file(fields, path, 0) == 0)
        cache_commit(&memo, &key, NULL);
    json_decref(fields);
    cache_close(&memo);
}

void model_memo_forget(const struct model_config *config)
{
    struct cache_key key = memo_key(config);
    struct cache_entry memo;
    if (cache_open(&memo, &key, NULL) == IMUX_OK)
        cache_discard(&memo);
}
