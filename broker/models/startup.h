/* The models that a broker starts with: the config's, or after a restart the journal's. */
#pragma once

#include "broker/models/registry.h"

/* Loads them, unless the broker is told to stop first. Call registry_close whatever it returns. */
imux_status startup_load_models(struct registry *registry, imux_error *error);

/* Starts the time for which models that may have caused a crash run alone. With the lock held. */
void startup_begin_isolation(struct registry *registry);
