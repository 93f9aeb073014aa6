/* The task that writes a model's updated weights again if their file has been removed. */
#pragma once

#include "broker/models/tasks.h"

/* Queues one for each model that has been updated. Without the lock. */
void weight_resave_submit(struct task_queue *queue);
