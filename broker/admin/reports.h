/* The builders of the reports. Each returns NULL if memory is short. */
#pragma once

#include "broker/admin/snapshot.h"

/* Under the engine's lock. */
json_t *report_status(const struct admin *admin);
json_t *report_models(const struct admin *admin);
json_t *report_resources(const struct admin *admin);
json_t *report_client(const struct admin *admin, struct client *client);

snapshot_renderer render_status, render_classes, render_clients, render_counters, render_activity;

/* One entry of the clients report. */
json_t *render_client(const struct client_counters *client);
