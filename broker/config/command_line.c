#include "broker/config/command_line.h"

#include <getopt.h>
#include <stdio.h>
#include <string.h>

#include "broker/config/defaults.h"
#include "broker/config/model_folder.h"
#include "broker/config/principals.h"
#include "broker/config/schema.h"
#include "broker/config/storage.h"
#include "broker/config/value.h"
#include "shared/util/model_argument.h"

static const char usage[] =
    "Usage: infermuxd [OPTION]... [NAME=]MODEL...\n"
    "       infermuxd [OPTION]... --config FILE.yaml [[NAME=]MODEL]...\n"
    "Serves models to local processes through shared memory.\n"
    "\n"
    "MODEL is an ONNX file, a PyTorch package (.pt2), a Python file (.py or .py:ATTRIBUTE) or a\n"
    "plugin (.so). NAME defaults to its stem.\n"
    "If MODEL is a folder, each model in it is loaded when it is needed.\n"
    "\n"
    "  --config FILE        read settings, models and client classes; options override them\n"
    "  --socket PATH        where to listen (default: $INFERMUX_SOCKET, else\n"
    "                       $XDG_RUNTIME_DIR/infermux/socket, else /tmp/infermux-UID/socket)\n"
    "  --device DEVICE      auto (default), cpu, cuda or cuda:N\n"
    "  --max-batch ROWS     the most rows in a batch (default: 256); 1 turns batching off\n"
    "  --lane LANE          auto (default), or nng to send every request over nng\n"
    "  --spin MICROSECONDS  how long to poll a client's ring after a request (default: 100)\n"
    "  --workers N          threads that run models (default: one per CPU, from 2 to 16,\n"
    "                       and one more for each further model)\n"
    "  --threads N          use at most this many CPUs (default: all that it may)\n"
    "  --memory-budget SIZE the most host memory to use (default: 80% of the cgroup's or machine's)\n"
    "  --idle-seconds N     unload any model that has had no request for this long; 0 for never\n"
    "                       (default: 300 for those that are loaded on demand, and 0 for others)\n"
    "  --hang-seconds N     how long one run of a model may take; 0 for no limit (default: 60)\n"
    "  --no-supervisor      serve in this process, so that a crash or a hang is not survived\n"
    "  --onnxruntime PATH   load this libonnxruntime.so instead of the bundled one\n"
    "  --libtorch FOLDER    PyTorch's torch/lib, for .pt2 models (default: $INFERMUX_LIBTORCH)\n"
    "  --allow-user USERS   also serve these users: names or numbers, with commas between\n"
    "  --allow-group GROUPS also serve the members of these groups\n"
    "  --check              validate the configuration and its files, and exit without serving\n"
    "  -h, --help           print this and exit\n"
    "  --version            print the version and exit\n";

/* Above any character, which getopt returns for a short option. */
enum {
    OPTION_CONFIG = 256,
    OPTION_HELP,
    OPTION_VERSION,
    OPTION_NO_SUPERVISOR,
    OPTION_CHECK,
    OPTION_ALLOW_USER,
    OPTION_ALLOW_GROUP,
    OPTION_FIRST_SETTING
};

/* The first options stand for these keys of the file. */
static const char *const setting_keys[SETTING_OPTION_COUNT] = {
    "socket",    "device",   "lane",         "spin_us", "workers",       "onnxruntime",
    "max_batch", "libtorch", "hang_seconds", "threads", "memory_budget", "idle_seconds"};

static const struct option options[] = {
    {"socket", required_argument, NULL, OPTION_FIRST_SETTING},
    {"device", required_argument, NULL, OPTION_FIRST_SETTING + 1},
    {"lane", required_argument, NULL, OPTION_FIRST_SETTING + 2},
    {"spin", required_argument, NULL, OPTION_FIRST_SETTING + 3},
    {"workers", required_argument, NULL, OPTION_FIRST_SETTING + 4},
    {"onnxruntime", required_argument, NULL, OPTION_FIRST_SETTING + 5},
    {"max-batch", required_argument, NULL, OPTION_FIRST_SETTING + 6},
    {"libtorch", required_argument, NULL, OPTION_FIRST_SETTING + 7},
    {"hang-seconds", required_argument, NULL, OPTION_FIRST_SETTING + 8},
    {"threads", required_argument, NULL, OPTION_FIRST_SETTING + 9},
    {"memory-budget", required_argument, NULL, OPTION_FIRST_SETTING + 10},
    {"idle-seconds", required_argument, NULL, OPTION_FIRST_SETTING + 11},
    {"no-supervisor", no_argument, NULL, OPTION_NO_SUPERVISOR},
    {"config", required_argument, NULL, OPTION_CONFIG},
    {"allow-user", required_argument, NULL, OPTION_ALLOW_USER},
    {"allow-group", required_argument, NULL, OPTION_ALLOW_GROUP},
    {"check", no_argument, NULL, OPTION_CHECK},
    {"help", no_argument, NULL, OPTION_HELP},
    {"version", no_argument, NULL, OPTION_VERSION},
    {0},
};

imux_status command_line_answer(struct command_line *line, const char *text, imux_error *error)
{
    line->answered = true;
    if (fputs(text, stdout) == EOF || fflush(stdout) == EOF)
        return error_from_errno(error, "cannot write to standard output");
    return IMUX_OK;
}

static imux_status refuse_option(const char *argument, imux_error *error)
{
    if (optopt != 0 && optopt < OPTION_CONFIG)
        return error_set(error, IMUX_INVALID_ARGUMENT, "unknown option '-%c'; see --help", optopt);
    return error_set(error, IMUX_INVALID_ARGUMENT, "unknown option '%.60s'; see --help", argument);
}

static imux_status take_option(struct command_line *line, int option, const char *argument, imux_error *error)
{
    switch (option) {
    case 'h':
    case OPTION_HELP:
        return command_line_answer(line, usage, error);
    case OPTION_VERSION:
        return command_line_answer(line, "infermuxd " IMUX_VERSION "\n", error);
    case OPTION_NO_SUPERVISOR:
        line->has_no_supervisor = true;
        return IMUX_OK;
    case OPTION_CONFIG:
        if (line->file || !optarg[0])
            return error_set(error, IMUX_INVALID_ARGUMENT, "--config: expected one file");
        line->file = optarg;
        return IMUX_OK;
    case OPTION_ALLOW_USER:
        return setting_under_key(
            "--allow-user", principals_allow_users(line->config, optarg, &line->allowed.users, error), error);
    case OPTION_ALLOW_GROUP:
        return setting_under_key("--allow-group",
                                 principals_allow_groups(line->config, optarg, &line->allowed.groups, error),
                                 error);
    case OPTION_CHECK:
        line->config->is_only_checked = true;
        return IMUX_OK;
    case ':':
        return error_set(error, IMUX_INVALID_ARGUMENT, "%s needs a value; see --help", argument);
    case '?':
        return refuse_option(argument, error);
    default:
        line->settings[option - OPTION_FIRST_SETTING] = optarg;
        return IMUX_OK;
    }
}

imux_status command_line_parse(struct command_line *line, int argc, char **argv, imux_error *error)
{
    optind = 0; /* makes getopt start afresh */
    for (int option; !line->answered && (option = getopt_long(argc, argv, ":h", options, NULL)) != -1;)
        TRY(take_option(line, option, argv[optind - 1], error));
    line->models = argv + optind;
    line->model_count = optind < argc ? (size_t)(argc - optind) : 0;
    return IMUX_OK;
}

imux_status command_line_apply_settings(const struct command_line *line, struct config *config,
                                        imux_error *error)
{
    config->is_supervised = !line->has_no_supervisor;
    for (size_t i = 0; i < SETTING_OPTION_COUNT; i++)
        if (line->settings[i] && schema_set(config, setting_keys[i], line->settings[i], error) != IMUX_OK) {
            error_add_context(error, "--%s", options[i].name);
            return error->status;
        }
    if (line->allowed.users.count)
        config->access.users = line->allowed.users;
    if (line->allowed.groups.count)
        config->access.groups = line->allowed.groups;
    return IMUX_OK;
}

static imux_status add_model(struct config *config, const char *argument, imux_error *error)
{
    struct model_config model = defaults_for_model(config);
    struct value path = {.config = config};
    TRY(model_argument_find_path(argument, &path.text, error));
    TRY(value_path(&path, &model.path, error));
    if (model_folder_is(model.path))
        return path.text == argument
                   ? model_folder_add(config, model.path, error)
                   : error_set(error, IMUX_INVALID_ARGUMENT,
                               "a folder takes no name, since its models are named after their files");
    if (path.text != argument) {
        TRY(storage_print(config, &model.name, error, "%.*s", (int)(path.text - argument - 1), argument));
        TRY(value_check_name(model.name, error));
    }
    return defaults_add_model(config, model, error);
}

imux_status command_line_add_models(const struct command_line *line, struct config *config, imux_error *error)
{
    for (size_t i = 0; i < line->model_count; i++)
        if (add_model(config, line->models[i], error) != IMUX_OK) {
            error_add_context(error, "'%.120s'", line->models[i]);
            return error->status;
        }
    return IMUX_OK;
}
