#include "tools/common/table.h"

#include <assert.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

#include "shared/util/text.h"
#include "shared/util/util.h"
#include "tools/common/report.h"

enum { MAX_COLUMNS = 24 };

struct layout {
    int width;
    bool numeric;
};

void format_plain(struct cell *cell, json_t *value)
{
    if (json_is_integer(value))
        text_append(cell->text, sizeof cell->text, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    else if (json_is_real(value))
        text_append(cell->text, sizeof cell->text, "%.1f", json_real_value(value));
    else if (json_is_boolean(value))
        text_append(cell->text, sizeof cell->text, "%s", json_is_true(value) ? "yes" : "no");
    else if (json_is_string(value))
        text_append(cell->text, sizeof cell->text, "%s", json_string_value(value));
}

void format_size(struct cell *cell, json_t *value)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    double amount = json_number_value(value);
    size_t unit = 0;
    for (; fabs(amount) >= KIB && unit + 1 < COUNT_OF(units); unit++)
        amount /= KIB;
    text_append(cell->text, sizeof cell->text, "%.*f %s", amount != trunc(amount), amount, units[unit]);
}

/* The bytes of the next character, and its terminal columns. Reports are UTF-8 whatever the locale is. */
static size_t measure_character(const char *text, int *columns)
{
    static locale_t utf8;
    *columns = 1;
    if ((unsigned char)*text < 0x80 || (!utf8 && !(utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL))))
        return 1;
    locale_t users = uselocale(utf8);
    wchar_t character;
    int length = mbtowc(&character, text, MB_CUR_MAX);
    if (length > 0 && wcwidth(character) >= 0)
        *columns = wcwidth(character);
    uselocale(users);
    return (size_t)MAX(length, 1);
}

static int display_width(const char *text)
{
    int width = 0;
    for (int columns; *text; width += columns)
        text += measure_character(text, &columns);
    return width;
}

size_t table_fitting_length(const char *text, int width)
{
    size_t length = 0;
    for (int columns; text[length];) {
        size_t next = measure_character(text + length, &columns);
        if ((width -= columns) < 0)
            break;
        length += next;
    }
    return length;
}

/* Without a `row` it gives the title. */
static const char *fill_cell(struct cell *cell, const struct column *column, json_t *row)
{
    json_t *value = report_get(row, column->path);
    if (!value || json_is_null(value))
        return row ? "-" : column->title;
    cell->text[0] = '\0';
    column->format(cell, value);
    return cell->text;
}

static struct layout measure(const struct column *column, json_t *rows)
{
    struct layout layout = {display_width(column->title), column->title[0] == ' '};
    report_for_each(row, rows) {
        struct cell cell;
        int width = display_width(fill_cell(&cell, column, row));
        layout.width = MAX(layout.width, width);
        layout.numeric |= json_is_number(report_get(row, column->path));
    }
    return layout;
}

int table_column_width(const struct column *column, json_t *rows)
{
    return measure(column, rows).width;
}

static void write_line(FILE *out, const struct column *columns, const struct layout *layouts, json_t *row)
{
    int blanks = 0;
    for (size_t i = 0; columns[i].title; i++) {
        struct cell cell;
        const char *text = fill_cell(&cell, &columns[i], row);
        int padding = layouts[i].width - display_width(text);
        fprintf(out, "%*s%s", blanks + (layouts[i].numeric ? padding : 0), "", text);
        blanks = TABLE_GAP + (layouts[i].numeric ? 0 : padding);
    }
    fputc('\n', out);
}

void table_write(FILE *out, const struct column *columns, json_t *rows)
{
    struct layout layouts[MAX_COLUMNS] = {0};
    for (size_t i = 0; columns[i].title; i++) {
        assert(i < MAX_COLUMNS);
        layouts[i] = measure(&columns[i], rows);
    }
    write_line(out, columns, layouts, NULL);
    report_for_each(row, rows)
        write_line(out, columns, layouts, row);
}

void table_print(const struct column *columns, json_t *rows)
{
    table_write(stdout, columns, rows);
}

void table_print_record(const struct column *columns, json_t *record)
{
    size_t width = 0;
    struct cell cell;
    for (const struct column *column = columns; column->title; column++)
        width = MAX(width, strlen(column->title));
    for (const struct column *column = columns; column->title; column++)
        printf("%-*s%s\n", (int)width + TABLE_GAP, column->title, fill_cell(&cell, column, record));
}
