/* The task that replaces a model's weights between two batches. */
#pragma once

#include "broker/engine/control_request.h"
#include "broker/models/tasks.h"

/* Queues an update, whose file is a sealed weights_file. It takes the request if it succeeds. Without the
 * lock. */
imux_status weight_update_submit(struct task_queue *queue, struct control_request *request,
                                 imux_error *error);
