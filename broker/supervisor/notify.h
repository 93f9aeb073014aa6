/* Tells a service manager, if $NOTIFY_SOCKET names one, how things stand: see sd_notify(3). */
#pragma once

void notify_manager(const char *state);
