/* Memory that costs nothing until it is touched, for arenas and for tables sized by a limit. */
#pragma once

#include "shared/abi/public_types.h"

/* Private and zeroed. */
imux_status pages_map(size_t size, void **pages, imux_error *error);

/* A file's pages, shared and writable. */
imux_status pages_share(int file, size_t offset, size_t size, void **pages, imux_error *error);

/* How many bytes of a mapping are in memory. */
size_t pages_resident(void *pages, size_t size);

/* Accepts NULL. */
void pages_unmap(void *pages, size_t size);
