/* The thread that does clients' slow work: errands, pinning their arenas, and reclaiming what they leave. */
#pragma once

#include "broker/engine/engine.h"

/* Starts zeroed. */
struct reclaimer {
    struct engine *engine;
    const struct device *device;
    size_t pin_budget; /* what is left */
    pthread_t thread;
    bool is_running, stop_requested;
};

imux_status reclaimer_start(struct reclaimer *reclaimer, struct engine *engine, const struct device *device,
                            size_t pin_budget, imux_error *error);

/* It finishes what is waiting first. */
void reclaimer_stop(struct reclaimer *reclaimer);
