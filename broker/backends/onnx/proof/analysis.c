#include "broker/backends/onnx/proof/analysis.h"

#include <stdarg.h>
#include <stdio.h>

void analysis_end(struct analysis *analysis, enum remedy remedy, const char *format, ...)
{
    char text[IMUX_MAX_MESSAGE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    const Onnx__Node *node = analysis->node;
    imux_error *reason = &analysis->refusal->reason;
    if (!node)
        error_write(reason, IMUX_UNSUPPORTED, "%s", text);
    else if (text_or_empty(node->name)[0] || node->n_outputs == 0)
        error_write(reason, IMUX_UNSUPPORTED, "node '%.150s' (%.60s) %s", text_or_empty(node->name),
                    text_or_empty(node->op_type), text);
    else
        error_write(reason, IMUX_UNSUPPORTED, "the %.60s node that makes '%.150s' %s",
                    text_or_empty(node->op_type), node->outputs[0], text);
    analysis->refusal->remedy = remedy;
    longjmp(analysis->exit, 1);
}

static void *check_memory(struct analysis *analysis, void *memory)
{
    if (!memory)
        analysis_end(analysis, REMEDY_RELOAD, "cannot be analysed, for lack of memory");
    return memory;
}

void *analysis_allocate(struct analysis *analysis, size_t size)
{
    return check_memory(analysis, pool_allocate(&analysis->pool, size));
}

void analysis_add(struct analysis *analysis, struct table *table, const void *key, size_t key_size,
                  void *item)
{
    check_memory(analysis, table_add(table, &analysis->pool, key, key_size, item));
}

static void *allocate(void *pool, size_t size)
{
    return pool_allocate(pool, size);
}

static void keep(void *pool, void *memory)
{
    (void)pool, (void)memory;
}

ProtobufCAllocator pool_allocator(struct pool *pool)
{
    return (ProtobufCAllocator){allocate, keep, pool};
}
