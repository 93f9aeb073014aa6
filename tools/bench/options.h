/* What the benchmark is asked to measure. */
#pragma once

#include "shared/abi/public_types.h"

enum { MAX_VALUES = 16, MAX_TURNS = 256, MAX_REPEATS = 100 };

struct values {
    size_t count;
    int64_t items[MAX_VALUES];
};

struct named_shape {
    const char *input;
    struct values lengths;
};

/* As infermuxd's --lane takes them; ends with NULL. */
extern const char *const lane_names[];

/* How a server is called. The last two are tritonclient's, from Python, with shared memory. */
enum via { VIA_BODY, VIA_SHARED_MEMORY, VIA_PYTHON_HTTP, VIA_PYTHON_GRPC };

/* Ends with NULL. */
extern const char *const via_names[];

/* One that speaks the Open Inference Protocol, serves the same model, and is running already. */
struct server {
    const char *label, *model;
    const char *address, *grpc_address; /* HOST:PORT */
    enum via via;
    int64_t pad; /* its clients pad to a multiple of this, and call a model for each length; or 0 */
    struct values pids;
};

struct options {
    const char *model;                          /* a file, or with `socket` a name */
    const char *socket;                         /* NULL for brokers of the benchmark's own */
    struct values lanes;                        /* indexes of lane_names */
    const char *broker_options[MAX_VALUES / 2]; /* each is a command line, for a broker in each lane */
    size_t broker_options_count;
    const char *python; /* the interpreter, or NULL for C alone */
    struct server servers[MAX_VALUES];
    size_t server_count;
    struct values clients, idle_clients;
    struct values sizes;   /* input bytes; 0 leaves the shapes as they are */
    struct values lengths; /* of a dimension, taken in turn; 0 leaves the shapes as they are */
    const char *inputs;    /* a file of requests, taken in turn; or NULL */
    struct named_shape shapes[IMUX_MAX_TENSORS];
    size_t shape_count;
    double rate; /* of each client; 0 for back to back */
    double seconds;
    int64_t repeats;
    imux_memory memory;
    bool copy, copies, flood, footprint, broker_only, python_only, json;
};

/* Exits after --help, --version or a mistake. The strings point into `argv`. */
void options_parse(struct options *options, int argc, char **argv);
