#include "tools/ctl/commands.h"

#include <string.h>

#define TAKES(option) (1U << OPTION_##option)

/* Building a TensorRT engine can take this long. The commands that use it notice a hung broker sooner. */
enum { SLOW_TIMEOUT = 1800 };

const struct option_spec option_specs[] = {
    [OPTION_MAX_BATCH] = {"max-batch", "ROWS", WORD_FREE, "merge requests into batches of up to ROWS rows"},
    [OPTION_SET] = {"set", "KEY=VALUE", WORD_FREE, "set a key of the model; may be repeated"},
    [OPTION_PID] = {"pid", "PID", WORD_PID, "every client of this process, instead of an ID"},
    [OPTION_OUTPUT] = {"output", "NAME[=FILE]", WORD_OUTPUT,
                       "ask for this output, and save it; may be repeated"},
    [OPTION_SAVE] = {"save", "FOLDER", WORD_FILE, "save each output as FOLDER/NAME.npy"},
    [OPTION_CLASS] = {"class", "NAME", WORD_CLASS, "connect as a client of this class"},
    [OPTION_INTERVAL] = {"interval", "SECONDS", WORD_FREE, "the time between samples (default: 1)"},
    [OPTION_COUNT] = {"count", "N", WORD_FREE, "stop after N samples"},
    [OPTION_SORT] = {"sort", "ORDER", WORD_ORDER, "limit (default), rate, p99, queue, memory or name"},
    [OPTION_ONNXRUNTIME] = {"onnxruntime", "PATH", WORD_FILE,
                            "check this library instead of the bundled one"},
    [OPTION_SOCKET] = {"socket", "PATH", WORD_FILE, "the broker's socket (default: as for infermuxd)"},
    [OPTION_TIMEOUT] = {"timeout", "SECONDS", WORD_FREE, "how long to wait"},
    [OPTION_JSON] = {"json", NULL, WORD_FREE, "print JSON"},
    [OPTION_HELP] = {"help", NULL, WORD_FREE, "print help and exit"},
    [OPTION_VERSION] = {"version", NULL, WORD_FREE, "print the version and exit"},
};

#define SETTINGS_HELP                                                                                        \
    "KEY is a key of a model in the config file, with dots for nesting. A VALUE that\n"                      \
    "starts with [ or { is JSON: --set options.threads=1 --set 'warm_up.x=[1, 64]'\n"

const struct command commands[] = {
    {"status", run_status, .summary = "show the broker's state, settings and counters",
     .details = "It exits 0 only if the broker is Operational.\n", .timeout = ANSWER_TIMEOUT},
    {"models", run_models, .summary = "list the models, with their inputs and outputs",
     .timeout = ANSWER_TIMEOUT},
    {"clients", run_clients, .summary = "list the connected clients", .timeout = ANSWER_TIMEOUT},
    {"client", run_client, "ID", "show one client's buffers and waiting requests", .least = 1, .most = 1,
     .first = WORD_CLIENT, .timeout = ANSWER_TIMEOUT},
    {"resources", run_resources, .summary = "show what each class and model has declared",
     .timeout = ANSWER_TIMEOUT},
    {"top", run_top, .summary = "watch rates, latencies, queues and limits",
     .details = "Keys: q quits, s changes the order, Tab moves between models and clients, the\n"
                "arrows and page keys scroll, and the space bar pauses.\n"
                "With no terminal it prints one sample, or --count of them; 0 has no end.\n"
                "With --json each sample is one line.\n",
     .options = TAKES(INTERVAL) | TAKES(COUNT) | TAKES(SORT), .timeout = ANSWER_TIMEOUT},
    {"metrics", run_metrics, .summary = "print the counters in Prometheus's text format",
     .timeout = ANSWER_TIMEOUT},
    {"doctor", run_doctor, .summary = "check the machine and the broker, and give remedies",
     .details = "It needs no broker, and tells what a hung one was doing. It exits 1 if it\n"
                "finds a problem, and 0 after mere warnings.\n",
     .options = TAKES(ONNXRUNTIME), .timeout = ANSWER_TIMEOUT},
    {"infer", run_infer, "MODEL [NAME=]FILE...", "run one request, with inputs from .npy files",
     "NAME may be left out if the model needs one input. A FILE of - is standard input.\n"
     "Outputs that are not saved are printed; large ones in full only with --json.\n",
     .least = 1, .most = 1 + IMUX_MAX_INPUTS, .first = WORD_MODEL, .later = WORD_INPUT,
     .options = TAKES(OUTPUT) | TAKES(SAVE) | TAKES(CLASS), .timeout = 60},
    {"load", run_load, "[NAME=]FILE", "start serving a model",
     "NAME defaults to the file's stem.\n" SETTINGS_HELP, .least = 1, .most = 1, .first = WORD_FILE,
     .options = TAKES(MAX_BATCH) | TAKES(SET), .timeout = SLOW_TIMEOUT},
    {"reload", run_reload, "MODEL [FILE]", "replace a model without losing a request",
     "Its file and keys stay as they are, unless given. A failure keeps the old version.\n" SETTINGS_HELP,
     .least = 1, .most = 2, .first = WORD_MODEL, .later = WORD_FILE, .options = TAKES(MAX_BATCH) | TAKES(SET),
     .timeout = SLOW_TIMEOUT},
    {"unload", run_unload, "MODEL", "stop serving a model", .least = 1, .most = 1, .first = WORD_MODEL,
     .timeout = SLOW_TIMEOUT},
    {"evict", run_evict, "[ID]", "disconnect a client, which does not reconnect", .most = 1,
     .first = WORD_CLIENT, .options = TAKES(PID), .timeout = ANSWER_TIMEOUT},
    {"drain", run_drain, .summary = "finish the admitted requests and stop the broker",
     .details = "It returns once the broker has stopped.\n", .timeout = SLOW_TIMEOUT},
    {"wait", run_wait, "[MODEL]", "wait until the broker, or one model, is ready",
     "It waits through a broker that is absent, starting or restarting.\n", .most = 1, .first = WORD_MODEL,
     .timeout = 300},
    {"completion", run_completion, "bash|zsh|fish", "print a shell's completion script",
     "bash, zsh: source <(infermuxctl completion SHELL)\n"
     "fish:      infermuxctl completion fish | source\n",
     .least = 1, .most = 1, .first = WORD_SHELL},
    {"help", run_help, "[COMMAND]", "describe a command and its options", .most = 1, .first = WORD_COMMAND},
    {0},
};

const struct command *command_find(const char *name)
{
    for (const struct command *command = commands; command->name; command++)
        if (strcmp(command->name, name) == 0)
            return command;
    return NULL;
}

bool command_takes(const struct command *command, enum option_id option)
{
    return option >= OPTION_SOCKET || (command && (command->options & 1U << option));
}
