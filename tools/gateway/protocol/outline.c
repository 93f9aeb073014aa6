#include "tools/gateway/protocol/outline.h"

#include "tools/gateway/protocol/decimal.h"
#include "tools/gateway/protocol/elements.h"
#include "tools/gateway/protocol/quoting.h"

/* The request, its `inputs`, and one of them. */
enum { TENSOR_DEPTH = 3 };

struct scan {
    const char *next, *end;
    const char *copied; /* up to here the JSON is in `rest`, or cut out */
    int depth;
    struct bytes rest;
};

/* Passes the next string or bracket. What is malformed is left for the parsers to report. */
static imux_status step(struct scan *scan, struct span *string, imux_error *error)
{
    static const bool is_structural[256] = {['"'] = 1, ['['] = 1, [']'] = 1, ['{'] = 1, ['}'] = 1};
    const char *next = scan->next;
    while (next < scan->end - 1 && !is_structural[(unsigned char)*next])
        next++;
    const char *after = *next == '"' ? quoting_skip(next, scan->end) : next + 1;
    if (!after)
        return error_set(error, IMUX_INVALID_ARGUMENT, "the JSON ends inside a string");
    *string = (struct span){next, *next == '"' ? (size_t)(after - next) : 0};
    scan->next = after;
    scan->depth += (*next == '[' || *next == '{') - (*next == ']' || *next == '}');
    if (scan->depth > OUTLINE_MAX_DEPTH || scan->depth < 0)
        return error_set(error, IMUX_INVALID_ARGUMENT,
                         "the JSON's brackets do not match, or are nested more than %d deep",
                         OUTLINE_MAX_DEPTH);
    return IMUX_OK;
}

static bool passes(struct scan *scan, char expected)
{
    while (scan->next < scan->end && elements_is_space(*scan->next))
        scan->next++;
    bool is_there = scan->next < scan->end && *scan->next == expected;
    scan->next += is_there;
    return is_there;
}

static bool is_data(struct span string)
{
    char key[sizeof "\"\\u0064\\u0061\\u0074\\u0061\""];
    size_t length;
    return string.size > 0 && string.size < sizeof key && quoting_read(string, key, &length) && length == 4 &&
           memcmp(key, "data", 4) == 0;
}

static imux_status copy_up_to(struct scan *scan, const char *place, imux_error *error)
{
    size_t size = (size_t)(place - scan->copied);
    if (scan->rest.size + size > OUTLINE_MAX_SIZE)
        return error_set(error, IMUX_OUT_OF_MEMORY,
                         "the JSON takes more than %zu bytes besides its tensors' data", OUTLINE_MAX_SIZE);
    bytes_add(&scan->rest, scan->copied, size);
    return IMUX_OK;
}

static imux_status cut_array(struct scan *scan, struct outline *outline, imux_error *error)
{
    char index[DECIMAL_SIZE] = "";
    struct span string;
    if (!passes(scan, '['))
        return error_set(error, IMUX_INVALID_ARGUMENT, "'data' must be an array");
    if (outline->array_count == IMUX_MAX_INPUTS)
        return error_set(error, IMUX_INVALID_ARGUMENT, "there are more than %d inputs", IMUX_MAX_INPUTS);
    const char *start = scan->next - 1;
    for (scan->depth++; scan->depth > TENSOR_DEPTH && scan->next < scan->end;)
        TRY(step(scan, &string, error));
    if (scan->depth > TENSOR_DEPTH || scan->next[-1] != ']')
        return error_set(error, IMUX_INVALID_ARGUMENT, "a 'data' array lacks its closing bracket");
    TRY(copy_up_to(scan, start, error));
    /* The space keeps whatever follows from becoming part of the index. */
    *decimal_write_unsigned(index, outline->array_count) = ' ';
    bytes_add_text(&scan->rest, index);
    outline->arrays[outline->array_count++] = (struct span){start, (size_t)(scan->next - start)};
    scan->copied = scan->next;
    return IMUX_OK;
}

static imux_status cut_arrays(struct scan *scan, struct outline *outline, imux_error *error)
{
    for (struct span string; scan->next < scan->end;) {
        TRY(step(scan, &string, error));
        /* Only null starts with an n, and it counts as absent. */
        if (scan->depth == TENSOR_DEPTH && is_data(string) && passes(scan, ':') && !passes(scan, 'n'))
            TRY(cut_array(scan, outline, error));
    }
    TRY(copy_up_to(scan, scan->end, error));
    return bytes_check(&scan->rest, error);
}

static imux_status load(struct span json, struct outline *outline, imux_error *error)
{
    json_error_t fault;
    outline->root = json_loadb(json.data, json.size, JSON_REJECT_DUPLICATES, &fault);
    return outline->root ? IMUX_OK
                         : error_set(error, IMUX_INVALID_ARGUMENT, "malformed JSON: %s", fault.text);
}

imux_status outline_parse(struct span json, struct outline *outline, imux_error *error)
{
    struct scan scan = {.next = json.data, .end = json.data + json.size, .copied = json.data};
    outline->array_count = 0;
    imux_status status = cut_arrays(&scan, outline, error);
    if (status == IMUX_OK)
        status = load(bytes_span(&scan.rest), outline, error);
    bytes_free(&scan.rest);
    return status;
}
