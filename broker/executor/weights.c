#include "broker/executor/weights.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "broker/backends/python/backend.h"
#include "shared/util/error.h"
#include "shared/util/hash.h"
#include "shared/util/log.h"
#include "shared/util/tensor.h"
#include "shared/util/text.h"
#include "shared/util/util.h"

/* By its contents, since deploying the same model again changes its inode and its time. */
static imux_status hash_model(struct weights *weights, imux_error *error)
{
    const char *path = weights->model->content_path;
    FILE *file = fopen(path, "re");
    if (!file)
        return error_from_errno(error, "cannot read '%s'", path);
    char bytes[64 * KIB];
    uint64_t hash = 0;
    for (size_t size; (size = fread(bytes, 1, sizeof bytes, file)) > 0;)
        hash = hash_add(hash, bytes, size);
    imux_status status = ferror(file) ? error_from_errno(error, "cannot read '%s'", path) : IMUX_OK;
    fclose(file);
    const char *attribute = weights->model->config->attribute; /* A Python file may hold several models. */
    weights->model_hash = attribute ? hash_add(hash, attribute, strlen(attribute)) : hash;
    return status;
}

static void name_files(struct weights *weights, const char *socket)
{
    text_append(weights->path, PATH_MAX, "%s.", socket);
    for (const char *next = weights->model->config->name; *next; next++)
        text_append(weights->path, PATH_MAX, strchr("/%", *next) ? "%%%02X" : "%c", *next);
    text_append(weights->path, PATH_MAX, ".weights");
    text_append(weights->draft_path, PATH_MAX, "%s.draft", weights->path);
}

static imux_status check_place(const struct weights *weights, imux_error *error)
{
    if (weights->place->is_ours(weights->place->context))
        return IMUX_OK;
    return error_set(error, IMUX_UNAVAILABLE,
                     "the socket's files have been removed, and weights are saved beside them; try again");
}

static imux_status check_one(const struct weights *weights, const imux_tensor *given, size_t guess,
                             imux_error *error)
{
    size_t index = tensor_spec_find(weights->specs, weights->spec_count, given->name, guess);
    if (weights->specs && index == weights->spec_count)
        return error_set(error, IMUX_NOT_FOUND, "unknown weight '%s', expected one of %zu names such as '%s'",
                         given->name, weights->spec_count, weights->specs[0].name);
    if (!given->name[0])
        return error_set(error, IMUX_INVALID_ARGUMENT, "a weight's name is empty");
    imux_status status = weights->specs ? tensor_check(given, &weights->specs[index], error) : IMUX_OK;
    if (status == IMUX_OK && given->dtype == IMUX_STRING)
        status = tensor_check_strings(given, error);
    return error_within(status, error, "weight '%s'", given->name);
}

static int compare_names(const void *first, const void *second)
{
    return strcmp(*(const char *const *)first, *(const char *const *)second);
}

/* Also fills in `names`, sorted. */
static imux_status check_update(const struct weights *weights, const struct weights_file *update,
                                const char **names, imux_error *error)
{
    size_t count = update->header.count;
    for (size_t i = 0; i < count; i++) {
        TRY(check_one(weights, &update->tensors[i], i, error));
        names[i] = update->tensors[i].name;
    }
    qsort((void *)names, count, sizeof *names, compare_names);
    for (size_t i = 1; i < count; i++)
        if (strcmp(names[i - 1], names[i]) == 0)
            return error_set(error, IMUX_INVALID_ARGUMENT, "weight '%s' is given twice", names[i]);
    return IMUX_OK;
}

/* Checks the update, and lists the saved weights that it leaves alone and then its own. */
static imux_status merge(const struct weights *weights, const struct weights_file *update,
                         imux_tensor *merged, size_t *count, imux_error *error)
{
    const char **names = (const char **)calloc((size_t)update->header.count + 1, sizeof *names);
    if (!names)
        return error_from_errno(error, "cannot allocate an update");
    imux_status status = check_update(weights, update, names, error);
    for (size_t i = 0; merged && status == IMUX_OK && i < weights->saved.header.count; i++) {
        const imux_tensor *saved = &weights->saved.tensors[i];
        if (!bsearch((const void *)&saved->name, (const void *)names, update->header.count, sizeof *names,
                     compare_names))
            merged[(*count)++] = *saved;
    }
    for (size_t i = 0; merged && status == IMUX_OK && i < update->header.count; i++)
        merged[(*count)++] = update->tensors[i];
    free((void *)names);
    return status;
}

static imux_status apply(const struct weights *weights, const struct weights_file *update, imux_error *error)
{
    const struct loaded_model *model = weights->model;
    TRY(fatal_latch_check(model->latch, error));
    error_clear(error);
    return error_adopt(
        error, model->backend.update_weights(model->loaded, update->tensors, update->header.count, error));
}

/* The other model file may be a mistake, and these weights the only copy. */
imux_status weights_set_aside(struct weights *weights, imux_error *error)
{
    char aside[PATH_MAX] = "";
    if (!weights->foreign_version)
        return IMUX_OK;
    TRY(check_place(weights, error));
    text_append(aside, sizeof aside, "%s.old", weights->path);
    if (rename(weights->path, aside) != 0 && errno != ENOENT)
        return error_from_errno(error, "cannot move another model file's weights to '%s'", aside);
    log_line("model '%s' starts with its own weights: version %" PRIu64
             " was for another model file, and is now in '%s'",
             weights->model->config->name, weights->foreign_version, aside);
    weights->foreign_version = 0;
    return IMUX_OK;
}

static imux_status restore(struct weights *weights, imux_error *error)
{
    int file = open(weights->path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return errno == ENOENT || errno == ENAMETOOLONG ? IMUX_OK
                                                        : error_from_errno(error, "cannot read them");
    imux_status status = weights_file_map(&weights->saved, file, error);
    close(file);
    TRY(status);
    if (weights->saved.header.model_hash != weights->model_hash) {
        weights->foreign_version = weights->saved.header.version;
        weights_file_unmap(&weights->saved);
        return IMUX_OK;
    }
    TRY(merge(weights, &weights->saved, NULL, NULL, error));
    TRY(apply(weights, &weights->saved, error));
    weights->version = weights->saved.header.version;
    log_line("model '%s' has version %" PRIu64 " of its weights, from '%s'", weights->model->config->name,
             weights->saved.header.version, weights->path);
    return IMUX_OK;
}

imux_status weights_open(struct loaded_model *model, const struct weights_place *place,
                         struct weights *previous, imux_error *error)
{
    const imux_tensor_spec *specs = NULL;
    size_t count = model->backend.list_weights ? model->backend.list_weights(model->loaded, &specs) : 0;
    if (count == 0 &&
        !(model->config->backend == BACKEND_PYTHON && python_model_takes_weights(model->loaded)))
        return IMUX_OK;
    struct weights *weights = model->weights = calloc(1, sizeof *weights);
    if (!weights)
        return error_from_errno(error, "cannot allocate a model's weights");
    weights->model = model;
    weights->specs = specs;
    weights->spec_count = count;
    weights->place = place;
    model->backend_config.saved_weights = &weights->saved;
    name_files(weights, place->socket);
    TRY(hash_model(weights, error));
    weights_drop_draft(weights);
    if (previous) {
        TRY(check_place(weights, error));
        TRY(weights_save_again(previous, error));
    }
    return error_within(
        restore(weights, error), error,
        "model '%s': saved weights '%s' (stop the broker and delete them to start with the model's own)",
        model->config->name, weights->path);
}

void weights_close(struct weights *weights)
{
    if (weights)
        weights_file_unmap(&weights->saved);
    free(weights);
}

static imux_status write_draft(struct weights *weights, const imux_tensor *merged, size_t count,
                               uint64_t version, imux_error *error)
{
    TRY(check_place(weights, error));
    unlink(weights->draft_path);
    int file = open(weights->draft_path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0)
        return error_from_errno(error, "cannot save the weights in '%s'", weights->draft_path);
    struct weights_header header = {
        .count = (uint32_t)count, .version = version, .model_hash = weights->model_hash};
    imux_status status = weights_file_write(file, header, merged, error);
    if (status == IMUX_OK && fdatasync(file) != 0)
        status = error_from_errno(error, "cannot write the weights");
    if (status == IMUX_OK)
        status = weights_file_map(&weights->draft, file, error);
    if (status != IMUX_OK)
        error_add_context(error, "'%s'", weights->draft_path);
    close(file);
    return status;
}

imux_status weights_draft(struct weights *weights, const struct weights_file *update, imux_error *error)
{
    size_t count = 0;
    TRY(weights_set_aside(weights, error));
    imux_tensor *merged =
        calloc((size_t)weights->saved.header.count + update->header.count + 1, sizeof *merged);
    if (!merged)
        return error_from_errno(error, "cannot allocate an update");
    imux_status status = merge(weights, update, merged, &count, error);
    if (status == IMUX_OK)
        status = write_draft(weights, merged, count, weights->version + 1, error);
    free(merged);
    return status;
}

static imux_status publish_draft(struct weights *weights, imux_error *error)
{
    TRY(check_place(weights, error));
    if (rename(weights->draft_path, weights->path) != 0)
        return error_from_errno(error, "cannot save them in '%s'", weights->path);
    weights->is_file_stale = false;
    return IMUX_OK;
}

/* No result carries the new version before the file does, so a crash in between loses nothing that was seen.
 */
imux_status weights_commit(struct weights *weights, const struct weights_file *update, imux_error *error)
{
    TRY(check_place(weights, error));
    TRY(apply(weights, update, error));
    struct weights_file replaced = weights->saved;
    weights->saved = weights->draft;
    weights->draft = replaced;
    weights->version = weights->saved.header.version;
    weights->is_file_stale = true;
    return error_within(publish_draft(weights, error), error,
                        "the new weights are in use, but are not saved yet");
}

imux_status weights_save_again(struct weights *weights, imux_error *error)
{
    if (weights->version == 0 || (!weights->is_file_stale && access(weights->path, F_OK) == 0))
        return IMUX_OK;
    imux_status status =
        write_draft(weights, weights->saved.tensors, weights->saved.header.count, weights->version, error);
    if (status == IMUX_OK)
        status = publish_draft(weights, error);
    weights_drop_draft(weights);
    return status;
}

void weights_drop_draft(struct weights *weights)
{
    weights_file_unmap(&weights->draft);
    if (check_place(weights, NULL) == IMUX_OK)
        unlink(weights->draft_path);
}
