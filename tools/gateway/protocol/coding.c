#include "tools/gateway/protocol/coding.h"

#include <stdlib.h>
#include <strings.h>
#define ZLIB_CONST
#include <zlib.h>

#include "shared/util/util.h"

/* zlib counts in 32 bits, so it is fed in steps. */
#define STEP (32 * KIB)
enum { GZIP_WRAPPER = 16, EITHER_WRAPPER = 32, MEMORY_LEVEL = 8 };

static const char *const names[] = {"identity", "gzip", "deflate"};

const char *coding_name(enum coding coding)
{
    return names[coding];
}

static bool look_up(const char *word, size_t length, enum coding *coding)
{
    for (*coding = 0; *coding < COUNT_OF(names); ++*coding)
        if (length == strlen(names[*coding]) && strncasecmp(word, names[*coding], length) == 0)
            return true;
    return false;
}

imux_status coding_find(const char *header, enum coding *coding, imux_error *error)
{
    *coding = CODING_IDENTITY;
    if (!header || !*header || look_up(header, strlen(header), coding))
        return IMUX_OK;
    return error_set(error, IMUX_UNSUPPORTED, "Content-Encoding is '%.40s', expected gzip or deflate",
                     header);
}

enum coding coding_choose(const char *header)
{
    enum coding best = CODING_IDENTITY, coding;
    double best_weight = 0;
    for (const char *next = header; next && *(next += strspn(next, ", \t")); next += strcspn(next, ",")) {
        const char *equals = next + strcspn(next, "=,");
        double weight = *equals == '=' ? strtod(equals + 1, NULL) : 1;
        if (look_up(next, strcspn(next, ";, \t"), &coding) && weight > best_weight) {
            best = coding;
            best_weight = weight;
        }
    }
    return best;
}

/* One call of inflate or deflate, which takes what it can of `*left`. */
static int pump(int (*call)(z_streamp, int), z_stream *stream, struct span *left, int flush,
                struct bytes *out)
{
    stream->next_out = (Bytef *)bytes_reserve(out, STEP);
    if (!stream->next_out)
        return Z_MEM_ERROR;
    size_t offered = MIN(left->size, STEP);
    stream->next_in = (const Bytef *)left->data;
    stream->avail_in = (uInt)offered;
    stream->avail_out = STEP;
    int outcome = call(stream, flush);
    *left = (struct span){(const char *)stream->next_in, left->size - (offered - stream->avail_in)};
    out->size += STEP - stream->avail_out;
    return outcome;
}

imux_status coding_expand(struct span packed, size_t limit, struct bytes *out, imux_error *error)
{
    z_stream stream = {0};
    int outcome = inflateInit2(&stream, MAX_WBITS + EITHER_WRAPPER);
    out->expected = limit + STEP;
    while (outcome == Z_OK && out->size <= limit) {
        outcome = pump(inflate, &stream, &packed, Z_NO_FLUSH, out);
        /* A gzip file may have several members. */
        if (outcome == Z_STREAM_END && packed.size)
            outcome = inflateReset(&stream);
    }
    const char *fault = outcome == Z_BUF_ERROR ? "it is cut short"
                        : stream.msg           ? stream.msg
                                               : zError(outcome);
    inflateEnd(&stream);
    TRY(bytes_check(out, error));
    if (out->size > limit)
        return error_set(error, IMUX_OUT_OF_MEMORY, "the body expands to more than %zu bytes (--max-body)",
                         limit);
    return outcome == Z_STREAM_END
               ? IMUX_OK
               : error_set(error, IMUX_INVALID_ARGUMENT, "cannot decompress the body: %s", fault);
}

imux_status coding_compress(enum coding coding, const struct iovec *parts, size_t count, struct bytes *out,
                            imux_error *error)
{
    z_stream stream = {0};
    int outcome = deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED,
                               MAX_WBITS + (coding == CODING_GZIP ? GZIP_WRAPPER : 0), MEMORY_LEVEL,
                               Z_DEFAULT_STRATEGY);
    for (size_t i = 0; i < count; i++)
        for (struct span left = {parts[i].iov_base, parts[i].iov_len}; left.size && outcome == Z_OK;)
            outcome = pump(deflate, &stream, &left, Z_NO_FLUSH, out);
    while (outcome == Z_OK)
        outcome = pump(deflate, &stream, &(struct span){"", 0}, Z_FINISH, out);
    deflateEnd(&stream);
    TRY(bytes_check(out, error));
    return outcome == Z_STREAM_END
               ? IMUX_OK
               : error_set(error, IMUX_SYSTEM_ERROR, "cannot compress the answer: %s", zError(outcome));
}
