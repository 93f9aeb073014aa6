/* HTTP's content codings, through zlib. */
#pragma once

#include <sys/uio.h>

#include "tools/gateway/protocol/bytes.h"

enum coding { CODING_IDENTITY, CODING_GZIP, CODING_DEFLATE };

const char *coding_name(enum coding coding);

/* Takes Content-Encoding, which may be NULL. IMUX_UNSUPPORTED for any other coding. */
imux_status coding_find(const char *header, enum coding *coding, imux_error *error);

/* The one that Accept-Encoding, which may be NULL, likes best. */
enum coding coding_choose(const char *header);

/* Takes either coding. IMUX_OUT_OF_MEMORY as soon as more than `limit` bytes come out. */
imux_status coding_expand(struct span packed, size_t limit, struct bytes *out, imux_error *error);

imux_status coding_compress(enum coding coding, const struct iovec *parts, size_t count, struct bytes *out,
                            imux_error *error);
