/*
 * The inference endpoint. It takes a request through these stages, each of which may fail it:
 *   upload.c       takes the body, straight into the arena if it can
 *   infer_route.c  decodes any other body
 *   input_alloc.c  finds room in the arena for it
 *   dispatch.c     submits it, and collects its result
 *   infer_route.c  encodes the answer
 */
#pragma once

#include "tools/gateway/exchange.h"

extern const struct exchange_kind infer_route_kind;
