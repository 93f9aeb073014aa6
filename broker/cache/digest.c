#include "broker/cache/digest.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "shared/util/error.h"
#include "shared/util/util.h"

struct digest digest_begin(const char *purpose)
{
    struct digest digest;
    SHA256_Init(&digest.state);
    digest_add_text(&digest, purpose);
    return digest;
}

void digest_add_text(struct digest *digest, const char *text)
{
    SHA256_Update(&digest->state, text ?: "", strlen(text ?: "") + 1);
}

void digest_add_status(struct digest *digest, const struct stat *status)
{
    const int64_t facts[] = {(int64_t)status->st_dev, (int64_t)status->st_ino, status->st_size,
                             status->st_mtim.tv_sec,  status->st_mtim.tv_nsec, status->st_ctim.tv_sec,
                             status->st_ctim.tv_nsec};
    SHA256_Update(&digest->state, facts, sizeof facts);
}

imux_status digest_add_file(struct digest *digest, const char *path, imux_error *error)
{
    char bytes[64 * KIB];
    int64_t total = 0;
    ssize_t size = -1;
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    for (; file >= 0 && (size = read(file, bytes, sizeof bytes)) > 0; total += size)
        SHA256_Update(&digest->state, bytes, (size_t)size);
    imux_status status = size == 0 ? IMUX_OK : error_from_errno(error, "cannot read '%s'", path);
    if (file >= 0)
        close(file);
    SHA256_Update(&digest->state, &total, sizeof total);
    return status;
}

struct cache_key digest_end(struct digest *digest)
{
    unsigned char bytes[SHA256_DIGEST_LENGTH];
    struct cache_key key;
    SHA256_Final(bytes, &digest->state);
    for (size_t i = 0; i < sizeof bytes; i++)
        snprintf(&key.text[2 * i], 3, "%02x", bytes[i]);
    return key;
}
