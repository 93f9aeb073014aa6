#include "tools/ctl/findings.h"

#include <limits.h>

#include "tools/ctl/output.h"

__attribute__((format(printf, 5, 0))) static void add(struct examination *examination, const char *check,
                                                      const char *level, const char *remedy,
                                                      const char *format, va_list arguments)
{
    char text[PATH_MAX];
    vsnprintf(text, sizeof text, format, arguments);
    json_array_append_new(examination->findings,
                          json_pack("{ss ss so ss?}", "check", check, "level", level, "finding",
                                    output_text("%s", text), "remedy", remedy));
}

void find_ok(struct examination *examination, const char *check, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    add(examination, check, "ok", NULL, format, arguments);
    va_end(arguments);
}

void find_warning(struct examination *examination, const char *check, const char *remedy, const char *format,
                  ...)
{
    va_list arguments;
    va_start(arguments, format);
    add(examination, check, "warning", remedy, format, arguments);
    va_end(arguments);
}

void find_problem(struct examination *examination, const char *check, const char *remedy, const char *format,
                  ...)
{
    va_list arguments;
    va_start(arguments, format);
    add(examination, check, "problem", remedy, format, arguments);
    va_end(arguments);
}
