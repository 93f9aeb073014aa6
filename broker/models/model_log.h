/* Tells the log where and how models run. */
#pragma once

#include "broker/models/version.h"

void announcement_of(const struct version *version);

/* A catalog's `versions`. */
void announcement_of_all(const struct list *versions);
