/* The control thread's part in making the socket's files, and saved weights, again after they were removed.
 */
#pragma once

#include "broker/transport/control.h"

/* If another broker has taken the path, it sets the control's `failure`, and has the broker drain. */
void endpoint_repair(struct control *control);
