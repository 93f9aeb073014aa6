#include "broker/core/quarantine.h"

#include <inttypes.h>
#include <string.h>

#include "shared/util/error.h"
#include "shared/util/util.h"

#define MEMORY (600 * SECOND)
#define FIRST_ISOLATION (10 * SECOND)

/* Only crashes of a single request count, so one sender is refused before it can get the model disabled. */
enum { CRASHES_OF_LOAD = 2, CRASHES_OF_SENDER = 3, CRASHES_OF_MODEL = 6 };

void ledger_add(struct ledger *ledger, const struct charge *charge)
{
    ledger->charges[ledger->charges_ever++ % LEDGER_CHARGES] = *charge;
}

/* The newest first. `*age` starts at 0. */
static const struct charge *next_charge(const struct probation *probation, int64_t now, size_t *age)
{
    const struct ledger *ledger = probation->ledger;
    while (*age < MIN(ledger->charges_ever, LEDGER_CHARGES)) {
        const struct charge *charge = &ledger->charges[(ledger->charges_ever - ++*age) % LEDGER_CHARGES];
        if (charge->time < probation->since || now - charge->time >= MEMORY)
            break;
        if (strcmp(charge->model, probation->model) == 0)
            return charge;
    }
    return NULL;
}

void probation_init(struct probation *probation, const struct ledger *ledger, const char *model,
                    int64_t since, int64_t now)
{
    *probation = (struct probation){.ledger = ledger, .model = model, .since = since};
    size_t age = 0, loads = 0, runs = 0;
    for (const struct charge *charge; (charge = next_charge(probation, now, &age));) {
        if (charge->blame == BLAME_LOAD) {
            probation->crashes_loading = ++loads >= CRASHES_OF_LOAD;
            continue;
        }
        probation->until = MAX(probation->until, charge->time + MEMORY);
        if (charge->blame == BLAME_REQUEST && ++runs == CRASHES_OF_MODEL)
            probation->disabled_until = charge->time + MEMORY;
        if (charge->blame != BLAME_REQUEST)
            probation->isolation = MIN(MAX(4 * probation->isolation, FIRST_ISOLATION), MEMORY);
    }
}

static imux_status refuse(const char *why, int64_t time_left, imux_error *error)
{
    return error_set(error, IMUX_QUARANTINED, "%s for another %" PRId64 " s, or until the model is reloaded",
                     why, time_left / SECOND + 1);
}

imux_status probation_check_model(const struct probation *probation, int64_t now, imux_error *error)
{
    if (now >= probation->disabled_until)
        return IMUX_OK;
    return refuse("it keeps crashing the broker, and is disabled", probation->disabled_until - now, error);
}

imux_status probation_check_request(const struct probation *probation, struct sender sender,
                                    uint64_t fingerprint, int64_t now, imux_error *error)
{
    TRY(probation_check_model(probation, now, error));
    size_t age = 0, by_process = 0, by_program = 0;
    for (const struct charge *charge; (charge = next_charge(probation, now, &age));) {
        int64_t left = charge->time + MEMORY - now;
        if (fingerprint && charge->fingerprint == fingerprint)
            return refuse("these inputs have crashed the broker, and are refused", left, error);
        if (sender.process && charge->sender.process == sender.process && ++by_process == CRASHES_OF_SENDER)
            return refuse("this process's requests keep crashing the broker, and are refused", left, error);
        /* A worker that is started again after each failure is a new process. Its older siblings are not it.
         */
        if (sender.program && charge->sender.program == sender.program && ++by_program >= CRASHES_OF_SENDER &&
            sender.process > (uint64_t)charge->time)
            return refuse("clients of this name keep crashing the broker, and new ones are refused", left,
                          error);
    }
    return IMUX_OK;
}
