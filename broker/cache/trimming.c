#include "broker/cache/trimming.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

#include "broker/cache/folders.h"
#include "shared/util/util.h"

/* The bound is the lesser of this size and this share of the file system. */
#define MOST_BYTES (16 * GIB)
enum { DISK_SHARE = 10 };

/* An entry counts as this much at least, which also bounds their number. */
#define LEAST_ENTRY MIB

/* A trim reads every entry's size, so it waits for this long, unless the cache grows by this share of its
 * bound. */
enum { PERIOD_SECONDS = 600, GROWTH_SHARE = 16 };

/* The file whose time is that of the last trim. */
#define MARKER "trimmed"

/* A draft is locked a moment after it is made. One that is older, and not locked, is a dead broker's. */
enum { DRAFT_SECONDS = 60 };

struct candidate {
    const char *name;
    time_t opened;
    size_t size;
};

void cache_remove(const char *folder)
{
    char aside[PATH_MAX];
    snprintf(aside, sizeof aside, "%.*s" CACHE_DRAFT "XXXXXX", (int)(basename(folder) - folder), folder);
    bool is_made = mkdtemp(aside);
    if (!is_made || rename(folder, aside) != 0)
        folders_remove(folder);
    if (is_made)
        folders_remove(aside);
}

static bool remove_unless_open(const char *folder)
{
    int lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool is_unused = lock >= 0 && flock(lock, LOCK_EX | LOCK_NB) == 0;
    if (is_unused)
        cache_remove(folder);
    if (lock >= 0)
        close(lock);
    return is_unused;
}

static imux_status add_size(void *total, const char *path, const char *name, const struct stat *status,
                            imux_error *error)
{
    (void)path, (void)name, (void)error;
    *(size_t *)total += (size_t)status->st_size;
    return IMUX_OK;
}

/* Its size is 0 unless it is an entry. */
static struct candidate examine(const char *root, const char *name)
{
    char folder[PATH_MAX];
    struct stat status;
    size_t size = 0;
    if (name[0] == '.' || folders_join(folder, root, name, NULL) != IMUX_OK || lstat(folder, &status) != 0 ||
        !S_ISDIR(status.st_mode))
        return (struct candidate){.size = 0};
    if (strncmp(name, CACHE_DRAFT, strlen(CACHE_DRAFT)) == 0) {
        if (status.st_mtime < time(NULL) - DRAFT_SECONDS)
            remove_unless_open(folder);
        return (struct candidate){.size = 0};
    }
    folders_walk(folder, add_size, &size, NULL);
    return (struct candidate){name, status.st_mtime, MAX(size, LEAST_ENTRY)};
}

static int compare_ages(const void *a, const void *b)
{
    time_t first = ((const struct candidate *)a)->opened, second = ((const struct candidate *)b)->opened;
    return (first > second) - (first < second);
}

static void trim_among(const char *root, struct dirent *const *names, size_t count, size_t bound)
{
    char folder[PATH_MAX];
    size_t total = 0;
    struct candidate *candidates = calloc(count, sizeof *candidates);
    if (!candidates)
        return;
    for (size_t i = 0; i < count; i++)
        total += (candidates[i] = examine(root, names[i]->d_name)).size;
    qsort(candidates, count, sizeof *candidates, compare_ages);
    for (const struct candidate *oldest = candidates; oldest < candidates + count && total > bound; oldest++)
        if (oldest->size && folders_join(folder, root, oldest->name, NULL) == IMUX_OK &&
            remove_unless_open(folder))
            total -= oldest->size;
    free(candidates);
}

static void trim(const char *root, size_t bound)
{
    struct dirent **names;
    int count = scandir(root, &names, NULL, NULL);
    if (count <= 0)
        return;
    trim_among(root, names, (size_t)count, bound);
    while (count > 0)
        free(names[--count]);
    free((void *)names);
}

void cache_trim_if_due(size_t added)
{
    static size_t growth;
    char root[PATH_MAX], marker[PATH_MAX];
    struct statvfs disk;
    struct stat last;
    if (folders_open_cache(CACHE_FOLDER, root, NULL) != IMUX_OK ||
        folders_join(marker, root, MARKER, NULL) != IMUX_OK || statvfs(root, &disk) != 0)
        return;
    size_t bound = MIN(disk.f_blocks * disk.f_frsize / DISK_SHARE, MOST_BYTES);
    growth += MAX(added, LEAST_ENTRY);
    if (growth < bound / GROWTH_SHARE && stat(marker, &last) == 0 &&
        labs(time(NULL) - last.st_mtime) < PERIOD_SECONDS)
        return;
    growth = 0;
    int file = open(marker, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NONBLOCK, 0600);
    if (file >= 0)
        close(file);
    trim(root, bound);
}
