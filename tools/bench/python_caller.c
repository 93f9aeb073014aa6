/* A call from Python. python_caller.py makes and times it, and describes the messages. */
#include "tools/bench/python_caller.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "shared/protocol/packet.h"
#include "shared/util/error.h"
#include "shared/util/log.h"
#include "shared/util/tensor.h"
#include "tools/bench/caller.h"
#include "tools/bench/memory.h"
#include "tools/common/process.h"

/* Built in, so that the program has no file to find once it is installed. */
__asm__(".pushsection .rodata\n"
        "python_script: .incbin \"tools/bench/python_caller.py\"\n"
        ".byte 0\n"
        ".popsection");
extern const char python_script[] __attribute__((visibility("hidden")));

static pid_t interpreter;
static int handoff_socket; /* takes one end of each new channel to the interpreter */

static int channel;
static pid_t peer;
static bool uses_tritonclient;
static imux_tensor outputs[IMUX_MAX_TENSORS];
static size_t output_count;

/* The interpreter */

static const char *tritonclient_module(const struct server *server)
{
    return server->via == VIA_PYTHON_GRPC ? "tritonclient.grpc" : "tritonclient.http";
}

static _Noreturn void run_interpreter(int its_handoff_socket, const struct options *options,
                                      bool needs_onnxruntime)
{
    const char *command[5 + MAX_VALUES] = {options->python, "-c", python_script}, **module = command + 3;
    if (needs_onnxruntime)
        *module++ = "onnxruntime";
    for (const struct server *each = options->servers; each < options->servers + options->server_count;
         each++)
        if (each->via >= VIA_PYTHON_HTTP)
            *module++ = tritonclient_module(each);
    dup2(its_handoff_socket, STDIN_FILENO);
    dup2(STDERR_FILENO, STDOUT_FILENO);
    setenv("ORT_DISABLE_TELEMETRY", "1", 1);
    execvp(command[0], (char *const *)command);
    log_line("cannot run '%s': %m", command[0]);
    _exit(EXIT_FAILURE);
}

imux_status python_start(const struct options *options, bool needs_onnxruntime, imux_error *error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return error_from_errno(error, "cannot make a channel to Python");
    imux_status status = process_fork_tied(SIGKILL, &interpreter, error);
    if (status == IMUX_OK && interpreter == 0)
        run_interpreter(ends[1], options, needs_onnxruntime);
    close(ends[1]);
    handoff_socket = ends[0];
    if (status == IMUX_OK && recv(handoff_socket, &(char){0}, 1, 0) != 1)
        return error_set(error, IMUX_UNAVAILABLE,
                         "--python needs an interpreter that can import infermux%s%s",
                         needs_onnxruntime ? " and onnxruntime" : "",
                         options->server_count ? ", and tritonclient for via=python-*" : "");
    return status;
}

pid_t python_interpreter(void)
{
    return interpreter;
}

void python_stop(void)
{
    if (interpreter && kill(interpreter, SIGKILL) == 0)
        process_reap(interpreter);
}

/* Messages */

static imux_status ended(imux_error *error)
{
    return error_set(error, IMUX_SYSTEM_ERROR, "a Python process ended unexpectedly");
}

static imux_status receive_exactly(void *data, size_t size, imux_error *error)
{
    for (size_t done = 0; done < size;) {
        ssize_t received = recv(channel, (char *)data + done, size - done, MSG_WAITALL);
        if (received <= 0)
            return ended(error);
        done += (size_t)received;
    }
    return IMUX_OK;
}

static imux_status receive_block(imux_tensor *block, imux_error *error)
{
    uint64_t size;
    TRY(receive_exactly(&size, sizeof size, error));
    TRY(memory_resize(block, size, error));
    return receive_exactly(block->data, size, error);
}

static imux_status send_block(const void *data, uint64_t size, imux_error *error)
{
    if (send(channel, &size, sizeof size, MSG_NOSIGNAL) < 0)
        return ended(error);
    for (size_t done = 0; done < size;) {
        ssize_t sent = send(channel, (const char *)data + done, size - done, MSG_NOSIGNAL);
        if (sent < 0)
            return ended(error);
        done += (size_t)sent;
    }
    return IMUX_OK;
}

/* Takes over `arguments`. */
static imux_status command(const char *method, json_t *arguments, const imux_tensor *attachment,
                           imux_error *error)
{
    static imux_tensor complaint;
    json_t *message = json_pack("[so]", method, arguments);
    char *text = json_dumps(message, 0);
    json_decref(message);
    if (!text)
        return error_set(error, IMUX_INVALID_ARGUMENT, "a name or a path is not UTF-8");
    imux_status status = send_block(text, strlen(text), error);
    free(text);
    TRY(status);
    if (attachment)
        TRY(send_block(attachment->data, attachment->size, error));
    TRY(receive_block(&complaint, error));
    return complaint.size ? error_set(error, IMUX_EXECUTION_FAILED, "%.*s", (int)complaint.size,
                                      (const char *)complaint.data)
                          : IMUX_OK;
}

/* The caller */

static imux_status add_input(size_t turn, const imux_tensor *input, imux_error *error)
{
    static imux_tensor filled;
    TRY(memory_resize(&filled, input->size, error));
    TRY(memory_fill(&filled, input, error));
    return command(
        "add_input",
        json_pack("[isso]", (int)turn, input->name, dtype_name(input->dtype), workload_shape(input)), &filled,
        error);
}

static imux_status choose_model(const struct setting *setting, imux_error *error)
{
    const struct target *target = setting->target;
    if (!setting->endpoint)
        return command("load",
                       json_pack("[si]", report_text(target->model, "path"), setting_threads(setting)), NULL,
                       error);
    return command("connect",
                   json_pack("[ssb]", setting->endpoint->socket, target->name, setting->options->copy), NULL,
                   error);
}

static imux_status open_channel(imux_error *error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return error_from_errno(error, "cannot make a channel to Python");
    while (!packet_send(handoff_socket, "", 1, (struct packet_files){.files = {ends[1], -1}})) {
        if (errno != EAGAIN)
            return error_from_errno(error, "cannot reach Python");
        poll(&(struct pollfd){.fd = handoff_socket, .events = POLLOUT}, 1, -1);
    }
    close(ends[1]);
    channel = ends[0];
    return receive_exactly(&peer, sizeof peer, error);
}

/* The tensors lie in server_caller's region, so Python only has to name them. */
static imux_status open_tritonclient(const struct setting *setting, imux_error *error)
{
    const struct server *server = setting->server;
    const char *address = server->via == VIA_PYTHON_GRPC ? server->grpc_address : server->address;
    uses_tritonclient = true;
    TRY(server_caller.open(setting, error));
    return command("use_tritonclient",
                   json_pack("[ssO]", tritonclient_module(server), address, server_requests()), NULL, error);
}

static imux_status open_python(const struct setting *setting, imux_error *error)
{
    TRY(open_channel(error));
    if (setting->server)
        return open_tritonclient(setting, error);
    output_count = setting->target->signature->output_count;
    TRY(choose_model(setting, error));
    for (size_t turn = 0; turn < setting->turn_count; turn++)
        for (size_t i = 0; i < setting->workloads[turn].input_count; i++)
            TRY(add_input(turn, &setting->workloads[turn].inputs[i], error));
    return IMUX_OK;
}

static imux_status call_python(size_t turn, imux_error *error)
{
    return command("call", json_pack("[i]", (int)turn), NULL, error);
}

static imux_status fetch_outputs(size_t turn, const imux_tensor **tensors, imux_error *error)
{
    if (uses_tritonclient)
        return server_caller.outputs(turn, tensors, error);
    TRY(command("outputs", json_array(), NULL, error));
    for (size_t i = 0; i < output_count; i++)
        TRY(receive_block(&outputs[i], error));
    *tensors = outputs;
    return IMUX_OK;
}

static imux_status repeat_in_python(struct schedule *schedule, imux_error *error)
{
    static imux_tensor times;
    json_t *arguments =
        json_pack("[IIIIi]", (json_int_t)schedule->start, (json_int_t)schedule->end,
                  (json_int_t)schedule->due, (json_int_t)schedule->period, (int)schedule->turn);
    TRY(command("repeat", arguments, NULL, error));
    TRY(receive_block(&times, error));
    const struct span *calls = times.data;
    for (size_t i = 0; i < times.size / sizeof *calls; i++)
        schedule_record(schedule, calls[i].first_start, calls[i].last_end);
    return IMUX_OK;
}

/* Waits for the process to end, so that its teardown does not fall into the next measurement. */
static void close_python(void)
{
    shutdown(channel, SHUT_WR);
    recv(channel, &(char){0}, 1, 0);
    if (uses_tritonclient)
        server_caller.close();
}

static pid_t python_process(void)
{
    return peer;
}

const struct caller python_caller = {.open = open_python,
                                     .call = call_python,
                                     .outputs = fetch_outputs,
                                     .repeat = repeat_in_python,
                                     .close = close_python,
                                     .process = python_process};
