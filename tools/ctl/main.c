/* infermuxctl: inspects and changes a running broker. commands.c lists what it can do. */
#include <string.h>

#include "tools/common/arguments.h"
#include "tools/ctl/commands.h"
#include "tools/ctl/completion.h"
#include "tools/ctl/output.h"

int main(int argc, char **argv)
{
    if (argc > 2 && strcmp(argv[1], "--complete") == 0)
        return completion_answer(argv + 2, (size_t)argc - 2);
    static struct invocation invocation;
    imux_error error;
    invocation_parse(&invocation, argc, argv);
    imux_status status = invocation.command->run(&invocation, &error);
    if (status != IMUX_OK)
        output_failure(&invocation, status, &error);
    return exit_code(status, &error);
}
