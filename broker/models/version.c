#include "broker/models/version.h"

#include <malloc.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "broker/engine/thread_status.h"
#include "broker/executor/probe/probe.h"
#include "shared/util/hash.h"

#include "broker/executor/model_sources.h"
#include "broker/models/json_text.h"
#include "broker/resources/heap.h"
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
        loaded_model_init(&version->loaded, version_config(version));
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

/* The identity leaves out a file that a plugin opens for itself, and one that could not be read. */
static int64_t stamp_of(const struct model_version *version)
{
    const struct model_config *config = version_config(version);
    const struct model_copy *copy = &version->copy;
    uint64_t stamp = hash_add(0, copy->identity.text, strlen(copy->identity.text));
    if (!copy->identity.text[0] || strcmp(model_sources_main(config), config->path) != 0)
        stamp = stamp_file(stamp, config->path);
    return (int64_t)(stamp | 1);
}

bool version_take_files(struct model_version *version, struct journal_entry *entry)
{
    int64_t before = entry->stamp;
    model_copy_open(&version->copy, version_config(version), entry->copy.text);
    entry->copy = version->copy.path ? version->copy.identity : (struct cache_key){""};
    entry->stamp = stamp_of(version);
    return before != 0 && before != entry->stamp;
}

static struct thread_status *begin(struct engine *engine, enum activity_kind kind,
                                   const struct model_version *version)
{
    struct thread_status *thread = &engine->core.page->threads[THREAD_LOADER];
    thread->requests = 0;
    const struct model_config *config = version_config(version);
    thread_status_begin(thread, kind, config->name, loaded_model_watched_time(config, config->load_time),
                        clock_now());
    return thread;
}

/* Parsing a model leaves freed memory of about its size with malloc. */
static size_t measure_private_memory(void)
{
    malloc_trim(0);
    return heap_measure_the_rest() + heap_held_by_thread();
}

static imux_status load(struct model_version *version, const struct load_context *context, imux_error *error)
{
    struct loaded_model *model = &version->loaded;
    imux_status status =
        loaded_model_open(model, &version->copy, context->device, &context->engine->latch, error);
    budget_adjust((ptrdiff_t)model->mapped_bytes);
    TRY(status);
    TRY(weights_open(model, context->place, context->previous, error));
    TRY(error_within(probe_model(model, error), error, "model '%s'", model->config->name));
    for (uint32_t i = 0; i < model->instance_count; i++)
        staging_rewind(&model->instances[i]->staging, 0);
    return IMUX_OK;
}

imux_status version_load(struct model_version *version, const struct load_context *context, imux_error *error)
{
    struct engine *engine = context->engine;
    size_t before = measure_private_memory();
    struct thread_status *thread = begin(engine, context->activity, version);
    imux_status status = load(version, context, error);
    if (status != IMUX_OK && error->fatal)
        fatal_latch_set(&engine->latch, error);
    else
        thread_status_end(thread);
    heap_sweep(&(struct sweep){.is_urgent = true}); /* What loading took, no request needs. */
    ptrdiff_t growth = (ptrdiff_t)(measure_private_memory() - before);
    version->memory = version->loaded.mapped_bytes + (size_t)MAX(growth, 0);
    return status;
}

/* After a fatal error the process is about to end, and may make no more CUDA calls. */
void version_unload(struct model_version *version, struct engine *engine)
{
    if (!version->loaded.device || fatal_latch_check(&engine->latch, NULL) != IMUX_OK)
        return;
    /* A load that needs room may be what has called us. */
    struct thread_status outer = engine->core.page->threads[THREAD_LOADER];
    struct thread_status *thread = begin(engine, ACTIVITY_UNLOADING, version);
    loaded_model_unload(&version->loaded);
    thread_status_end(thread);
    if (outer.since)
        thread_status_begin(thread, outer.kind, outer.model, outer.hang_time, outer.since);
    budget_adjust(-(ptrdiff_t)version->loaded.mapped_bytes);
    version->loaded.mapped_bytes = 0;
    version->loaded.device = NULL;
    if (engine->core.page->state == BROKER_OPERATIONAL)
        measure_private_memory();
}

void version_destroy(struct model_version *version, struct engine *engine)
{
    version_unload(version, engine);
    if (fatal_latch_check(&engine->latch, NULL) != IMUX_OK)
        return;
    loaded_model_close(&version->loaded);
    model_copy_close(&version->copy);
    config_destroy(&version->settings);
    free(version);
}
