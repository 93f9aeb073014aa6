#include "tools/common/metrics.h"

#include "shared/error.h"
#include "tools/common/report.h"

imux_status metrics_fetch(const char *socket, int timeout_ms, char **text, imux_error *error)
{
    json_t *status;
    TRY(report_fetch(socket, "status", timeout_ms, &status, error));
    int length = asprintf(text,
                          "# HELP infermux_ready Whether the broker is Operational.\n"
                          "# TYPE infermux_ready gauge\n"
                          "infermux_ready %d\n",
                          report_is_operational(status));
    json_decref(status);
    return length < 0 ? error_from_errno(error, "cannot write the metrics") : IMUX_OK;
}
