/* Reads a .pt2 file: a ZIP archive with a compiled model, and in its metadata what infermux.export wrote. */
#pragma once

#include <jansson.h>

#include "shared/abi/public_types.h"

struct aoti_package {
    json_t *description;
    int code; /* a memfd with the model's shared object, so that not even a crash leaves a file behind */
    void *library;
};

/* Call aoti_package_close whatever it returns. */
imux_status aoti_package_open(struct aoti_package *package, const char *path, imux_error *error);
void aoti_package_close(struct aoti_package *package);

/* Loads the shared object, for good. libtorch must be loaded. */
imux_status aoti_package_link(struct aoti_package *package, void **library, imux_error *error);
