#include "tools/gateway/settings.h"

#include <getopt.h>

#include "shared/util/clock.h"
#include "shared/util/util.h"
#include "tools/common/arguments.h"

static const char help[] =
    "Usage: infermux-gateway [OPTION]...\n"
    "Serves an infermux broker's models over HTTP, in the Open Inference Protocol,\n"
    "and its metrics at /metrics. It has no authentication and no TLS.\n"
    "\n"
    "  --socket PATH             the broker's socket (default: $INFERMUX_SOCKET, else\n"
    "                            the broker's default)\n"
    "  --listen [HOST:]PORT      where to listen; port 0 picks a free one\n"
    "                            (default: 127.0.0.1:8000)\n"
    "  --class NAME              its class in the broker (default: the first that admits it)\n"
    "  --max-body SIZE           the largest request, also once it is decompressed\n"
    "                            (default: 512MiB)\n"
    "  --memory SIZE             for all JSON and compressed bodies (default: 2GiB)\n"
    "  --max-connections N       (default: 4096)\n"
    "  --client-timeout SECONDS  how long a caller may stall (default: 30)\n"
    "  --queue-timeout SECONDS   how long a request waits for room in the broker, or\n"
    "                            for a broker that is silent (default: 10)\n"
    "  --drain-seconds SECONDS   how long SIGTERM waits for requests (default: 30)\n"
    "  --help, --version\n";

static const struct option known[] = {
    {"socket", required_argument, NULL, 's'},
    {"listen", required_argument, NULL, 'l'},
    {"class", required_argument, NULL, 'c'},
    {"max-body", required_argument, NULL, 'b'},
    {"memory", required_argument, NULL, 'm'},
    {"max-connections", required_argument, NULL, 'n'},
    {"client-timeout", required_argument, NULL, 't'},
    {"queue-timeout", required_argument, NULL, 'q'},
    {"drain-seconds", required_argument, NULL, 'd'},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'V'},
    {0},
};

struct settings settings = {.address = "127.0.0.1:8000",
                            .max_body = 512 * MIB,
                            .memory = 2 * GIB,
                            .max_connections = 4096,
                            .client_timeout = 30 * SECOND,
                            .queue_timeout = 10 * SECOND,
                            .drain_time = 30 * SECOND};

static imux_status parse_seconds(const char *text, double least, int64_t *time, imux_error *error)
{
    double seconds;
    TRY(parse_real(text, least, 86400, &seconds, error));
    *time = (int64_t)(seconds * SECOND);
    return IMUX_OK;
}

static imux_status handle_option(void *context, int option, char *value, imux_error *error)
{
    (void)context;
    switch (option) {
    case 'b':
        return parse_size(value, KIB, 4 * GIB - 1, &settings.max_body, error);
    case 'm':
        return parse_size(value, MIB, 1024 * GIB, &settings.memory, error);
    case 'n':
        return parse_number(value, 1, 1000000, &settings.max_connections, error);
    case 't':
        return parse_seconds(value, 0.1, &settings.client_timeout, error);
    case 'q':
        return parse_seconds(value, 0, &settings.queue_timeout, error);
    case 'd':
        return parse_seconds(value, 0, &settings.drain_time, error);
    default:
        *(option == 's'   ? &settings.socket
          : option == 'l' ? &settings.address
                          : &settings.class_name) = value;
        return IMUX_OK;
    }
}

void settings_parse(int argc, char **argv)
{
    arguments_parse(argc, argv, known, help, handle_option, NULL);
    if (optind != argc)
        arguments_refuse("it takes options only: the broker is the one to be given models");
}
