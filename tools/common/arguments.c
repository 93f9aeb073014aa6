#include "tools/common/arguments.h"
#include "shared/util/log.h"

#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void arguments_refuse(const char *message)
{
    log_line("%s (see --help)", message);
    exit(EXIT_USAGE);
}

int exit_code(imux_status status, const imux_error *error)
{
    bool written = fflush(stdout) == 0 && !ferror(stdout);
    if (status != IMUX_OK)
        log_line("%s", error->message);
    else if (!written)
        log_line("cannot write to standard output");
    return status == IMUX_OK && written ? EXIT_SUCCESS : EXIT_FAILURE;
}

static _Noreturn void answer(int option, const char *help)
{
    if (option == 'h')
        fputs(help, stdout);
    else
        printf("%s %s\n", program_invocation_short_name, IMUX_VERSION);
    exit(EXIT_SUCCESS);
}

/* getopt's own messages would print the user's text unescaped. */
static _Noreturn void refuse_option(int option, const char *word)
{
    imux_error error;
    if (option == ':')
        error_write(&error, IMUX_INVALID_ARGUMENT, "%s needs a value", word);
    else if (optopt && strncmp(word, "--", 2) != 0)
        error_write(&error, IMUX_INVALID_ARGUMENT, "unknown option '-%c'", optopt);
    else
        error_write(&error, IMUX_INVALID_ARGUMENT, "unknown option '%s'", word);
    arguments_refuse(error.message);
}

void arguments_parse(int argc, char **argv, const struct option *options, const char *help,
                     option_handler *handle, void *context)
{
    imux_error error;
    for (int option, index = 0; (option = getopt_long(argc, argv, ":h", options, &index)) != -1;) {
        if ((option == 'h' && help) || option == 'V')
            answer(option, help);
        if (option == ':' || option == '?')
            refuse_option(option, argv[optind - 1]);
        if (handle(context, option, optarg, &error) != IMUX_OK) {
            error_add_context(&error, "--%s", options[index].name);
            arguments_refuse(error.message);
        }
    }
}
