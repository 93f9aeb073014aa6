/* Tells the log where and how models run. */
#pragma once

#include "broker/core/model_table.h"

void model_log_version(const struct model_version *version);

/* The registry's `versions`. */
void model_log_versions(const struct list *versions);
