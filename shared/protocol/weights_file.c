#include "shared/protocol/weights_file.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "shared/protocol/wire.h"
#include "shared/util/error.h"
#include "shared/util/files.h"
#include "shared/util/tensor.h"
#include "shared/util/util.h"

_Static_assert(sizeof(struct weights_header) % TENSOR_ALIGNMENT == 0, "what follows it is aligned");

static bool write_padded(int file, const void *bytes, size_t size)
{
    static const char zeros[TENSOR_ALIGNMENT];
    return write_fully(file, bytes, size) &&
           write_fully(file, zeros, align_up(size, TENSOR_ALIGNMENT) - size);
}

static bool write_tensor(int file, const imux_tensor *tensor)
{
    char description[KIB];
    struct wire_writer writer = {description, sizeof description, 0};
    wire_put_tensor(&writer, tensor, (struct wire_place){0});
    return write_padded(file, description, writer.size) && write_padded(file, tensor->data, tensor->size);
}

imux_status weights_file_write(int file, struct weights_header header, const imux_tensor *tensors,
                               imux_error *error)
{
    header.wire_version = WIRE_VERSION;
    bool is_written = write_fully(file, &header, sizeof header);
    for (size_t i = 0; is_written && i < header.count; i++)
        is_written = write_tensor(file, &tensors[i]);
    return is_written ? IMUX_OK : error_from_errno(error, "cannot write the weights");
}

static imux_status malformed(imux_error *error)
{
    return error_set(error, IMUX_PROTOCOL_ERROR, "the list of weights is malformed");
}

/* Passes over `size` bytes and then any padding, and returns where they start. */
static const char *skip(struct wire_reader *reader, size_t size)
{
    const char *start = reader->next;
    size_t padded = align_up((uintptr_t)start + size, TENSOR_ALIGNMENT) - (uintptr_t)start;
    reader->broken |= size > reader->left || padded > reader->left;
    if (!reader->broken) {
        reader->next += padded;
        reader->left -= padded;
    }
    return start;
}

static bool read_tensor(struct wire_reader *reader, imux_tensor *tensor)
{
    struct wire_place unused;
    wire_get_tensor(reader, tensor, &unused);
    skip(reader, 0);
    tensor->data = (void *)skip(reader, tensor->size);
    return !reader->broken && tensor->memory == IMUX_HOST && tensor_validate(tensor, NULL) == IMUX_OK;
}

imux_status weights_file_read_header(struct weights_header *header, int file, imux_error *error)
{
    bool is_sound = pread(file, header, sizeof *header, 0) == sizeof *header &&
                    header->wire_version == WIRE_VERSION && header->count <= MAX_WEIGHTS &&
                    !header->model[IMUX_MAX_NAME];
    return is_sound ? IMUX_OK : malformed(error);
}

static imux_status read_all(struct weights_file *weights, imux_error *error)
{
    struct wire_reader reader = {weights->mapping, weights->size, false};
    skip(&reader, sizeof weights->header);
    if (!(weights->tensors = calloc(weights->header.count + 1, sizeof *weights->tensors)))
        return error_from_errno(error, "cannot allocate a list of weights");
    for (size_t i = 0; i < weights->header.count; i++)
        if (!read_tensor(&reader, &weights->tensors[i]))
            return malformed(error);
    return wire_finished(&reader) ? IMUX_OK : malformed(error);
}

imux_status weights_file_map(struct weights_file *weights, int file, imux_error *error)
{
    struct stat facts;
    *weights = (struct weights_file){.mapping = NULL};
    struct weights_header header;
    TRY(weights_file_read_header(&header, file, error));
    if (fstat(file, &facts) != 0)
        return malformed(error);
    void *mapping = mmap(NULL, (size_t)facts.st_size, PROT_READ, MAP_PRIVATE, file, 0);
    if (mapping == MAP_FAILED)
        return error_from_errno(error, "cannot map the weights");
    *weights = (struct weights_file){.header = header, .mapping = mapping, .size = (size_t)facts.st_size};
    imux_status status = read_all(weights, error);
    if (status != IMUX_OK)
        weights_file_unmap(weights);
    return status;
}

void weights_file_unmap(struct weights_file *weights)
{
    if (weights->mapping)
        munmap(weights->mapping, weights->size);
    free(weights->tensors);
    *weights = (struct weights_file){.mapping = NULL};
}
