/*
 * The broker's one limit on host memory. What requests take is charged before it is written, and so are the
 * files that models map. The rest of the process is measured now and then. Any thread may call these.
 */
#pragma once

#include "shared/protocol/page_map.h"
#include "shared/util/error.h"

/* Tries to free enough for `bytes` more. It may wait, and its caller holds no lock. */
typedef void budget_room_maker(void *context, size_t bytes);

/* Before any other thread starts. Until then there is no limit. `make_room` may be NULL. */
void budget_init(size_t limit, budget_room_maker *make_room, void *context);

size_t budget_limit(void);
size_t budget_used(void);
bool budget_has_room(size_t bytes);

/* Charges without asking, or with a negative number gives back. */
void budget_adjust(ptrdiff_t bytes);

/* The process's private memory, apart from what is charged. */
void budget_set_measured(size_t bytes);

/* Says that `what` needs more than is left, and returns IMUX_OUT_OF_MEMORY. */
imux_status budget_refuse(const char *what, size_t bytes, imux_error *error);

/* For memory that is only measured later: makes room for it if need be, and else fails. It charges nothing.
 */
imux_status budget_expect(size_t bytes, imux_error *error);

/*
 * Does page_map_use, and charges the new memory, which it also adds to `*charged`. If that passes the limit
 * it makes room, and else fails; but with a NULL `error` it charges all the same.
 */
imux_status budget_use_pages(const struct page_map *map, struct extent range, size_t *charged,
                             imux_error *error);
