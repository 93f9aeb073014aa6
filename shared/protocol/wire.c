#include "shared/protocol/wire.h"

#include "shared/util/error.h"

/* Follows a tensor's name, and precedes its shape. */
struct tensor_fields {
    uint8_t dtype, memory, rank, unused;
    uint32_t buffer;
    uint64_t offset, size;
};

/* Follows a spec's name, and precedes a length and a symbol for each dimension. */
struct spec_fields {
    uint8_t dtype, optional;
    int16_t rank;
};

void wire_put_string(struct wire_writer *writer, const char *text)
{
    wire_put(writer, text, strlen(text) + 1);
}

const char *wire_get_string(struct wire_reader *reader, size_t max_length)
{
    size_t length = reader->broken ? 0 : strnlen(reader->next, reader->left);
    reader->broken |= length == reader->left || length > max_length;
    if (reader->broken)
        return "";
    const char *text = reader->next;
    reader->next += length + 1;
    reader->left -= length + 1;
    return text;
}

void wire_put_tensor(struct wire_writer *writer, const imux_tensor *tensor, struct wire_place place)
{
    struct tensor_fields fields = {.dtype = (uint8_t)tensor->dtype,
                                   .memory = (uint8_t)tensor->memory,
                                   .rank = (uint8_t)tensor->rank,
                                   .buffer = place.buffer,
                                   .offset = place.offset,
                                   .size = tensor->size};
    wire_put_string(writer, tensor->name);
    wire_put(writer, &fields, sizeof fields);
    for (uint32_t i = 0; i < tensor->rank; i++)
        wire_put(writer, &tensor->shape[i], sizeof tensor->shape[i]);
}

void wire_get_tensor(struct wire_reader *reader, imux_tensor *tensor, struct wire_place *place)
{
    struct tensor_fields fields;
    tensor->name = wire_get_string(reader, IMUX_MAX_NAME);
    wire_get(reader, &fields, sizeof fields);
    reader->broken |= fields.rank > IMUX_MAX_RANK || fields.memory > IMUX_DEVICE;
    tensor->dtype = fields.dtype;
    tensor->memory = reader->broken ? IMUX_HOST : fields.memory;
    tensor->rank = reader->broken ? 0 : fields.rank;
    tensor->size = fields.size;
    tensor->data = NULL;
    tensor->buffer = NULL;
    for (uint32_t i = 0; i < tensor->rank; i++)
        wire_get(reader, &tensor->shape[i], sizeof tensor->shape[i]);
    *place = (struct wire_place){.offset = fields.offset, .buffer = fields.buffer};
}

void wire_put_spec(struct wire_writer *writer, const imux_tensor_spec *spec)
{
    struct spec_fields fields = {(uint8_t)spec->dtype, spec->optional, (int16_t)spec->rank};
    wire_put_string(writer, spec->name);
    wire_put(writer, &fields, sizeof fields);
    for (int32_t i = 0; i < spec->rank; i++) {
        wire_put(writer, &spec->shape[i], sizeof spec->shape[i]);
        wire_put_string(writer, spec->symbols[i] ? spec->symbols[i] : "");
    }
}

void wire_get_spec(struct wire_reader *reader, imux_tensor_spec *spec)
{
    struct spec_fields fields;
    *spec = (imux_tensor_spec){.name = wire_get_string(reader, IMUX_MAX_NAME)};
    wire_get(reader, &fields, sizeof fields);
    reader->broken |= fields.rank < IMUX_ANY || fields.rank > IMUX_MAX_RANK;
    spec->dtype = fields.dtype;
    spec->optional = fields.optional;
    spec->rank = reader->broken ? 0 : fields.rank;
    for (int32_t i = 0; i < spec->rank; i++) {
        wire_get(reader, &spec->shape[i], sizeof spec->shape[i]);
        const char *symbol = wire_get_string(reader, SIZE_MAX);
        spec->symbols[i] = symbol[0] ? symbol : NULL;
    }
}

void wire_put_success(struct wire_writer *writer)
{
    wire_put_u32(writer, IMUX_OK);
}

void wire_put_failure(struct wire_writer *writer, const imux_error *error)
{
    wire_put_u32(writer, error->status);
    wire_put_string(writer, error->message);
}

imux_status wire_get_outcome(struct wire_reader *reader, imux_error *error)
{
    imux_status status = wire_get_u32(reader);
    if (status == IMUX_OK)
        return IMUX_OK;
    if (!status_is_known(status))
        return error_set(error, IMUX_PROTOCOL_ERROR, "the broker sent the unknown status %u", status);
    return error_set(error, status, "%s", wire_get_string(reader, IMUX_MAX_MESSAGE));
}

const char *wire_find_completion(const char *arena, size_t slot, size_t *size)
{
    const char *body = arena + wire_body_offset(slot);
    uint32_t whole = atomic_load_explicit((const _Atomic uint32_t *)(const void *)body, memory_order_relaxed);
    *size = whole > sizeof whole && whole <= WIRE_MAX_RECORD ? whole - sizeof whole : 0;
    return body + sizeof whole;
}

bool wire_arena_contains(const struct wire_arena *arena, uint64_t offset, uint64_t size)
{
    uint64_t end = wire_arena_size(arena);
    return offset >= arena->input.offset && offset <= end && size <= end - offset;
}
