/* The thread that does the slow work on clients' memory: it maps, pins and sweeps it, and reclaims what they
 * leave.
 */
#pragma once

#include "broker/engine/control_request.h"

struct reclaimer {
    struct engine *engine;
    const struct device *device;
    size_t pin_budget; /* what is left */
    unsigned sweeps_left;
    pthread_t thread;
    bool is_running;

    /* The engine's lock guards these. */
    struct list requests;
    bool stop_requested;
};

void reclaimer_init(struct reclaimer *reclaimer, struct engine *engine, const struct device *device,
                    size_t pin_budget);
imux_status reclaimer_start(struct reclaimer *reclaimer, imux_error *error);

/* It finishes what is waiting first. */
void reclaimer_stop(struct reclaimer *reclaimer);

/* Takes the request. Without the lock. */
void reclaimer_submit(struct reclaimer *reclaimer, struct control_request *request);

/* One round of the thread's work. It releases the lock meanwhile, and returns false if there was nothing to
 * do. */
bool reclaimer_step(struct reclaimer *reclaimer);
