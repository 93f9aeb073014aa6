/* SHA-256, for the cache's keys. */
#pragma once

/* The newer interface loads a config file and providers, which take 2 MiB. */
#define OPENSSL_API_COMPAT 10101

#include <openssl/sha.h>
#include <sys/stat.h>

#include "shared/abi/public_types.h"

struct digest {
    SHA256_CTX state;
};

/* In hexadecimal. */
struct cache_key {
    char text[2 * SHA256_DIGEST_LENGTH + 1];
};

/* `purpose` keeps the keys of different kinds of entries apart. */
struct digest digest_begin(const char *purpose);

/* With its terminator, so that two texts cannot pass for one. NULL counts as empty. */
void digest_add_text(struct digest *digest, const char *text);

/* What changes whenever a file is written or replaced: its inode, its size and its times. */
void digest_add_status(struct digest *digest, const struct stat *status);

imux_status digest_add_file(struct digest *digest, const char *path, imux_error *error);

struct cache_key digest_end(struct digest *digest);
