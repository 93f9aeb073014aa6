/*
 * A plugin that can be batched, and that tells which rows ran together. Any row's orders apply to its whole
 * run.
 *
 * Inputs    x        int64 [n]
 *           orders   int64 [n, ROW_ORDER_COUNT], a struct row_orders for each row
 * Outputs   y        int64 [n]: rows_answer of x
 *           flipped  int64 [n]: ~x
 *           bulk     uint8 [n, BULK_WIDTH]: the low byte of x
 * Options   journal  a file that gets a line as each run starts: the values of x, with a space between them
 *           threads  how many it claims to use; default 1
 */
#pragma once

#include <stdint.h>

struct row_orders {
    int64_t gate;     /* see gate.h */
    int64_t stubborn; /* nonzero: ignore interrupts while at the gate */
    int64_t refuse;   /* positive: fail with "refused X."; negative: die in one of the ways below */
    int64_t delay_us;
};

enum { ROW_CRASH = -1, ROW_CRASH_ELSEWHERE = -2 /* in a thread of its own */, ROW_EXIT = -3 };

enum { ROW_ORDER_COUNT = sizeof(struct row_orders) / sizeof(int64_t), BULK_WIDTH = 1024 };

static inline int64_t rows_answer(int64_t x)
{
    return (int64_t)(3 * (uint64_t)x + 1);
}
