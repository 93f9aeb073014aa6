#include "tools/ctl/values.h"

#include <float.h>
#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>

#include "shared/util/half.h"
#include "shared/util/string_tensor.h"
#include "shared/util/tensor.h"
#include "shared/util/text.h"
#include "shared/util/util.h"
#include "tools/ctl/small_float.h"

enum { MOST_IN_FULL = 1000, EDGE = 3 };

struct printer {
    const imux_tensor *tensor;
    bool as_json, abridges;
    struct strings strings; /* from the element `string_index` on */
    size_t string_index;
};

uint64_t values_bits(const imux_tensor *tensor, size_t index)
{
    unsigned width = dtype_bits(tensor->dtype);
    uint64_t bits = 0;
    memcpy(&bits, (const char *)tensor->data + index * width / 8, (width + 7) / 8);
    return width < 8 ? bits >> (index * width % 8) & ((1U << width) - 1) : bits;
}

/* With the fewest digits that give the same number back. JSON has no numbers that are not finite. */
static void print_real(const struct printer *printer, double value, bool is_double)
{
    char text[32];
    const char *quote = printer->as_json ? "\"" : "";
    if (!isfinite(value)) {
        printf("%s%s%s", quote, isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity", quote);
        return;
    }
    int digits = is_double ? DBL_DIG : FLT_DIG;
    do
        snprintf(text, sizeof text, "%.*g", digits++, value);
    while ((is_double ? strtod(text, NULL) : strtof(text, NULL)) != value);
    printf("%s%s", text, strpbrk(text, ".e") ? "" : ".0");
}

static void print_native_real(const struct printer *printer, size_t index, bool is_double)
{
    const void *data = printer->tensor->data;
    print_real(printer, is_double ? ((const double *)data)[index] : ((const float *)data)[index], is_double);
}

static void print_complex(const struct printer *printer, size_t index, bool is_double)
{
    putchar(printer->as_json ? '[' : '(');
    print_native_real(printer, 2 * index, is_double);
    fputs(", ", stdout);
    print_native_real(printer, 2 * index + 1, is_double);
    putchar(printer->as_json ? ']' : ')');
}

static void print_escaped(const char *text, size_t length, bool as_json)
{
    putchar('"');
    for (size_t size; length > 0; text += size, length -= size) {
        char character[sizeof "\U0010ffff"] = "";
        memcpy(character, text, MIN(length, sizeof character - 1));
        size = text_printable_length(character);
        if (size)
            printf("%s%.*s", *text == '"' || *text == '\\' ? "\\" : "", (int)size, text);
        else
            printf("%s\\x%02x", as_json ? "\\" : "", (unsigned char)*text);
        size += !size;
    }
    putchar('"');
}

/* JSON gets valid UTF-8 exactly. */
static void print_string(struct printer *printer, size_t index)
{
    const char *text = "";
    uint32_t length = 0;
    for (; printer->string_index <= index; printer->string_index++)
        strings_next(&printer->strings, &text, &length);
    json_auto_t *string = printer->as_json ? json_stringn(text, length) : NULL;
    if (string)
        json_dumpf(string, stdout, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
    else
        print_escaped(text, length, printer->as_json);
}

static void print_integer(const imux_tensor *tensor, size_t index)
{
    uint64_t bits = values_bits(tensor, index);
    unsigned unused = 64 - dtype_bits(tensor->dtype);
    if (tensor->dtype == IMUX_BOOL)
        fputs(bits ? "true" : "false", stdout);
    else if (strncmp(dtype_name(tensor->dtype), "int", strlen("int")) == 0)
        printf("%" PRId64, (int64_t)(bits << unused) >> unused);
    else
        printf("%" PRIu64, bits);
}

static void print_element(struct printer *printer, size_t index)
{
    imux_dtype dtype = printer->tensor->dtype;
    if (dtype == IMUX_STRING)
        print_string(printer, index);
    else if (dtype == IMUX_FLOAT32 || dtype == IMUX_FLOAT64)
        print_native_real(printer, index, dtype == IMUX_FLOAT64);
    else if (dtype == IMUX_COMPLEX64 || dtype == IMUX_COMPLEX128)
        print_complex(printer, index, dtype == IMUX_COMPLEX128);
    else if (dtype == IMUX_FLOAT16 || dtype == IMUX_BFLOAT16)
        print_real(printer, half_widen(dtype, (uint16_t)values_bits(printer->tensor, index)), false);
    else if (small_float_is_type(dtype))
        print_real(printer, small_float_widen(dtype, (uint8_t)values_bits(printer->tensor, index)), false);
    else
        print_integer(printer->tensor, index);
}

static void separate(const struct printer *printer, uint32_t depth)
{
    if (printer->as_json || depth + 1 == printer->tensor->rank)
        fputs(", ", stdout);
    else
        printf(",\n%*s", (int)depth + 1, "");
}

/* `index` counts the lists at this depth. */
static void print_list(struct printer *printer, uint32_t depth, size_t index)
{
    if (depth == printer->tensor->rank) {
        print_element(printer, index);
        return;
    }
    size_t length = (size_t)printer->tensor->shape[depth];
    putchar('[');
    for (size_t i = 0; i < length; i++) {
        if (i > 0)
            separate(printer, depth);
        if (printer->abridges && i == EDGE && length > 2 * EDGE) {
            fputs("...", stdout);
            i = length - EDGE - 1;
        } else {
            print_list(printer, depth + 1, index * length + i);
        }
    }
    putchar(']');
}

void values_print(const imux_tensor *tensor, bool as_json)
{
    size_t count = 0;
    tensor_count(tensor, &count, NULL);
    struct printer printer = {
        tensor, as_json, !as_json && count > MOST_IN_FULL, {tensor->data, tensor->size}, 0};
    if (count == 0)
        fputs("[]", stdout);
    else
        print_list(&printer, 0, 0);
}
