#include "tools/ctl/screen.h"

#define NCURSES_NOMACROS
#include <curses.h>
#include <langinfo.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>

#include "shared/util/error.h"
#include "shared/util/util.h"
#include "tools/common/report.h"
#include "tools/common/table.h"
#include "tools/ctl/top_tables.h"

/* A bundled ncurses knows only the folder that it was built for. An empty entry stands for that one. */
#define SYSTEM_TERMINFO "/etc/terminfo:/lib/terminfo:/usr/share/terminfo:"

enum { TABLE_OVERHEAD = 2 }; /* a blank line and the titles */

static const struct {
    const char *key;
    top_table *write;
} panes[] = {{"models", top_write_models}, {"clients", top_write_clients}};

imux_status screen_open(struct screen *screen, imux_error *error)
{
    if (!setlocale(LC_CTYPE, "") || strcmp(nl_langinfo(CODESET), "UTF-8") != 0)
        setlocale(LC_CTYPE, "C.UTF-8");
    setenv("TERMINFO_DIRS", SYSTEM_TERMINFO, false);
    if (!(screen->terminal = newterm(NULL, stdout, stdin)))
        return error_set(error, IMUX_UNSUPPORTED,
                         "the terminal's type is unknown; set TERM, for example to xterm");
    screen->focus = PANE_CLIENTS;
    cbreak();
    noecho();
    curs_set(0);
    keypad(stdscr, true);
    nodelay(stdscr, true);
    set_escdelay(25);
    return IMUX_OK;
}

void screen_close(struct screen *screen)
{
    endwin();
    delscreen(screen->terminal);
}

static void draw_line(int y, const char *text, attr_t look)
{
    if (wmove(stdscr, y, 0) == ERR)
        return;
    wattrset(stdscr, (int)look);
    whline(stdscr, ' ' | look, COLS);
    waddnstr(stdscr, text, (int)table_fitting_length(text, COLS));
}

/* Text on its way to the screen. */
struct draft {
    FILE *file;
    char *text;
    size_t size;
};

static bool draft_open(struct draft *draft)
{
    return (draft->file = open_memstream(&draft->text, &draft->size));
}

/* Returns the line after it. */
static int draft_draw(struct draft *draft, int y, attr_t first_look)
{
    fclose(draft->file);
    char *rest = draft->text;
    for (attr_t look = first_look; rest && *rest; look = A_NORMAL)
        draw_line(y++, strsep(&rest, "\n"), look);
    free(draft->text);
    return y;
}

static int draw_summary(int y, json_t *sample)
{
    struct draft draft;
    if (!draft_open(&draft))
        return y;
    top_write_summary(draft.file, sample);
    return draft_draw(&draft, y, A_BOLD);
}

static int draw_pane(struct screen *screen, enum pane pane, int y, json_t *sample)
{
    json_t *rows = report_get(sample, panes[pane].key);
    json_auto_t *shown = json_array();
    long *first = &screen->first_row[pane], count = screen->rows_shown[pane];
    *first = MAX(MIN(*first, (long)json_array_size(rows) - count), 0);
    for (long i = 0; i < count; i++)
        json_array_append(shown, json_array_get(rows, (size_t)(*first + i)));
    struct draft draft;
    if (!draft_open(&draft))
        return y;
    panes[pane].write(draft.file, shown, COLS);
    return draft_draw(&draft, y + 1, A_REVERSE | (pane == screen->focus ? A_BOLD : 0));
}

/* Models get a third of the room, and whatever the clients do not need. */
static void share_room(struct screen *screen, json_t *sample, long room)
{
    long models = (long)json_array_size(report_get(sample, "models"));
    long clients = (long)json_array_size(report_get(sample, "clients"));
    screen->rows_shown[PANE_MODELS] = MIN(models, MAX((room + 2) / 3, room - clients));
    screen->rows_shown[PANE_CLIENTS] = MIN(clients, room - screen->rows_shown[PANE_MODELS]);
}

static void draw_footer(const struct screen *screen, json_t *sample)
{
    char text[200];
    long first = screen->first_row[screen->focus], shown = screen->rows_shown[screen->focus];
    snprintf(text, sizeof text, "%s%s %ld-%ld of %zu by %s | q quit, s sort, Tab table, arrows, space pause",
             screen->is_paused ? "PAUSED | " : "", panes[screen->focus].key, first + (shown > 0),
             first + shown, json_array_size(report_get(sample, panes[screen->focus].key)),
             order_names[screen->order]);
    draw_line(LINES - 1, text, A_REVERSE);
}

static int draw_trouble(const char *text)
{
    int y = 0;
    for (size_t length; text && (length = table_fitting_length(text, COLS)); text += length)
        draw_line(y++, text, A_BOLD | A_REVERSE);
    return y;
}

void screen_draw(struct screen *screen, json_t *sample, const char *trouble)
{
    werase(stdscr);
    int y = draw_trouble(trouble);
    sample_sort(sample, screen->order);
    y = sample ? draw_summary(y, sample) : y;
    share_room(screen, sample, MAX(LINES - y - PANE_END * TABLE_OVERHEAD - 1, 0));
    for (enum pane pane = 0; sample && pane < PANE_END; pane++)
        y = draw_pane(screen, pane, y, sample);
    draw_footer(screen, sample);
    wrefresh(stdscr);
}

static long distance_of(int key, long page)
{
    switch (key) {
    case KEY_UP:
    case 'k':
        return -1;
    case KEY_DOWN:
    case 'j':
        return 1;
    case KEY_PPAGE:
        return -page;
    case KEY_NPAGE:
        return page;
    case KEY_HOME:
        return INT32_MIN;
    case KEY_END:
        return INT32_MAX;
    default:
        return 0;
    }
}

void screen_read_keys(struct screen *screen)
{
    for (int key; (key = wgetch(stdscr)) != ERR;) {
        screen->has_quit |= key == 'q';
        screen->is_paused ^= key == ' ';
        screen->order = (screen->order + (key == 's')) % ORDER_END;
        screen->focus = (screen->focus + (key == '\t')) % PANE_END;
        screen->first_row[screen->focus] += distance_of(key, screen->rows_shown[screen->focus]);
    }
}
