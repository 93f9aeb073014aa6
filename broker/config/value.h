/* Turns the text of one setting into its value, whether it comes from the file or the command line. */
#pragma once

#include "broker/config/config.h"

struct value {
    const char *text;
    int64_t least, most;   /* for numbers and sizes */
    const char *folder;    /* what a path is relative to; NULL for the working directory */
    struct config *config; /* keeps the strings */
};

typedef imux_status value_parser(const struct value *value, void *field, imux_error *error);

/* Each fills in the type of field named beside it. */
value_parser value_flag;         /* bool */
value_parser value_count;        /* uint32_t */
value_parser value_dimension;    /* int64_t */
value_parser value_microseconds; /* int64_t, in nanoseconds */
value_parser value_seconds;      /* likewise */
value_parser value_real;         /* double */
value_parser value_size;         /* size_t */
value_parser value_name;         /* const char * */
value_parser value_path;         /* likewise */
value_parser value_program;      /* likewise, but a name without a slash is left for a search of $PATH */
value_parser value_export, value_batching; /* enum export_choice */
value_parser value_lane;                   /* enum lane_choice */
value_parser value_model_device;           /* enum device_choice */
value_parser value_broker_device;          /* struct config, of which it sets the device and its ordinal */

imux_status value_check_name(const char *name, imux_error *error);
