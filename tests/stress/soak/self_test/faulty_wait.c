/* Preloaded, it makes imux_wait go wrong now and then, in the way that $WAIT_DEFECT names. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "client/infermux.h"

enum { PERIOD = 16 };

static bool does(const char *defect)
{
    return strcmp(getenv("WAIT_DEFECT") ?: "", defect) == 0;
}

imux_status imux_wait(imux_client *client, int timeout_ms, imux_result **result, imux_error *error)
{
    static unsigned calls;
    static imux_result *previous;
    __typeof__(imux_wait) *real_wait = dlsym(RTLD_NEXT, "imux_wait");
    imux_result *earlier = previous;
    imux_status status = real_wait(client, timeout_ms, result, error);
    previous = *result;
    if (status != IMUX_OK || ++calls % PERIOD != 0)
        return status;
    if (does("repeat"))
        *result = earlier;
    if (does("skip") && real_wait(client, 100, result, error) != IMUX_OK)
        *result = previous;
    if (does("fail"))
        (*result)->error = (imux_error){IMUX_BROKER_LOST, false, "injected"};
    if (does("leak"))
        open("/dev/null", O_RDONLY | O_CLOEXEC);
    return does("lose") ? IMUX_TIMEOUT : IMUX_OK;
}
