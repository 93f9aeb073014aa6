/* top's terminal: what is drawn on it, and the keys that move about. */
#pragma once

#include "shared/abi/public_types.h"
#include "tools/ctl/sample.h"

enum pane { PANE_MODELS, PANE_CLIENTS, PANE_END };

/* Starts zeroed, but for `order`. */
struct screen {
    enum order order;
    enum pane focus;
    long first_row[PANE_END], rows_shown[PANE_END];
    bool is_paused, has_quit;
    void *terminal;
};

imux_status screen_open(struct screen *screen, imux_error *error);
void screen_close(struct screen *screen);

/* Either may be NULL. With `trouble`, `sample` is the last one that came. */
void screen_draw(struct screen *screen, json_t *sample, const char *trouble);

/* Acts on the keys that have been typed, without waiting. */
void screen_read_keys(struct screen *screen);
