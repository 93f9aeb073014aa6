#include <errno.h>
#include <iconv.h>
#include <string.h>

#include "shared/util/error.h"
#include "shared/util/string_tensor.h"
#include "shared/util/tensor.h"
#include "shared/util/util.h"
#include "tools/ctl/npy.h"
#include "tools/ctl/npy_header.h"
#include "tools/ctl/values.h"

/* Writes UTF-8 as UCS-4, or with no `file` only measures that. SIZE_MAX if the text is not UTF-8. */
static size_t decode(iconv_t decoder, const char *text, size_t left, FILE *file)
{
    size_t total = 0;
    for (char *next = (char *)text; left > 0;) {
        char piece[4 * KIB], *end = piece;
        if (iconv(decoder, &next, &left, &end, &(size_t){sizeof piece}) == (size_t)-1 && errno != E2BIG)
            return SIZE_MAX;
        if (file)
            fwrite(piece, 1, (size_t)(end - piece), file);
        total += (size_t)(end - piece);
    }
    return total;
}

static imux_status measure_strings(const imux_tensor *tensor, iconv_t decoder, struct npy_header *header,
                                   imux_error *error)
{
    size_t as_bytes = 1, as_unicode = sizeof(uint32_t);
    const char *text;
    uint32_t length;
    for (struct strings strings = {tensor->data, tensor->size}; strings_next(&strings, &text, &length);) {
        if (length > 0 && text[length - 1] == '\0')
            return error_set(error, IMUX_UNSUPPORTED,
                             "a string ends in a zero byte, which NumPy would drop; use --json");
        size_t decoded = decode(decoder, text, length, NULL);
        as_bytes = MAX(as_bytes, length);
        as_unicode = MAX(as_unicode, decoded);
    }
    header->kind = as_unicode == SIZE_MAX ? 'S' : 'U';
    header->width = as_unicode == SIZE_MAX ? as_bytes : as_unicode;
    return IMUX_OK;
}

static void write_strings(FILE *file, const imux_tensor *tensor, iconv_t decoder,
                          const struct npy_header *header)
{
    const char *text;
    uint32_t length;
    for (struct strings strings = {tensor->data, tensor->size}; strings_next(&strings, &text, &length);) {
        size_t size =
            header->kind == 'U' ? decode(decoder, text, length, file) : fwrite(text, 1, length, file);
        for (; size < header->width; size++)
            putc_unlocked('\0', file);
    }
}

static void write_numbers(FILE *file, const imux_tensor *tensor, size_t count)
{
    if (dtype_bits(tensor->dtype) >= 8 && count > 0)
        fwrite(tensor->data, 1, tensor->size, file);
    for (size_t i = 0; dtype_bits(tensor->dtype) < 8 && i < count; i++)
        putc_unlocked((int)values_bits(tensor, i), file);
}

static imux_status save(const char *path, const imux_tensor *tensor, iconv_t decoder, imux_error *error)
{
    struct npy_header header = {npy_kind_of(tensor->dtype), (dtype_bits(tensor->dtype) + 7) / 8,
                                .rank = tensor->rank};
    size_t count;
    memcpy(header.shape, tensor->shape, sizeof header.shape);
    TRY(tensor_count(tensor, &count, error));
    if (tensor->dtype == IMUX_STRING)
        TRY(measure_strings(tensor, decoder, &header, error));
    FILE *file = fopen(path, "wbe");
    if (!file)
        return error_from_errno(error, "cannot create '%s'", path);
    npy_header_write(file, &header);
    if (tensor->dtype == IMUX_STRING)
        write_strings(file, tensor, decoder, &header);
    else
        write_numbers(file, tensor, count);
    bool has_failed = ferror(file);
    return fclose(file) != 0 || has_failed ? error_from_errno(error, "cannot write '%s'", path) : IMUX_OK;
}

imux_status npy_write(const char *path, const imux_tensor *tensor, imux_error *error)
{
    iconv_t decoder = iconv_open("UCS-4LE", "UTF-8");
    if (decoder == (iconv_t)-1)
        return error_from_errno(error, "cannot convert strings");
    imux_status status = save(path, tensor, decoder, error);
    iconv_close(decoder);
    return status;
}
