/* The arguments of infermuxd. */
#pragma once

#include "broker/config/config.h"

enum { SETTING_OPTION_COUNT = 12 };

/* Starts zeroed but for `config`, and points into argv. */
struct command_line {
    struct config *config; /* keeps the lists */
    struct access_list allowed;
    bool answered; /* --help or --version was printed */
    bool has_no_supervisor;
    const char *file;
    const char *settings[SETTING_OPTION_COUNT];
    char *const *models;
    size_t model_count;
};

imux_status command_line_parse(struct command_line *line, int argc, char **argv, imux_error *error);

/* Prints `text` to standard output. */
imux_status command_line_answer(struct command_line *line, const char *text, imux_error *error);

imux_status command_line_apply_settings(const struct command_line *line, struct config *config,
                                        imux_error *error);

imux_status command_line_add_models(const struct command_line *line, struct config *config,
                                    imux_error *error);
