/* The ways to call a model. A measuring process opens one of them, once, and keeps it until it exits. */
#pragma once

#include "tools/bench/schedule.h"
#include "tools/bench/target.h"
#include "tools/bench/workload.h"

/* What one measurement calls, and with what. */
struct setting {
    const struct options *options;
    const struct target *target;
    const struct workload *workloads; /* each client takes them in turn */
    size_t turn_count;
    const struct reference *reference;
    /* At most one of these is set. With neither, the call is in-process. */
    const struct endpoint *endpoint;
    const struct server *server;
    size_t clients, idle_clients;
    bool in_python;
    bool copies;  /* in-process, with a model in each client */
    bool flooded; /* one more client keeps its window full */
};

static inline bool setting_is_served(const struct setting *setting)
{
    return setting->endpoint || setting->server;
}

/* For the in-process call. Copies share the CPUs best with one thread each. */
int setting_threads(const struct setting *setting);

/* The mean over its turns. */
size_t setting_input_size(const struct setting *setting);

/* Only `open`, `call` and `outputs` are needed. Without `repeat`, a caller is timed around each `call`. */
struct caller {
    /* Makes one more connection and leaves it open, in place of `open`. */
    imux_status (*connect)(const struct setting *setting, imux_error *error);
    imux_status (*open)(const struct setting *setting, imux_error *error);
    /* Gives up the previous call's outputs. */
    imux_status (*call)(size_t turn, imux_error *error);
    /* All of the latest call's, in the model's order, with at least `memory`, `data` and `size`. */
    imux_status (*outputs)(size_t turn, const imux_tensor **outputs, imux_error *error);
    imux_status (*repeat)(struct schedule *schedule, imux_error *error);
    void (*close)(void);
    /* The process that makes the calls, if it is another. */
    pid_t (*process)(void);
};

extern const struct caller broker_caller, in_process_caller, python_caller, server_caller;

/* Each turn's model and request, as a pair in JSON, once server_caller is open. */
json_t *server_requests(void);

/* Takes the place of broker_caller's `call`: keeps the window full until `end`, and counts from `start`. */
imux_status broker_flood(int64_t start, int64_t end, uint64_t *completed, imux_error *error);

/* What in_process_caller calls. Tensors are in the signature's `memory`. */
struct runtime {
    imux_status (*load)(const struct setting *setting, imux_error *error);
    /* `inputs` stays valid. */
    imux_status (*bind)(size_t turn, const imux_tensor *inputs, size_t count, imux_error *error);
    /* Work may still be queued on memory_stream. */
    imux_status (*run)(size_t turn, const imux_tensor **outputs, imux_error *error);
};

extern const struct runtime onnx_runtime, plugin_runtime;
