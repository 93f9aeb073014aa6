/* Writing and reading whole files. */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* All of it, or false with errno set. */
static inline bool write_fully(int file, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t written = write(file, (const char *)bytes + done, size - done);
        if (written < 0 && errno != EINTR)
            return false;
        done += written > 0 ? (size_t)written : 0;
    }
    return true;
}

/* A new file that only this user can read. False, with errno set, on failure. */
static inline bool file_create(const char *path, const void *bytes, size_t size)
{
    int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    bool is_written = file >= 0 && write_fully(file, bytes, size);
    return (file < 0 || close(file) == 0) && is_written;
}

struct mapped_file {
    void *bytes; /* NULL if it is empty or cannot be read */
    size_t size;
    struct stat status;
};

static inline struct mapped_file file_map(const char *path)
{
    struct mapped_file mapped = {.bytes = NULL};
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return mapped;
    void *bytes = fstat(file, &mapped.status) == 0
                      ? mmap(NULL, (size_t)mapped.status.st_size, PROT_READ, MAP_PRIVATE, file, 0)
                      : MAP_FAILED;
    close(file);
    if (bytes != MAP_FAILED) {
        mapped.bytes = bytes;
        mapped.size = (size_t)mapped.status.st_size;
    }
    return mapped;
}

/* Like file_map, for a file that someone may truncate meanwhile, which would make a mapping of it crash. */
static inline struct mapped_file file_read(const char *path)
{
    struct mapped_file copy = {.bytes = NULL};
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return copy;
    size_t size = fstat(file, &copy.status) == 0 ? (size_t)copy.status.st_size : 0, done = 0;
    char *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (ssize_t count; bytes != MAP_FAILED && (count = read(file, bytes + done, size - done)) > 0;)
        done += (size_t)count;
    close(file);
    if (bytes != MAP_FAILED && done < size)
        munmap(bytes, size);
    else if (bytes != MAP_FAILED)
        copy = (struct mapped_file){bytes, size, copy.status};
    return copy;
}

static inline void file_unmap(const struct mapped_file *mapped)
{
    if (mapped->bytes)
        munmap(mapped->bytes, mapped->size);
}
