/* Guesses from a signature where the inputs have their rows. A wrong guess only fails to be proven. */
#pragma once

#include "broker/backends/batch_layout.h"

enum row_guess {
    GUESS_BY_NAME_OR_FIRST, /* the dimension with the batch's name, or else the first dynamic one */
    GUESS_BY_NAME_ALONE,    /* an input without that name is shared */
    GUESS_TIME_MAJOR,       /* [time, rows, ...], as recurrent operators take */
    GUESS_COUNT
};

/* Sets each `row_axis`. False if the guess does not apply, or gives no input any rows. */
bool row_axes_guess(const imux_signature *signature, enum row_guess guess, struct input_layout *inputs);

/* Says why the first guess found no rows. */
void row_axes_refuse(const imux_signature *signature, struct refusal *refusal);

/* Paddle calls every dynamic dimension "?". */
bool row_axes_is_name(const char *symbol);
