/* Passes a client's control request to the thread that carries it out. */
#pragma once

#include "broker/engine/reclaimer.h"
#include "broker/models/tasks.h"

/* Takes the files. A request that is malformed, or one too many, ends the client. Without the lock. */
void control_dispatch(struct reclaimer *reclaimer, struct task_queue *tasks, struct client *client,
                      const struct wire_control_request *asked, struct packet_files files);
