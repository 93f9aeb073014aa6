/* A cache entry that remembers which copy a model's files made, so that they need not be read again. */
#pragma once

#include "broker/executor/model_sources.h"

/* Opens that copy, if the files are unchanged. */
bool model_memo_recall(const struct model_config *config, struct cache_entry *copy);

void model_memo_write(const struct model_config *config, const struct model_sources *sources,
                      const struct cache_entry *copy);

void model_memo_forget(const struct model_config *config);
