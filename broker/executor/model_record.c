#include "broker/executor/model_record.h"

#include <stdlib.h>

#include "shared/protocol/wire.h"
#include "shared/util/error.h"

/* A writer without bytes only measures, and then nothing changes. */
static void *keep(struct wire_writer *block, const void *value, size_t size)
{
    block->size = align_up(block->size, sizeof(void *));
    void *kept = block->bytes ? block->bytes + block->size : (void *)value;
    if (block->bytes)
        wire_put(block, value, size);
    else
        block->size += size;
    return kept;
}

static void keep_text(struct wire_writer *block, const char **text)
{
    const char *kept = *text ? keep(block, *text, strlen(*text) + 1) : NULL;
    if (block->bytes)
        *text = kept;
}

static imux_tensor_spec *keep_specs(struct wire_writer *block, const imux_tensor_spec *specs, size_t count)
{
    imux_tensor_spec *kept = keep(block, specs, count * sizeof *specs);
    for (size_t i = 0; i < count; i++) {
        keep_text(block, &kept[i].name);
        for (int32_t d = 0; d < kept[i].rank; d++)
            keep_text(block, &kept[i].symbols[d]);
    }
    return kept;
}

static void keep_all(struct wire_writer *block, struct loaded_model *model)
{
    imux_signature *signature = &model->signature;
    signature->inputs = keep_specs(block, signature->inputs, signature->input_count);
    signature->outputs = keep_specs(block, signature->outputs, signature->output_count);
    imux_option *pairs = keep(block, model->metadata, model->metadata_count * sizeof *pairs);
    for (size_t i = 0; i < model->metadata_count; i++) {
        keep_text(block, &pairs[i].key);
        keep_text(block, &pairs[i].value);
    }
    model->metadata = pairs;
    keep_text(block, &model->placement.provider);
    keep_text(block, &model->placement.why_cpu);
    keep_text(block, &model->backend.name);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp((*(const imux_tensor_spec *const *)a)->name, (*(const imux_tensor_spec *const *)b)->name);
}

imux_status model_record_make(struct loaded_model *model, imux_error *error)
{
    size_t count = model->signature.input_count, index_size = count * sizeof(imux_tensor_spec *);
    struct wire_writer block = {.size = index_size};
    keep_all(&block, model);
    block = (struct wire_writer){calloc(1, block.size), block.size, index_size};
    if (!(model->record = block.bytes))
        return error_from_errno(error, "cannot copy its signature");
    keep_all(&block, model);
    model->inputs_by_name = (const imux_tensor_spec **)model->record;
    for (size_t i = 0; i < count; i++)
        model->inputs_by_name[i] = &model->signature.inputs[i];
    qsort((void *)model->inputs_by_name, count, sizeof(imux_tensor_spec *), compare_names);
    return IMUX_OK;
}
