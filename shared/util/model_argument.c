#include "shared/util/model_argument.h"

#include <string.h>
#include <unistd.h>

#include "shared/util/error.h"

/* Both "org/name=m.onnx" and "runs/lr=0.1/m.onnx" are natural, so the reading that names a file wins. */
imux_status model_argument_find_path(const char *argument, const char **path, imux_error *error)
{
    *path = argument;
    const char *equals = strchr(argument, '=');
    if (!equals || argument[0] == '/' || argument[0] == '.')
        return IMUX_OK;
    bool whole_exists = access(argument, F_OK) == 0;
    bool tail_exists = access(equals + 1, F_OK) == 0;
    if (whole_exists && tail_exists)
        return error_set(error, IMUX_INVALID_ARGUMENT,
                         "both this and what follows '=' are files; start the one you mean with './'");
    if (tail_exists || (!whole_exists && !memchr(argument, '/', (size_t)(equals - argument))))
        *path = equals + 1;
    return IMUX_OK;
}
