/*
 * The state of one walk over a graph. Whatever cannot be shown ends the walk with a longjmp, which leaks
 * nothing because all of its memory is in one pool. So no rule has to pass a failure up.
 */
#pragma once

#include <setjmp.h>

#include "broker/backends/batch_layout.h"
#include "broker/backends/onnx/proof/onnx.pb-c.h"
#include "broker/backends/onnx/proof/pool.h"
#include "shared/util/error.h"

/* The sizes that differ between a batch and a member's own run. */
enum factor { ROWS, LENGTH, FACTOR_COUNT };

struct analysis {
    struct pool pool;
    jmp_buf exit;
    struct refusal *refusal;
    const Onnx__Node *node; /* the one that a failure is blamed on, or NULL */
    int64_t opset;

    struct table terms;
    const struct term *factors[FACTOR_COUNT];
    const struct term *path;       /* 1 if the branch that is being walked is taken */
    struct conditions *conditions; /* the assumptions so far */
    double largest_row;            /* the most elements that any tensor has in a sample row */
    bool relates_positions;        /* see mask_levels_relate_positions */
};

/* The message continues "node 'NAME' (OPERATOR) ", if there is a node. */
PRINTF_LIKE(3)
_Noreturn void analysis_end(struct analysis *analysis, enum remedy remedy, const char *format, ...);

/* Ends the proof for something that the rules do not cover. */
#define NEED(analysis, condition, ...)                                                                       \
    ((condition) ? (void)0 : analysis_end(analysis, REMEDY_TRUST, __VA_ARGS__))

/* Zeroed. */
void *analysis_allocate(struct analysis *analysis, size_t size);

void analysis_add(struct analysis *analysis, struct table *table, const void *key, size_t key_size,
                  void *item);

/* Gives protobuf-c its memory from a pool. */
ProtobufCAllocator pool_allocator(struct pool *pool);

/* The parser leaves a string that a file omits as NULL. */
static inline const char *text_or_empty(const char *text)
{
    return text ? text : "";
}
