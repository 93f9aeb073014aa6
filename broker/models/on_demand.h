/*
 * Loads the models that requests wait for, one at a time and in the order in which they were first wanted.
 * Each load replaces the unloaded version with one of the same number.
 */
#pragma once

#include "broker/models/registry.h"

/* Loads one, or starts to make room for it. For the loader, with the lock held, which it releases meanwhile.
 */
bool on_demand_step(struct registry *registry, int64_t now);
