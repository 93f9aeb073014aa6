#include <iconv.h>
#include <stdlib.h>
#include <string.h>

#include "shared/util/error.h"
#include "shared/util/string_tensor.h"
#include "shared/util/tensor.h"
#include "shared/util/util.h"
#include "tools/ctl/npy.h"
#include "tools/ctl/npy_header.h"

/* The elements as the file has them, on their way to being a tensor's. */
struct array {
    struct npy_header header;
    size_t count;
    imux_tensor *tensor;
};

/* ml_dtypes calls its float8_e5m2 "f1", and its other types "V". */
static bool is_opaque(const struct npy_header *header)
{
    return header->kind == 'V' || (header->kind == 'f' && header->width == 1);
}

static imux_status check_type(const struct npy_header *header, imux_dtype wanted, imux_error *error)
{
    imux_dtype dtype;
    if (wanted != IMUX_STRING && npy_kind_of(wanted) == 'V' && is_opaque(header) &&
        header->width == (dtype_bits(wanted) + 7) / 8 && (header->kind == 'V' || wanted == IMUX_FLOAT8_E5M2))
        return IMUX_OK;
    if (!npy_header_find_dtype(header, &dtype))
        return error_set(error, IMUX_INVALID_ARGUMENT, "the model takes %s, not NumPy's type '%c%zu'",
                         dtype_name(wanted), header->kind, header->width);
    if (dtype != wanted)
        return error_set(error, IMUX_INVALID_ARGUMENT, "the model takes %s, not %s; convert it with astype",
                         dtype_name(wanted), dtype_name(dtype));
    return IMUX_OK;
}

static imux_status allocate(size_t size, char **bytes, imux_error *error)
{
    *bytes = calloc(MAX(size, 1), 1);
    return *bytes ? IMUX_OK : error_from_errno(error, "cannot hold an array of %zu bytes", size);
}

static void replace_data(imux_tensor *tensor, void *data, size_t size)
{
    free(tensor->data);
    tensor->data = data;
    tensor->size = size;
}

static imux_status read_elements(FILE *file, struct array *array, imux_error *error)
{
    size_t size;
    char *bytes;
    TRY(tensor_count(array->tensor, &array->count, error));
    if (__builtin_mul_overflow(array->count, array->header.width, &size))
        return error_set(error, IMUX_INVALID_ARGUMENT, "the array's size overflows");
    TRY(allocate(size, &bytes, error));
    replace_data(array->tensor, bytes, size);
    size_t got = fread(bytes, 1, size, file);
    if (ferror(file))
        return error_from_errno(error, "cannot read it");
    if (got < size)
        return error_set(error, IMUX_INVALID_ARGUMENT, "the file ends after %zu of the array's %zu bytes",
                         got, size);
    return IMUX_OK;
}

static void swap_bytes(const struct array *array)
{
    char kind = array->header.kind;
    size_t width = array->header.width;
    size_t unit = kind == 'c' ? width / 2 : kind == 'U' ? sizeof(uint32_t) : kind == 'S' ? 1 : width;
    char *bytes = array->tensor->data;
    for (size_t start = 0; start < array->tensor->size; start += unit) {
        for (char *low = bytes + start, *high = low + unit - 1; low < high; low++, high--) {
            char byte = *low;
            *low = *high;
            *high = byte;
        }
    }
}

/* Walks the elements in C's order, keeping each one's place in Fortran's. */
static imux_status transpose(const struct array *array, imux_error *error)
{
    imux_tensor *tensor = array->tensor;
    size_t width = array->header.width, strides[IMUX_MAX_RANK], from = 0;
    int64_t position[IMUX_MAX_RANK] = {0};
    char *bytes;
    TRY(allocate(tensor->size, &bytes, error));
    for (uint32_t i = 0; i < tensor->rank; i++)
        strides[i] = i ? strides[i - 1] * (size_t)tensor->shape[i - 1] : width;
    for (size_t to = 0; to < tensor->size; to += width) {
        memcpy(bytes + to, (char *)tensor->data + from, width);
        for (uint32_t i = tensor->rank; i-- > 0; position[i] = 0) {
            from += strides[i];
            if (++position[i] < tensor->shape[i])
                break;
            from -= strides[i] * (size_t)tensor->shape[i];
        }
    }
    replace_data(tensor, bytes, tensor->size);
    return IMUX_OK;
}

/* NumPy fills a string up with zeros. */
static size_t trimmed_size(const char *text, size_t width, size_t unit)
{
    while (width > 0 && text[width - 1] == '\0')
        width--;
    return align_up(width, unit);
}

/* Returns the end of what it wrote, or NULL. UTF-8 is never longer than UCS-4. */
static char *put_string(const struct array *array, iconv_t encoder, size_t index, char *to)
{
    bool is_unicode = array->header.kind == 'U';
    char *from = (char *)array->tensor->data + index * array->header.width;
    size_t size = trimmed_size(from, array->header.width, is_unicode ? sizeof(uint32_t) : 1), room = size;
    char *text = to + sizeof(uint32_t), *end = text;
    if (!is_unicode)
        end = mempcpy(text, from, size);
    else if (iconv(encoder, &from, &size, &end, &room) == (size_t)-1)
        return NULL;
    strings_put_length(to, (uint32_t)(end - text));
    return end;
}

static imux_status put_strings(const struct array *array, iconv_t encoder, imux_error *error)
{
    char *bytes;
    TRY(allocate(strings_size(array->count, array->tensor->size), &bytes, error));
    char *next = bytes;
    for (size_t i = 0; next && i < array->count; i++)
        next = put_string(array, encoder, i, next);
    replace_data(array->tensor, bytes, next ? (size_t)(next - bytes) : 0);
    return next ? IMUX_OK : error_set(error, IMUX_INVALID_ARGUMENT, "a string has no form in UTF-8");
}

static imux_status convert_strings(const struct array *array, imux_error *error)
{
    iconv_t encoder = iconv_open("UTF-8", "UCS-4LE");
    if (encoder == (iconv_t)-1)
        return error_from_errno(error, "cannot convert strings");
    imux_status status = put_strings(array, encoder, error);
    iconv_close(encoder);
    return status;
}

/* The file has a byte for each element. */
static void pack(const struct array *array, unsigned bits)
{
    uint8_t *bytes = array->tensor->data;
    for (size_t i = 0; i < array->count; i++) {
        unsigned value = bytes[i] & ((1U << bits) - 1), shift = i * bits % 8;
        bytes[i * bits / 8] = (shift ? bytes[i * bits / 8] : 0) | value << shift;
    }
    array->tensor->size = (array->count * bits + 7) / 8;
}

static imux_status read_array(FILE *file, imux_tensor *tensor, imux_error *error)
{
    struct array array = {.tensor = tensor};
    TRY(npy_header_read(file, &array.header, error));
    TRY(check_type(&array.header, tensor->dtype, error));
    tensor->rank = array.header.rank;
    memcpy(tensor->shape, array.header.shape, sizeof tensor->shape);
    TRY(read_elements(file, &array, error));
    if (array.header.is_big_endian)
        swap_bytes(&array);
    if (array.header.is_fortran)
        TRY(transpose(&array, error));
    if (dtype_bits(tensor->dtype) < 8)
        pack(&array, dtype_bits(tensor->dtype));
    return tensor->dtype == IMUX_STRING ? convert_strings(&array, error) : IMUX_OK;
}

imux_status npy_read(const char *path, imux_dtype dtype, imux_tensor *tensor, imux_error *error)
{
    *tensor = (imux_tensor){.name = tensor->name, .dtype = dtype};
    FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "rbe");
    if (!file)
        return error_from_errno(error, "cannot open '%s'", path);
    imux_status status = read_array(file, tensor, error);
    if (file != stdin)
        fclose(file);
    return error_within(status, error, "%s", path);
}
