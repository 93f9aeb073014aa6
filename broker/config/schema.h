/* Every setting, with its key and its limits, and how the config file arranges them. */
#pragma once

#include "broker/config/config.h"
#include "broker/config/document.h"

/* Sets one of the broker's own settings, by its key in the file, as the file would. */
imux_status schema_set(struct config *config, const char *key, const char *text, imux_error *error);

/* Starts zeroed but for `config` and `path`. Its user destroys `document`. */
struct config_file {
    struct config *config;
    const char *path;
    const char *folder; /* NULL for the working directory */
    struct document document;
    bool lists_models; /* even as [] */
};

/* Two steps, because models depend on the broker's settings, which the command line may override. */
imux_status schema_read_settings(struct config_file *file, imux_error *error);
imux_status schema_read_entries(struct config_file *file, imux_error *error);

/* Adds one model, as config_derive_model describes it. */
imux_status schema_read_changes(struct config_file *file, const struct model_config *base,
                                const char *changes, imux_error *error);
