/* Memory that lasts as long as a config. */
#pragma once

#include "broker/config/config.h"
#include "shared/util/error.h"

/* Zeroed. NULL, with `error` filled in, if the machine has no memory left. */
void *storage_allocate(struct config *config, size_t size, imux_error *error);

PRINTF_LIKE(4)
imux_status storage_print(struct config *config, const char **text, imux_error *error, const char *format,
                          ...);

/* Keeps `path` as it is if it is absolute or `folder` is NULL, and otherwise joins the two. */
imux_status storage_join(struct config *config, const char *folder, const char *path, const char **joined,
                         imux_error *error);

void storage_free(struct config *config);
