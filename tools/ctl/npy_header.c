/* After the magic and a length comes Python: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), } */
#include "tools/ctl/npy_header.h"

#include <inttypes.h>
#include <string.h>

#include "shared/util/parse.h"
#include "shared/util/tensor.h"
#include "shared/util/text.h"
#include "shared/util/util.h"

#define MAGIC "\x93NUMPY"
#define BLANKS " \t\r\n"

enum { MAGIC_SIZE = sizeof MAGIC - 1, MAX_HEADER = 65535, HEADER_ALIGNMENT = 64, UCS4_SIZE = 4 };

static const char kinds[] = {
    [IMUX_BOOL] = 'b',      [IMUX_INT8] = 'i',       [IMUX_INT16] = 'i',   [IMUX_INT32] = 'i',
    [IMUX_INT64] = 'i',     [IMUX_UINT8] = 'u',      [IMUX_UINT16] = 'u',  [IMUX_UINT32] = 'u',
    [IMUX_UINT64] = 'u',    [IMUX_FLOAT16] = 'f',    [IMUX_FLOAT32] = 'f', [IMUX_FLOAT64] = 'f',
    [IMUX_COMPLEX64] = 'c', [IMUX_COMPLEX128] = 'c',
};

char npy_kind_of(imux_dtype dtype)
{
    return (size_t)dtype < COUNT_OF(kinds) && kinds[dtype] ? kinds[dtype] : 'V';
}

bool npy_header_find_dtype(const struct npy_header *header, imux_dtype *dtype)
{
    for (*dtype = 0; *dtype < COUNT_OF(kinds); ++*dtype)
        if (kinds[*dtype] == header->kind && dtype_bits(*dtype) == 8 * header->width)
            return true;
    *dtype = IMUX_STRING;
    return header->kind == 'S' || header->kind == 'U';
}

static imux_status refuse(imux_error *error, const char *reason)
{
    return error_set(error, IMUX_INVALID_ARGUMENT, "%s", reason);
}

static bool skip(const char **next, const char *word)
{
    *next += strspn(*next, BLANKS);
    bool is_there = strncmp(*next, word, strlen(word)) == 0;
    *next += is_there ? strlen(word) : 0;
    return is_there;
}

static bool take_string(const char **next, char *string, size_t capacity)
{
    const char *quote = skip(next, "'") ? "'" : skip(next, "\"") ? "\"" : NULL;
    size_t length = quote ? strcspn(*next, quote) : capacity;
    if (length >= capacity)
        return false;
    snprintf(string, capacity, "%.*s", (int)length, *next);
    *next += length;
    return skip(next, quote);
}

static imux_status parse_type(const char **next, struct npy_header *header, imux_error *error)
{
    char text[32];
    int64_t size;
    if (!take_string(next, text, sizeof text))
        return refuse(error, "a structured array is no tensor; save each field by itself");
    const char *kind = text + (text[0] && strchr("<>|=", text[0]));
    if (*kind == 'O')
        return refuse(
            error, "the array holds pickled Python objects; save text as a fixed-width str or bytes array");
    if (!*kind || !strchr("biufcSUV", *kind) ||
        parse_number(kind + 1, 1, INT32_MAX / UCS4_SIZE, &size, NULL) != IMUX_OK)
        return error_set(error, IMUX_INVALID_ARGUMENT, "no tensor has NumPy's type '%s'", text);
    header->kind = *kind;
    header->width = (size_t)size * (*kind == 'U' ? UCS4_SIZE : 1);
    header->is_big_endian = text[0] == '>';
    return IMUX_OK;
}

static imux_status parse_shape(const char **next, struct npy_header *header, imux_error *error)
{
    if (!skip(next, "("))
        return refuse(error, "the header's shape is not a tuple");
    for (header->rank = 0; !skip(next, ")"); header->rank++) {
        size_t length = strspn(*next, "0123456789");
        char digits[32];
        if (header->rank == IMUX_MAX_RANK)
            return error_set(error, IMUX_INVALID_ARGUMENT, "a tensor has at most %d dimensions",
                             IMUX_MAX_RANK);
        snprintf(digits, sizeof digits, "%.*s", (int)length, *next);
        if (parse_number(digits, 0, INT64_MAX, &header->shape[header->rank], NULL) != IMUX_OK)
            return refuse(error, "the header's shape is malformed");
        *next += length;
        skip(next, "L"); /* from Python 2 */
        skip(next, ",");
    }
    return IMUX_OK;
}

static imux_status parse_order(const char **next, struct npy_header *header, imux_error *error)
{
    header->is_fortran = skip(next, "True");
    return header->is_fortran || skip(next, "False") ? IMUX_OK
                                                     : refuse(error, "the header's order is malformed");
}

static imux_status parse(const char *next, struct npy_header *header, imux_error *error)
{
    static const char *const keys[] = {"descr", "fortran_order", "shape", NULL};
    static imux_status (*const parsers[])(const char **, struct npy_header *,
                                          imux_error *) = {parse_type, parse_order, parse_shape};
    unsigned seen = 0;
    for (bool is_open = skip(&next, "{"); !is_open || !skip(&next, "}"); skip(&next, ",")) {
        char key[32];
        int64_t index;
        if (!is_open || !take_string(&next, key, sizeof key) ||
            parse_word(key, keys, &index, NULL) != IMUX_OK || !skip(&next, ":"))
            return refuse(error, "the header is malformed");
        TRY(parsers[index](&next, header, error));
        seen |= 1U << index;
    }
    return seen + 1 == 1U << COUNT_OF(parsers) ? IMUX_OK
                                               : refuse(error, "the header lacks a type, order or shape");
}

static imux_status read_version(FILE *file, int *version, imux_error *error)
{
    unsigned char start[MAGIC_SIZE + 2] = {0};
    bool is_whole = fread(start, sizeof start, 1, file) == 1;
    if (ferror(file))
        return error_from_errno(error, "cannot read it");
    if (memcmp(start, "PK", 2) == 0)
        return refuse(error, "this is an archive, such as .npz; save each array with numpy.save");
    if (!is_whole || memcmp(start, MAGIC, MAGIC_SIZE) != 0)
        return refuse(error, "this is not a .npy file");
    *version = start[MAGIC_SIZE];
    if (*version < 1 || *version > 3)
        return error_set(error, IMUX_UNSUPPORTED, "version %d of the .npy format is unknown", *version);
    return IMUX_OK;
}

imux_status npy_header_read(FILE *file, struct npy_header *header, imux_error *error)
{
    char text[MAX_HEADER + 1];
    uint32_t length = 0;
    int version = 0;
    TRY(read_version(file, &version, error));
    if (fread(&length, version == 1 ? 2 : 4, 1, file) != 1 || length > MAX_HEADER ||
        fread(text, 1, length, file) != length)
        return refuse(error, "the header is cut short, or longer than any tensor's");
    text[length] = '\0';
    *header = (struct npy_header){0};
    return parse(text, header, error);
}

void npy_header_write(FILE *file, const struct npy_header *header)
{
    char text[512] = "";
    text_append(text, sizeof text, "{'descr': '<%c%zu', 'fortran_order': False, 'shape': (", header->kind,
                header->width / (header->kind == 'U' ? UCS4_SIZE : 1));
    for (uint32_t i = 0; i < header->rank; i++)
        text_append(text, sizeof text, "%" PRId64 ", ", header->shape[i]);
    text_append(text, sizeof text, ")}");
    size_t before = MAGIC_SIZE + 2 + sizeof(uint16_t);
    int length = (int)(align_up(before + strlen(text) + 1, HEADER_ALIGNMENT) - before);
    fprintf(file, "%s%c%c%c%c%-*s\n", MAGIC, 1, 0, length % 256, length / 256, length - 1, text);
}
