/* The commands and their options. Parsing, help and completion all come from these two tables. */
#pragma once

#include "tools/ctl/invocation.h"

/* What a word of the command line stands for, and so how it is completed. */
enum word_kind {
    WORD_FREE,
    WORD_FILE,
    WORD_COMMAND,
    WORD_MODEL,
    WORD_INPUT,
    WORD_OUTPUT,
    WORD_CLIENT,
    WORD_PID,
    WORD_CLASS,
    WORD_ORDER,
    WORD_SHELL
};

enum option_id {
    OPTION_MAX_BATCH,
    OPTION_SET,
    OPTION_PID,
    OPTION_OUTPUT,
    OPTION_SAVE,
    OPTION_CLASS,
    OPTION_INTERVAL,
    OPTION_COUNT,
    OPTION_SORT,
    OPTION_ONNXRUNTIME,
    OPTION_SOCKET, /* every command takes this one and the rest */
    OPTION_TIMEOUT,
    OPTION_JSON,
    OPTION_HELP,
    OPTION_VERSION,
    OPTION_END
};

struct option_spec {
    const char *name;
    const char *value; /* its name in the help; NULL for a switch */
    enum word_kind kind;
    const char *help;
};

typedef imux_status command_body(const struct invocation *invocation, imux_error *error);

struct command {
    const char *name;
    command_body *run;
    const char *operands, *summary, *details;
    size_t least, most;          /* operands */
    enum word_kind first, later; /* operands */
    unsigned options;            /* a bit for each of its own */
    double timeout;              /* the default */
};

/* How long a broker that is not hung may take to answer, in seconds. */
enum { ANSWER_TIMEOUT = 5 };

extern const struct option_spec option_specs[OPTION_END];

/* Ends with one that has no name. */
extern const struct command commands[];

/* NULL if there is none. */
const struct command *command_find(const char *name);

/* With no `command`, whether all of them do. */
bool command_takes(const struct command *command, enum option_id option);

command_body run_status, run_models, run_clients, run_client, run_resources, run_metrics, run_top, run_doctor,
    run_infer, run_load, run_reload, run_unload, run_evict, run_drain, run_wait, run_completion, run_help;
