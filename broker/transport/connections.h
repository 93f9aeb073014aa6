/* The control thread's work on control sockets, from accepting one to forgetting it. Any call may free peers.
 */
#pragma once

#include "broker/transport/control.h"

bool connections_start_accepting(struct control *control);

/* Replaces a control socket whose file has been removed. */
imux_status connections_listen_again(struct control *control, imux_error *error);

/* Takes one, so that a flood delays no death and no deadline. */
void connections_accept(struct control *control);

/* Takes one message, or the hang-up. */
void connections_read(struct control *control, struct peer *peer);

/* Ends the handshakes that are overdue, accepts again after a pause, and sets `next_sweep`. */
void connections_sweep(struct control *control, int64_t now);

void connections_close(struct control *control, struct peer *peer, bool has_exited);
void connections_close_all(struct control *control);
