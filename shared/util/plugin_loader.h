/* Opens a shared object that implements infermux_backend.h. */
#pragma once

#include "shared/abi/infermux_backend.h"

/* Fills in `backend` from the plugin's table, whichever release's header that was built with. */
imux_status plugin_open(const char *path, void **library, imux_backend *backend, imux_error *error);

/* Accepts NULL. */
void plugin_close(void *library);

/* dlopen, for the file that is at `path` now, even if one that it replaced is still loaded. */
void *plugin_open_current(const char *path, int flags);

/* Whether a library can be loaded from this copy of it. One that may look for files beside itself cannot. */
bool plugin_can_load_copy(const char *copy);
