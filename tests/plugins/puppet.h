/*
 * The puppet plugin does what each request orders.
 *
 * Inputs    orders  int64 [ORDER_COUNT], a struct orders
 *           x       float32 [n], optional
 * Outputs   value   int64 scalar: the order's value, times the option `factor`
 *           y       float32 [n]: x as it is once the gate has opened; empty without x
 *           filler  uint8 [?]: as many bytes as ordered, each filler_byte of its position
 * Options   factor     default 1
 *           load_gate  a gate at which loading stops
 *           poison     a file whose presence makes loading crash
 *           journal    a file that gets a line for each call
 *           fail       load, create or warm_up: the step that fails
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum fault {
    FAULT_NONE,
    FAULT_REFUSE,         /* fails before it allocates, with "refused VALUE" */
    FAULT_REFUSE_LATE,    /* the same after allocating every output */
    FAULT_SILENT,         /* fails and writes no message */
    FAULT_GARBLED,        /* fails with a status that does not exist, and control characters */
    FAULT_MISSING_OUTPUT, /* succeeds without its last output */
    FAULT_ALLOCATE_TWICE, /* asks for `value` a second time */
    FAULT_UNKNOWN_OUTPUT, /* asks for an output that the signature lacks */
    FAULT_NEGATIVE_SHAPE, /* asks for `filler` with a negative length */
    FAULT_CHANGE_MIND,    /* allocates every output, discards them, and then succeeds */
};

struct orders {
    int64_t value;
    int64_t delay_us;
    int64_t gate;     /* see gate.h */
    int64_t stubborn; /* nonzero: ignore interrupts while at the gate */
    int64_t filler_size;
    int64_t fault;
};

enum { ORDER_COUNT = sizeof(struct orders) / sizeof(int64_t) };

static inline uint8_t filler_byte(size_t position)
{
    return (uint8_t)(position % 251 + 1);
}
