#include "tools/bench/options.h"

#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "shared/util/error.h"
#include "shared/util/text.h"
#include "shared/util/util.h"
#include "tools/common/arguments.h"
#include "tools/common/process_group.h"

_Static_assert((int)MAX_VALUES <= (int)IMUX_MAX_RANK, "a list of lengths must fit in a shape");

const char *const lane_names[] = {"auto", "nng", NULL};
const char *const via_names[] = {"body", "shm", "python-http", "python-grpc", NULL};

static const char help[] =
    "Usage: infermux-bench [OPTION]... FILE\n"
    "       infermux-bench [OPTION]... --socket PATH NAME\n"
    "Measures a model through a broker, beside the same model called in-process.\n"
    "Given an ONNX model, a plugin or a config file (.yaml), it starts a broker for each lane.\n"
    "Given a socket, it measures the model NAME of the broker that runs there.\n"
    "\n"
    "  --lanes LIST        auto, nng or both (default: auto,nng)\n"
    "  --options TEXT      more options for the brokers; each use adds a broker a lane\n"
    "  --python PROGRAM    also call from this interpreter, such as python3\n"
    "  --python-only       leave out the calls from C\n"
    "  --server SETTINGS   also measure a running server of the Open Inference Protocol:\n"
    "                      address=HOST:PORT,model=NAME[,label=TEXT][,pid=N]...\n"
    "                      [,via=body|shm|python-http|python-grpc][,grpc=HOST:PORT][,pad=N]\n"
    "  --clients LIST      numbers of client processes (default: 1)\n"
    "  --idle LIST         numbers of further clients that only connect (default: 0)\n"
    "  --sizes LIST        input bytes, such as 64,4KiB,1MiB, reached by scaling the\n"
    "                      first dynamic dimension\n"
    "  --lengths LIST      lengths of the last dynamic dimension, which each client\n"
    "                      takes in turn\n"
    "  --shape NAME=LIST   one input's shape; may be repeated. Dimensions of the same\n"
    "                      name follow it, and other dynamic dimensions are 1.\n"
    "  --inputs FILE       requests that each client takes in turn, as JSON such as\n"
    "                      [{\"ids\": [[101, 7592, 102]]}, ...]\n"
    "  --rate N            requests a second from each client (default: back to back)\n"
    "  --seconds S         the length of one measurement (default: 1)\n"
    "  --repeats N         interleaved measurements of each row (default: 3)\n"
    "  --memory KIND       where inputs and outputs lie: host (default) or device\n"
    "  --copy              pass ordinary memory instead of allocating in place\n"
    "  --per-process       also measure a copy of the model in each client process\n"
    "  --flood             also measure beside a client that keeps its window full\n"
    "  --footprint         also measure each broker's CPU and memory while it is idle\n"
    "  --broker-only       leave out the in-process call and the comparisons with it\n"
    "  --json              print JSON instead of tables\n"
    "  --help, --version\n";

static const struct option known[] = {
    {"socket", required_argument, NULL, 'S'},
    {"lanes", required_argument, NULL, 'l'},
    {"options", required_argument, NULL, 'o'},
    {"python", required_argument, NULL, 'y'},
    {"clients", required_argument, NULL, 'c'},
    {"sizes", required_argument, NULL, 'z'},
    {"lengths", required_argument, NULL, 'L'},
    {"shape", required_argument, NULL, 'p'},
    {"inputs", required_argument, NULL, 'I'},
    {"python-only", no_argument, NULL, 'Y'},
    {"rate", required_argument, NULL, 'r'},
    {"seconds", required_argument, NULL, 's'},
    {"repeats", required_argument, NULL, 'n'},
    {"memory", required_argument, NULL, 'm'},
    {"copy", no_argument, NULL, 'C'},
    {"per-process", no_argument, NULL, 'P'},
    {"flood", no_argument, NULL, 'f'},
    {"broker-only", no_argument, NULL, 'b'},
    {"json", no_argument, NULL, 'j'},
    {"help", no_argument, NULL, 'h'},
    {"server", required_argument, NULL, 'e'},
    {"idle", required_argument, NULL, 'i'},
    {"footprint", no_argument, NULL, 'F'},
    {"version", no_argument, NULL, 'V'},
    {0},
};

typedef imux_status value_parser(const char *text, int64_t *value, imux_error *error);

static imux_status parse_lane(const char *text, int64_t *value, imux_error *error)
{
    return parse_word(text, lane_names, value, error);
}

/* One process may be needed for a flood, and one for idle clients. */
static imux_status parse_client_count(const char *text, int64_t *value, imux_error *error)
{
    return parse_number(text, 1, PROCESS_GROUP_MAX_SIZE - 2, value, error);
}

static imux_status parse_length(const char *text, int64_t *value, imux_error *error)
{
    return parse_number(text, 0, INT32_MAX, value, error);
}

static imux_status parse_input_size(const char *text, int64_t *value, imux_error *error)
{
    return parse_size(text, 1, 1024 * GIB, value, error);
}

static imux_status parse_list(char *text, value_parser *parse, struct values *values, imux_error *error)
{
    values->count = 0;
    for (const char *item; (item = strsep(&text, ","));) {
        if (values->count == MAX_VALUES)
            return error_set(error, IMUX_INVALID_ARGUMENT, "a list takes at most %d values", MAX_VALUES);
        TRY(parse(item, &values->items[values->count++], error));
    }
    return IMUX_OK;
}

static imux_status parse_shape(char *text, struct options *options, imux_error *error)
{
    char *equals = strrchr(text, '=');
    if (!equals)
        return error_set(error, IMUX_INVALID_ARGUMENT, "expected NAME=LIST, such as x=1,128, not '%s'", text);
    if (options->shape_count == COUNT_OF(options->shapes))
        return error_set(error, IMUX_INVALID_ARGUMENT, "at most %d shapes can be given", IMUX_MAX_TENSORS);
    *equals = '\0';
    struct named_shape *shape = &options->shapes[options->shape_count++];
    shape->input = text;
    bool scalar = equals[1] == '\0';
    return scalar ? IMUX_OK : parse_list(equals + 1, parse_length, &shape->lengths, error);
}

static imux_status parse_memory(const char *text, imux_memory *memory, imux_error *error)
{
    int64_t index;
    TRY(parse_word(text, (const char *const[]){"host", "device", NULL}, &index, error));
    *memory = index ? IMUX_DEVICE : IMUX_HOST;
    return IMUX_OK;
}

static imux_status add_broker_options(const char *text, struct options *options, imux_error *error)
{
    if (options->broker_options_count == COUNT_OF(options->broker_options))
        return error_set(error, IMUX_INVALID_ARGUMENT, "it may be given %zu times",
                         COUNT_OF(options->broker_options));
    options->broker_options[options->broker_options_count++] = text;
    return IMUX_OK;
}

static imux_status set_server_key(struct server *server, const char *key, const char *value,
                                  imux_error *error)
{
    enum { LABEL, MODEL, ADDRESS, GRPC, VIA, PID, PAD };
    const char **texts[] = {&server->label, &server->model, &server->address, &server->grpc_address};
    int64_t index, via = 0;
    TRY(parse_word(key, (const char *const[]){"label", "model", "address", "grpc", "via", "pid", "pad", NULL},
                   &index, error));
    if (index == PID)
        return server->pids.count < MAX_VALUES
                   ? parse_number(value, 1, INT32_MAX, &server->pids.items[server->pids.count++], error)
                   : error_set(error, IMUX_INVALID_ARGUMENT, "pid may be given %d times", MAX_VALUES);
    if (index == PAD)
        return parse_number(value, 1, INT32_MAX, &server->pad, error);
    if (index == VIA) {
        TRY(parse_word(value, via_names, &via, error));
        server->via = (enum via)via;
        return IMUX_OK;
    }
    *texts[index] = value;
    return value[0] && text_is_printable(value) ? IMUX_OK
                                                : parse_expected(error, value, "text after %s=", key);
}

static imux_status add_server(char *text, struct options *options, imux_error *error)
{
    if (options->server_count == MAX_VALUES)
        return error_set(error, IMUX_INVALID_ARGUMENT, "it may be given %d times", MAX_VALUES);
    struct server *server = &options->servers[options->server_count++];
    server->label = "server";
    for (char *item; (item = strsep(&text, ","));) {
        const char *key = strsep(&item, "=");
        TRY(set_server_key(server, key, item ? item : "", error));
    }
    if (!server->address || !server->model)
        return error_set(error, IMUX_INVALID_ARGUMENT, "expected address=HOST:PORT and model=NAME");
    if (server->via == VIA_PYTHON_GRPC && !server->grpc_address)
        return error_set(error, IMUX_INVALID_ARGUMENT, "via=python-grpc needs grpc=HOST:PORT");
    return IMUX_OK;
}

static imux_status handle_option(void *context, int option, char *value, imux_error *error)
{
    struct options *options = context;
    switch (option) {
    case 'l':
        return parse_list(value, parse_lane, &options->lanes, error);
    case 'c':
        return parse_list(value, parse_client_count, &options->clients, error);
    case 'i':
        return parse_list(value, parse_length, &options->idle_clients, error);
    case 'e':
        return add_server(value, options, error);
    case 'z':
        return parse_list(value, parse_input_size, &options->sizes, error);
    case 'L':
        return parse_list(value, parse_length, &options->lengths, error);
    case 'o':
        return add_broker_options(value, options, error);
    case 'y':
        options->python = value;
        return IMUX_OK;
    case 'I':
        options->inputs = value;
        return IMUX_OK;
    case 'p':
        return parse_shape(value, options, error);
    case 'r':
        return parse_real(value, 0.01, 1e7, &options->rate, error);
    case 's':
        return parse_real(value, 0.01, 86400, &options->seconds, error);
    case 'n':
        return parse_number(value, 1, MAX_REPEATS, &options->repeats, error);
    case 'm':
        return parse_memory(value, &options->memory, error);
    case 'S':
        options->socket = value;
        return IMUX_OK;
    default:
        options->copy |= option == 'C';
        options->copies |= option == 'P';
        options->flood |= option == 'f';
        options->footprint |= option == 'F';
        options->broker_only |= option == 'b';
        options->python_only |= option == 'Y';
        options->json |= option == 'j';
        return IMUX_OK;
    }
}

static void refuse_server_conflicts(const struct server *server, const struct options *options)
{
    if (server->via >= VIA_PYTHON_HTTP && !options->python)
        arguments_refuse("via=python-http and via=python-grpc need --python");
    if (server->via < VIA_PYTHON_HTTP && options->python_only)
        arguments_refuse("via=body and via=shm cannot be used with --python-only");
    if (server->pad && !options->inputs)
        arguments_refuse("pad=N needs --inputs");
}

static void refuse_conflicts(const struct options *options)
{
    if (options->socket && (options->lanes.count || options->broker_options_count))
        arguments_refuse("--lanes and --options cannot be used with --socket: a running broker has its own");
    if (options->socket && options->footprint)
        arguments_refuse("--footprint cannot be used with --socket: a running broker may have other work");
    if ((options->python || options->server_count) && options->memory == IMUX_DEVICE)
        arguments_refuse("--python and --server cannot be used with --memory device");
    if ((options->copies || options->server_count) && options->broker_only)
        arguments_refuse("--per-process and --server cannot be used with --broker-only");
    if (options->inputs &&
        (options->sizes.items[0] || options->lengths.items[0] || options->lengths.count > 1))
        arguments_refuse("--sizes and --lengths cannot be used with --inputs");
    if (options->python_only && (!options->python || options->footprint))
        arguments_refuse("--python-only needs --python, and cannot be used with --footprint");
    for (size_t i = 0; i < options->server_count; i++)
        refuse_server_conflicts(&options->servers[i], options);
}

void options_parse(struct options *options, int argc, char **argv)
{
    *options = (struct options){.clients = {1, {1}},
                                .idle_clients = {1, {0}},
                                .sizes = {1, {0}},
                                .lengths = {1, {0}},
                                .seconds = 1,
                                .repeats = 3};
    arguments_parse(argc, argv, known, help, handle_option, options);
    if (optind != argc - 1)
        arguments_refuse("expected one model: a file, or a name together with --socket");
    options->model = argv[optind];
    refuse_conflicts(options);
    if (!options->socket && !options->lanes.count)
        options->lanes = (struct values){2, {0, 1}};
    if (!options->broker_options_count)
        options->broker_options[options->broker_options_count++] = "";
}
