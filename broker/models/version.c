#include "broker/models/version.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "broker/engine/thread_status.h"
#include "broker/executor/probe/probe.h"
#include "shared/util/hash.h"

#include "broker/models/json_text.h"
#include "shared/util/error.h"

imux_status version_create(const struct config *config, const struct model_config *base,
                           const json_t *changes, struct model_version **created, imux_error *error)
{
    struct model_version *version = calloc(1, sizeof *version);
    char *text = json_text(changes, JSON_COMPACT); /* which is YAML too */
    imux_status status = version && text ? config_derive_model(&version->settings, config, base, text, error)
                                         : error_set(error, IMUX_OUT_OF_MEMORY, "no memory for a model");
    free(text);
    if (status == IMUX_OK) {
        *created = version;
        return IMUX_OK;
    }
    if (version)
        config_destroy(&version->settings);
    free(version);
    return status;
}

static uint64_t stamp_file(uint64_t hash, const char *path)
{
    struct stat file;
    if (!path || stat(path, &file) != 0)
        return hash;
    const int64_t facts[] = {(int64_t)file.st_ino, file.st_size, file.st_mtim.tv_sec, file.st_mtim.tv_nsec};
    return hash_add(hash, facts, sizeof facts);
}

int64_t version_stamp(const struct model_version *version)
{
    const struct model_config *config = version_config(version);
    return (int64_t)stamp_file(stamp_file(0, config->path), config->plugin);
}

static struct thread_status *begin(struct engine *engine, enum activity_kind kind,
                                   const struct model_version *version)
{
    struct thread_status *thread = &engine->core.page->threads[THREAD_LOADER];
    thread->requests = 0;
    thread_status_begin(thread, kind, version_config(version)->name, version_config(version)->load_time,
                        clock_now());
    return thread;
}

imux_status version_load(struct model_version *version, struct engine *engine, const struct device *device,
                         const struct weights_place *place, struct weights *previous, imux_error *error)
{
    struct thread_status *thread = begin(engine, ACTIVITY_LOADING, version);
    imux_status status =
        loaded_model_open(&version->loaded, version_config(version), device, &engine->latch, error);
    if (status == IMUX_OK)
        status = weights_open(&version->loaded, place, previous, error);
    if (status == IMUX_OK)
        status = error_within(probe_model(&version->loaded, error), error, "model '%s'",
                              version_config(version)->name);
    if (status != IMUX_OK && error->fatal)
        fatal_latch_set(&engine->latch, error);
    else
        thread_status_end(thread);
    return status;
}

/* After a fatal error the process is about to end, and may make no more CUDA calls. */
void version_destroy(struct model_version *version, struct engine *engine)
{
    if (fatal_latch_check(&engine->latch, NULL) != IMUX_OK)
        return;
    struct thread_status *thread = begin(engine, ACTIVITY_UNLOADING, version);
    loaded_model_close(&version->loaded);
    thread_status_end(thread);
    config_destroy(&version->settings);
    free(version);
}
