/* Tells the log where and how models run. */
#pragma once

#include "broker/models/version.h"

void model_log_version(const struct model_version *version);

/* A catalog's `versions`. */
void model_log_versions(const struct list *versions);
