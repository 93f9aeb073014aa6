#include <stdlib.h>
#include <sys/resource.h>

#include "broker/backends/aoti/torch.h"
#include "broker/server.h"
#include "broker/supervisor/supervisor.h"
#include "broker/transport/signals.h"
#include "shared/util/error.h"
#include "shared/util/log.h"
#include "shared/util/ort_loader.h"

enum { EXIT_USAGE = 2 };

/* Each client takes three descriptors, and the usual soft limit is 1024. */
static void raise_descriptor_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

static imux_status serve(const struct config *config, struct restart_state *restart_state, imux_error *error)
{
    bool is_broker = true;
    TRY(journal_create(&restart_state->journal, error));
    if (config->is_supervised)
        TRY(supervisor_run(config, restart_state, &is_broker, error));
    if (!is_broker)
        return IMUX_OK;
    ort_configure(config->onnxruntime);
    torch_configure(config->libtorch);
    return server_run(config, restart_state, error);
}

static imux_status run(const struct config *config, imux_error *error)
{
    static struct restart_state restart_state;
    raise_descriptor_limit();
    signals_block();
    log_never_block();
    TRY(endpoint_open(&restart_state.endpoint, config, error));
    imux_status status = serve(config, &restart_state, error);
    journal_destroy(restart_state.journal);
    endpoint_close(&restart_state.endpoint);
    return status;
}

int main(int argc, char **argv)
{
    struct config config;
    imux_error error;
    bool done = false;
    int exit_status = config_load(&config, argc, argv, &done, &error) == IMUX_OK ? EXIT_SUCCESS : EXIT_USAGE;
    if (exit_status == EXIT_SUCCESS && !done)
        exit_status = run(&config, &error) == IMUX_OK ? EXIT_SUCCESS : EXIT_FAILURE;
    if (exit_status != EXIT_SUCCESS && error.message[0])
        log_line("%s", error.message);
    config_destroy(&config);
    return exit_status;
}
