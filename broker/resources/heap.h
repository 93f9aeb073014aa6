/*
 * The memory in which all models compute: ONNX Runtime's tensors, and staged ones. It is charged to the
 * budget, and keeps its pages until a sweep finds them idle. Any thread may call these.
 */
#pragma once

#include "broker/resources/budget.h"

/* Aligned to a cache line. NULL on failure. With a NULL `error`, the budget cannot refuse it. */
void *heap_allocate(size_t size, imux_error *error);

/* Accepts NULL. */
void heap_free(void *data);

/* What the calling thread has allocated, less what it has freed. Only differences mean anything. */
size_t heap_held_by_thread(void);
void heap_set_held_by_thread(size_t bytes);

void heap_sweep(struct sweep *sweep);

/* Returns the process's private memory outside the heap, and tells the budget. */
size_t heap_measure_the_rest(void);

/* No other thread is left. What is still allocated stays, so that a check for leaks finds it. */
void heap_close(void);
