#include "tools/ctl/output.h"

#include <limits.h>

#include "shared/util/text.h"
#include "tools/common/report.h"

static bool has_answered;

void output_show(const struct invocation *invocation, json_t *answer, view *print)
{
    has_answered = true;
    if (invocation->json)
        report_print_json(answer);
    else
        print(answer);
}

void output_failure(const struct invocation *invocation, imux_status status, const imux_error *error)
{
    if (!invocation->json || has_answered)
        return;
    json_auto_t *failure = json_pack("{ss ss}", "error", status_name(status), "message", error->message);
    json_dumpf(failure, stdout, 0);
    putchar('\n');
}

json_t *output_text(const char *format, ...)
{
    char raw[PATH_MAX], escaped[TEXT_ESCAPED_SIZE(PATH_MAX)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);
    text_escape(escaped, sizeof escaped, raw);
    return json_string(escaped);
}
