/* A host tensor's elements, as text. */
#pragma once

#include "shared/abi/public_types.h"

/* Nested lists. For people it leaves out the middle of a large tensor; JSON has it all, on one line. */
void values_print(const imux_tensor *tensor, bool as_json);

/* One element of a type of up to 64 bits. */
uint64_t values_bits(const imux_tensor *tensor, size_t index);
