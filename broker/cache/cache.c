#include "broker/cache/cache.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "broker/cache/folders.h"
#include "broker/cache/trimming.h"
#include "shared/util/error.h"
#include "shared/util/files.h"

#define MANIFEST "@manifest"

/*
 * Reading every file for each load would take longer than the load. So the contents are read only if `stamp`
 * no longer matches, as after any write, a copy, or a reboot. The last also finds what a power cut has lost.
 */
struct manifest {
    struct cache_key key, contents, stamp;
};

struct survey {
    struct digest digest;
    bool reads_contents;
    size_t size;
};

static imux_status survey_file(void *context, const char *path, const char *name, const struct stat *status,
                               imux_error *error)
{
    struct survey *survey = context;
    if (strcmp(name, MANIFEST) == 0)
        return IMUX_OK;
    survey->size += (size_t)status->st_size;
    digest_add_text(&survey->digest, name);
    if (survey->reads_contents)
        return digest_add_file(&survey->digest, path, error);
    digest_add_status(&survey->digest, status);
    return IMUX_OK;
}

static imux_status survey(struct cache_entry *entry, bool reads_contents, struct cache_key *result,
                          imux_error *error)
{
    struct survey survey = {digest_begin("files"), reads_contents, 0};
    if (!reads_contents)
        digest_add_file(&survey.digest, "/proc/sys/kernel/random/boot_id", NULL);
    TRY(folders_walk(entry->folder, survey_file, &survey, error));
    *result = digest_end(&survey.digest);
    entry->size = survey.size;
    return IMUX_OK;
}

static bool are_equal(const struct cache_key *a, const struct cache_key *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

static imux_status write_manifest(const struct cache_entry *entry, const struct manifest *manifest,
                                  imux_error *error)
{
    int file = openat(entry->lock, MANIFEST, O_WRONLY | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0600);
    imux_status status = file >= 0 && write_fully(file, manifest, sizeof *manifest)
                             ? IMUX_OK
                             : error_from_errno(error, "cannot write to '%s'", entry->folder);
    if (file >= 0)
        close(file);
    return status;
}

/* IMUX_INVALID_STATE means that it is damaged. Any other failure may pass. */
static imux_status check(struct cache_entry *entry, imux_error *error)
{
    struct manifest manifest = {0};
    struct cache_key stamp, contents;
    int file = openat(entry->lock, MANIFEST, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0 && errno != ENOENT)
        return error_from_errno(error, "cannot read '%s'", entry->folder);
    bool is_whole = file >= 0 && read(file, &manifest, sizeof manifest) == sizeof manifest &&
                    are_equal(&manifest.key, &entry->key);
    if (file >= 0)
        close(file);
    TRY(survey(entry, false, &stamp, error));
    if (is_whole && are_equal(&stamp, &manifest.stamp))
        return IMUX_OK;
    TRY(survey(entry, true, &contents, error));
    if (!is_whole || !are_equal(&contents, &manifest.contents))
        return error_set(error, IMUX_INVALID_STATE, "'%s' is damaged", entry->folder);
    manifest.stamp = stamp;
    write_manifest(entry, &manifest, NULL);
    return IMUX_OK;
}

/* Whoever removes an entry locks it, so a failure to lock means that it is going. */
static imux_status lock_folder(struct cache_entry *entry, const char *folder, imux_error *error)
{
    struct stat locked, named;
    entry->lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (entry->lock < 0)
        return error_from_errno(error, "cannot open '%s'", folder);
    bool is_locked = flock(entry->lock, LOCK_SH | LOCK_NB) == 0 && fstat(entry->lock, &locked) == 0 &&
                     stat(folder, &named) == 0 && locked.st_ino == named.st_ino;
    if (is_locked && (entry->folder = strdup(folder)))
        return IMUX_OK;
    imux_status status = error_from_errno(error, "cannot lock '%s'", folder);
    close(entry->lock);
    return status;
}

static imux_status find(const char *name, char path[PATH_MAX], imux_error *error)
{
    char root[PATH_MAX];
    TRY(folders_open_cache(CACHE_FOLDER, root, error));
    return folders_join(path, root, name, error);
}

imux_status cache_open(struct cache_entry *entry, const struct cache_key *key, imux_error *error)
{
    char folder[PATH_MAX];
    *entry = (struct cache_entry){.key = *key};
    TRY(find(key->text, folder, error));
    TRY(lock_folder(entry, folder, error));
    imux_status status = check(entry, error);
    if (status == IMUX_OK)
        futimens(entry->lock, NULL);
    else if (status == IMUX_INVALID_STATE)
        cache_discard(entry);
    else
        cache_close(entry);
    return status;
}

imux_status cache_begin(struct cache_entry *draft, imux_error *error)
{
    char folder[PATH_MAX];
    *draft = (struct cache_entry){.folder = NULL};
    TRY(find(CACHE_DRAFT "XXXXXX", folder, error));
    if (!mkdtemp(folder))
        return error_from_errno(error, "cannot make '%s'", folder);
    imux_status status = lock_folder(draft, folder, error);
    if (status != IMUX_OK)
        rmdir(folder);
    return status;
}

static imux_status make_read_only(void *context, const char *path, const char *name,
                                  const struct stat *status, imux_error *error)
{
    (void)context, (void)name, (void)status;
    return chmod(path, 0400) == 0 ? IMUX_OK : error_from_errno(error, "cannot protect '%s'", path);
}

static imux_status publish(struct cache_entry *draft, const struct cache_key *key, struct cache_entry *entry,
                           imux_error *error)
{
    struct manifest manifest;
    char folder[PATH_MAX];
    TRY(folders_walk(draft->folder, make_read_only, NULL, error));
    TRY(survey(draft, false, &manifest.stamp, error));
    TRY(survey(draft, true, &manifest.contents, error));
    manifest.key = key ? *key : manifest.contents;
    if (cache_open(entry, &manifest.key, NULL) == IMUX_OK)
        return IMUX_OK;
    TRY(write_manifest(draft, &manifest, error));
    TRY(find(manifest.key.text, folder, error));
    /* If this fails, another broker has probably been quicker. */
    if (rename(draft->folder, folder) == 0)
        cache_trim_if_due(draft->size);
    return cache_open(entry, &manifest.key, error);
}

imux_status cache_commit(struct cache_entry *draft, const struct cache_key *key, imux_error *error)
{
    struct cache_entry entry = {.folder = NULL};
    imux_status status = publish(draft, key, &entry, error);
    cache_close(draft);
    *draft = entry;
    return status;
}

void cache_close(struct cache_entry *entry)
{
    if (!entry->folder)
        return;
    if (!entry->key.text[0])
        folders_remove(entry->folder);
    close(entry->lock);
    free(entry->folder);
    entry->folder = NULL;
}

void cache_discard(struct cache_entry *entry)
{
    if (entry->folder)
        cache_remove(entry->folder);
    cache_close(entry);
}

bool cache_open_by_text(struct cache_entry *entry, const char *text)
{
    struct cache_key key;
    return text && snprintf(key.text, sizeof key.text, "%s", text) == sizeof key.text - 1 &&
           cache_open(entry, &key, NULL) == IMUX_OK;
}
