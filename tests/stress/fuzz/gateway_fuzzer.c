/*
 * The gateway's parsers. The first byte picks one. Whatever request is accepted is also written out as an
 * answer and read back, and must then have the same tensors.
 */
#include <stdlib.h>

#include "shared/util/tensor.h"
#include "shared/util/util.h"
#include "tools/gateway/protocol/coding.h"
#include "tools/gateway/protocol/decimal.h"
#include "tools/gateway/protocol/elements.h"
#include "tools/gateway/protocol/response.h"
#include "tools/gateway/protocol/route.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void insist(bool condition)
{
    if (!condition)
        abort();
}

static void check_round_trip(const imux_tensor *tensor)
{
    struct bytes text = {.data = NULL};
    imux_tensor copy = *tensor;
    copy.data = NULL;
    insist(elements_write(&text, tensor, NULL) == IMUX_OK);
    insist(elements_measure(bytes_span(&text), &copy, NULL) == IMUX_OK && copy.size == tensor->size);
    copy.data = malloc(copy.size);
    insist(elements_read(bytes_span(&text), &copy, NULL) == IMUX_OK);
    insist(memcmp(copy.data, tensor->data, copy.size) == 0);
    free(copy.data);
    bytes_free(&text);
}

static void answer(const struct request *request)
{
    struct bytes text = {.data = NULL};
    imux_result result = {.outputs = request->inputs, .output_count = request->input_count};
    if (response_write(&text, "model", request, &result, NULL) == IMUX_OK) {
        json_t *document = json_loadb(text.data, text.size, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL);
        insist(json_array_size(json_object_get(document, "outputs")) == request->input_count);
        json_decref(document);
    }
    bytes_free(&text);
    for (size_t i = 0; i < request->input_count; i++)
        if (request->sources[i].array.size)
            check_round_trip(&request->inputs[i]);
}

/* Each input gets a block of exactly its size, which the body's own size must bound. */
static void fill(const struct request *request, struct span binary, size_t body_size)
{
    for (size_t i = 0; i < request->input_count; i++) {
        insist(request->inputs[i].size <= 4 * body_size + 4 &&
               tensor_validate(&request->inputs[i], NULL) == IMUX_OK);
        request->inputs[i].data = malloc(request->inputs[i].size);
    }
    if (request_fill(request, binary, &(imux_error){IMUX_OK}) == IMUX_OK)
        answer(request);
    for (size_t i = 0; i < request->input_count; i++)
        free(request->inputs[i].data);
}

/* A byte of 0 separates the JSON from the binary data. */
static void try_request(struct span body)
{
    struct request request = {.root = NULL};
    imux_error error;
    size_t json_size = strnlen(body.data, body.size), skipped = MIN(json_size + 1, body.size);
    struct span binary = {body.data + skipped, body.size - skipped};
    if (request_parse((struct span){body.data, json_size}, &request, &error) == IMUX_OK &&
        request_check_binary_size(&request, binary.size, &error) == IMUX_OK)
        fill(&request, binary, body.size);
    request_free(&request);
}

static void try_bare_body(struct span body)
{
    const uint8_t *byte = (const uint8_t *)body.data;
    struct request request = {.root = NULL};
    if (body.size < 5)
        return;
    imux_tensor_spec spec = {.name = "x",
                             .dtype = 1 + byte[0] % IMUX_INT2,
                             .rank = byte[1] % 5 - 1,
                             .shape = {byte[2] % 5 - 1, byte[3] % 5 - 1, byte[4] % 5 - 1}};
    if (request_for_bare_body(&(imux_signature){.inputs = &spec, .input_count = 1}, body.size, &request,
                              NULL) == IMUX_OK)
        fill(&request, body, body.size);
    request_free(&request);
}

static void try_compressed(struct span body)
{
    struct bytes packed = {.data = NULL}, plain = {.data = NULL};
    coding_expand(body, 100 * KIB, &plain, NULL);
    bytes_free(&plain);
    insist(coding_compress(CODING_GZIP, &(struct iovec){(void *)body.data, body.size}, 1, &packed, NULL) ==
           IMUX_OK);
    insist(coding_expand(bytes_span(&packed), body.size, &plain, NULL) == IMUX_OK);
    insist(plain.size == body.size && memcmp(plain.data, body.data, body.size) == 0);
    bytes_free(&packed);
    bytes_free(&plain);
}

static void try_text(struct span body)
{
    char *text = strndup(body.data, body.size);
    struct route route;
    struct decimal number;
    if (route_parse(text, &route, NULL) == IMUX_OK)
        insist(strlen(route.model) <= IMUX_MAX_NAME);
    insist(coding_choose(text) <= CODING_DEFLATE);
    const char *end = decimal_read(text, &number);
    if (end) {
        text[end - text] = '\0';
        insist(decimal_to_float(&number) == strtof(text, NULL) &&
               decimal_to_double(&number) == strtod(text, NULL));
    }
    free(text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    struct span body = {(const char *)data + 1, size - 1};
    (data[0] == 'b'   ? try_bare_body
     : data[0] == 'z' ? try_compressed
     : data[0] == 't' ? try_text
                      : try_request)(body);
    return 0;
}
