/* The updater's tasks: replacing a model's weights between two batches, and keeping them saved. */
#pragma once

#include "broker/engine/control_request.h"
#include "broker/models/tasks.h"

/* Queues an update, whose file is a sealed weights_file. It takes the request if it succeeds. Without the
 * lock. */
imux_status weight_update_submit(struct task_queue *queue, struct control_request *request,
                                 imux_error *error);

/* Has every model's updated weights written again, if their file has been removed. Without the lock. */
void weight_update_save_again(struct task_queue *queue);
