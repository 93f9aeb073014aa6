/* Loads, reloads and unloads models and updates their weights, and knows what must come of it. */
#pragma once

#include "tests/simulation/world.h"

void operator_start(void);

void operator_change_model(void);
void operator_update_weights(struct client *client);

/* One step of the loader or the updater, if any is ready. */
bool operator_step(void);

/* Runs every step that is ready, and checks that no change is waiting for another model. */
void operator_settle(void);

/* Checks that everything has been answered, and that no old version is left. */
void operator_finish(void);

uint32_t operator_factor_of(const struct model_version *version);
uint32_t operator_bias_of(size_t model, uint64_t weights_version);

/* As when a model that is wanted does not fit. */
void operator_evict(void);
