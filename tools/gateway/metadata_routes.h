/* Every endpoint but inference: health, metadata, the index, statistics and metrics. */
#pragma once

#include "tools/gateway/exchange.h"

extern const struct exchange_kind metadata_routes_kind;
