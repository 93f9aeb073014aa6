/* libmicrohttpd, driven by our own loop. */
#pragma once

#include <microhttpd.h>

#include "shared/util/error.h"

/* Beyond --max-connections, for those that are being turned away. */
enum { HTTP_SPARE_CONNECTIONS = 16 };

/* Takes over the listener. When `*descriptor` is readable, or http_is_due, call http_run. */
imux_status http_start(int listener, int *descriptor, imux_error *error);

bool http_is_due(void);
void http_run(void);

void http_stop_listening(void);

/* No connection may be left. */
void http_stop(void);
