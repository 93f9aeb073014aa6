#include "tools/ctl/help.h"

#include <ctype.h>
#include <string.h>

#include "shared/util/text.h"
#include "tools/common/arguments.h"
#include "tools/common/report.h"

enum { LEFT_WIDTH = 26 };

static void print_entry(const char *dashes, const char *name, const char *value, const char *meaning)
{
    int width = printf("  %s%s %s", dashes, name, value ? value : "");
    printf("%*s %s", LEFT_WIDTH + 2 - width, "", meaning);
}

static void print_options(const struct command *command)
{
    for (enum option_id id = 0; id < OPTION_END; id++) {
        if (!command_takes(command, id))
            continue;
        print_entry("--", option_specs[id].name, option_specs[id].value, option_specs[id].help);
        if (id == OPTION_TIMEOUT && command && command->timeout > 0)
            printf(" (default: %g)", command->timeout);
        putchar('\n');
    }
}

static void print_overview(void)
{
    puts("Usage: infermuxctl [OPTION]... COMMAND [ARGUMENT]...\n"
         "Inspects and changes a running infermux broker.\n");
    for (const struct command *command = commands; command->name; command++) {
        print_entry("", command->name, command->operands, command->summary);
        putchar('\n');
    }
}

void help_print(const struct command *command)
{
    if (command)
        printf("Usage: infermuxctl %s [OPTION]...%s%s\n%c%s.\n%s", command->name,
               command->operands ? " " : "", command->operands ? command->operands : "",
               toupper(command->summary[0]), command->summary + 1, command->details ? command->details : "");
    else
        print_overview();
    putchar('\n');
    print_options(command);
}

const struct command *help_require_command(const char *name)
{
    const struct command *command = command_find(name);
    if (command)
        return command;
    char known[IMUX_MAX_MESSAGE] = "";
    for (command = commands; command->name; command++)
        text_append(known, sizeof known, "%s%s", known[0] ? ", " : "", command->name);
    imux_error error;
    error_write(&error, IMUX_INVALID_ARGUMENT, "unknown command '%.60s', expected one of %s", name, known);
    arguments_refuse(error.message);
}

static json_t *describe(const struct command *command)
{
    json_t *options = json_array();
    for (enum option_id id = 0; id < OPTION_END; id++)
        if (command_takes(command, id))
            json_array_append_new(options, json_pack("{ss ss? ss}", "name", option_specs[id].name, "value",
                                                     option_specs[id].value, "help", option_specs[id].help));
    return json_pack("{ss ss? ss so}", "name", command->name, "operands", command->operands, "summary",
                     command->summary, "options", options);
}

static json_t *describe_all(void)
{
    json_t *list = json_array();
    for (const struct command *command = commands; command->name; command++)
        json_array_append_new(list, describe(command));
    return list;
}

imux_status run_help(const struct invocation *invocation, imux_error *error)
{
    (void)error;
    const struct command *command =
        invocation->operands[0] ? help_require_command(invocation->operands[0]) : NULL;
    json_auto_t *description = command ? describe(command) : describe_all();
    if (invocation->json)
        report_print_json(description);
    else
        help_print(command);
    return IMUX_OK;
}
