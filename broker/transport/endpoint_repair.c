#include "broker/transport/endpoint_repair.h"

#include "broker/models/weight_resave.h"
#include "broker/transport/connections.h"
#include "shared/util/error.h"
#include "shared/util/log.h"

/* Until the supervisor has made the lock file again, the path may be another broker's. */
static imux_status restore_endpoint(struct control *control, imux_error *error)
{
    struct endpoint *endpoint = control->endpoint;
    if (endpoint->lock_file >= 0)
        TRY(endpoint_restore_lock(endpoint, error));
    bool has_nng = endpoint_has(endpoint, ENDPOINT_NNG),
         has_control = endpoint_has(endpoint, ENDPOINT_CONTROL);
    if (!endpoint_has(endpoint, ENDPOINT_LOCK) || (has_nng && has_control))
        return IMUX_OK;
    if (!has_nng)
        TRY(nng_lane_listen(control->lane, endpoint, error));
    if (!has_control)
        TRY(connections_listen_again(control, error));
    log_line("the socket's files were removed; serving at %s again", endpoint->paths.control.sun_path);
    return IMUX_OK;
}

void endpoint_repair(struct control *control)
{
    imux_error error;
    if (control->endpoint->page->is_told_to_stop)
        return;
    if (!endpoint_is_lost(control->endpoint, restore_endpoint(control, &error), &error)) {
        weight_resave_submit(control->tasks);
        return;
    }
    log_line("%s", error.message);
    control->failure = error;
    engine_lock(control->engine);
    engine_drain(control->engine);
    engine_unlock(control->engine);
}
