/* What a proof takes for granted. Each request is checked against it, and one that breaks it runs alone. */
#pragma once

#include "broker/backends/onnx/proof/term.h"

/*
 * Assumes that a term is not 0, whenever the current branch is taken. False if it is always 0, or cannot be
 * computed from a request.
 */
bool assume(struct analysis *analysis, const struct term *term);

bool assume_equal(struct analysis *analysis, const struct term *a, const struct term *b);
bool assume_at_most(struct analysis *analysis, const struct term *a, const struct term *most);
