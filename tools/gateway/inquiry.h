/* Every endpoint but inference: health, metadata, the index and the metrics. */
#pragma once

#include "tools/gateway/exchange.h"

extern const struct exchange_kind inquiry_kind;
