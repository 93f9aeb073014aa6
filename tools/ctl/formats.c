#include "tools/ctl/formats.h"

#include "tools/common/report.h"

void fill_in(struct cell *cell, const char *template, json_t *object)
{
    char path[64];
    while (*template) {
        int length = 0;
        if (sscanf(template, "{%63[^}]}%n", path, &length) == 1)
            format_plain(cell, report_get(object, path));
        else
            APPEND(cell, "%c", *template);
        template += length ? length : 1;
    }
}

void format_duration(struct cell *cell, json_t *value)
{
    long seconds = (long)json_number_value(value), minutes = seconds / 60, hours = minutes / 60;
    if (hours >= 24)
        APPEND(cell, "%ldd ", hours / 24);
    APPEND(cell, "%ld:%02ld:%02ld", hours % 24, minutes % 60, seconds % 60);
}

/* Each of the three units is a thousand of the one before. */
static void format_scaled(struct cell *cell, double amount, const char *const units[3])
{
    size_t unit = 0;
    for (; amount >= 999.5 && unit < 2; unit++)
        amount /= 1000;
    APPEND(cell, "%.*f%s", amount > 0 && amount < 99.95, amount, units[unit]);
}

void format_time(struct cell *cell, json_t *value)
{
    format_scaled(cell, json_number_value(value), (const char *const[]){" us", " ms", " s"});
}

void format_rate(struct cell *cell, json_t *value)
{
    format_scaled(cell, json_number_value(value), (const char *const[]){"", "k", "M"});
}

void format_list(struct cell *cell, json_t *value)
{
    for (size_t i = 0; i < json_array_size(value); i++)
        APPEND(cell, "%s%s", i ? ", " : "", json_string_value(json_array_get(value, i)));
    if (json_array_size(value) == 0)
        APPEND(cell, "-");
}
