#include "tools/ctl/invocation.h"

#include <getopt.h>
#include <stdlib.h>

#include "tools/common/arguments.h"
#include "tools/ctl/help.h"
#include "tools/ctl/model_settings.h"
#include "tools/ctl/sample.h"

/* What getopt returns for an option is its id plus this, which is above any character. */
enum { FIRST_CODE = 256, DAY = 86400 };

struct parser {
    struct invocation *invocation;
    unsigned given; /* a bit for each option */
};

static imux_status add_output(struct invocation *invocation, const char *value, imux_error *error)
{
    if (invocation->output_count == IMUX_MAX_TENSORS)
        return error_set(error, IMUX_INVALID_ARGUMENT, "a model has at most %d outputs", IMUX_MAX_TENSORS);
    invocation->outputs[invocation->output_count++] = value;
    return IMUX_OK;
}

static imux_status keep(const char **field, const char *value)
{
    *field = value;
    return IMUX_OK;
}

static imux_status take(struct invocation *invocation, enum option_id id, char *value, imux_error *error)
{
    switch (id) {
    case OPTION_MAX_BATCH:
        return model_settings_set(invocation->settings, "max_batch", value, error);
    case OPTION_SET:
        return model_settings_assign(invocation->settings, value, error);
    case OPTION_PID:
        return parse_number(value, 1, INT32_MAX, &invocation->pid, error);
    case OPTION_OUTPUT:
        return add_output(invocation, value, error);
    case OPTION_SAVE:
        return keep(&invocation->save_folder, value);
    case OPTION_CLASS:
        return keep(&invocation->class_name, value);
    case OPTION_INTERVAL:
        return parse_real(value, 0.01, DAY, &invocation->interval, error);
    case OPTION_COUNT:
        return parse_number(value, 0, INT32_MAX, &invocation->count, error);
    case OPTION_SORT:
        return parse_word(value, order_names, &invocation->order, error);
    case OPTION_ONNXRUNTIME:
        return keep(&invocation->onnxruntime, value);
    case OPTION_SOCKET:
        return keep(&invocation->socket, value);
    case OPTION_TIMEOUT:
        return parse_real(value, 0.001, DAY, &invocation->timeout, error);
    default:
        *(id == OPTION_JSON ? &invocation->json : &invocation->wants_help) = true;
        return IMUX_OK;
    }
}

static imux_status handle_option(void *context, int code, char *value, imux_error *error)
{
    struct parser *parser = context;
    enum option_id id = code == 'h' ? OPTION_HELP : code - FIRST_CODE;
    parser->given |= 1U << id;
    return take(parser->invocation, id, value, error);
}

static void parse_options(struct parser *parser, int argc, char **argv)
{
    struct option known[OPTION_END + 1] = {0};
    for (int id = 0; id < OPTION_END; id++)
        known[id] =
            (struct option){option_specs[id].name, option_specs[id].value ? required_argument : no_argument,
                            NULL, id == OPTION_VERSION ? 'V' : FIRST_CODE + id};
    arguments_parse(argc, argv, known, NULL, handle_option, parser);
}

static imux_status check(const struct invocation *invocation, unsigned given, imux_error *error)
{
    const struct command *command = invocation->command;
    if (!command)
        return error_set(error, IMUX_INVALID_ARGUMENT, "expected a command");
    for (enum option_id id = 0; id < OPTION_END; id++)
        if ((given & 1U << id) && !command_takes(command, id))
            return error_set(error, IMUX_INVALID_ARGUMENT, "%s does not take --%s", command->name,
                             option_specs[id].name);
    if (invocation->operand_count < command->least || invocation->operand_count > command->most)
        return error_set(error, IMUX_INVALID_ARGUMENT, "%s takes %s", command->name,
                         command->operands ? command->operands : "no argument");
    return IMUX_OK;
}

void invocation_parse(struct invocation *invocation, int argc, char **argv)
{
    *invocation = (struct invocation){.settings = json_object(), .interval = 1, .count = -1};
    struct parser parser = {invocation, 0};
    imux_error error;
    parse_options(&parser, argc, argv);
    if (optind < argc)
        invocation->command = help_require_command(argv[optind++]);
    invocation->operands = argv + optind;
    invocation->operand_count = (size_t)(argc - optind);
    if (invocation->wants_help) {
        help_print(invocation->command);
        exit(exit_code(IMUX_OK, NULL));
    }
    if (check(invocation, parser.given, &error) != IMUX_OK)
        arguments_refuse(error.message);
    if (invocation->timeout == 0)
        invocation->timeout = invocation->command->timeout;
}
