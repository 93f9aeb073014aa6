/* infermux-gateway: one event loop between HTTP callers and the broker. */
#include <malloc.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "shared/protocol/socket_path.h"
#include "shared/protocol/spinner.h"
#include "shared/util/clock.h"
#include "shared/util/log.h"
#include "tools/common/arguments.h"
#include "tools/gateway/dispatch.h"
#include "tools/gateway/http.h"
#include "tools/gateway/input_alloc.h"
#include "tools/gateway/listener.h"
#include "tools/gateway/peers.h"
#include "tools/gateway/settings.h"
#include "tools/gateway/upload.h"
#include "tools/gateway/upstream.h"

#define TICK (20 * MILLISECOND)
#define IDLE_TICK SECOND
#define TRIM_DELAY (2 * SECOND) /* after the last large body, so that steady traffic keeps its pages */
#define SPIN_TIME (100 * MICROSECOND)

enum { OWN_DESCRIPTORS = 32 };
enum { SOURCE_HTTP, SOURCE_BROKER, SOURCE_JOBS, SOURCE_SIGNALS, SOURCE_COUNT };

struct loop {
    struct pollfd sources[SOURCE_COUNT];
    struct spinner spinner;
    bool spinning_pays;
    int64_t last_tick;
    int64_t trim_time; /* when freed memory goes back to the kernel, or NEVER */
    int64_t drain_end; /* NEVER until it drains */
};

static void fit_descriptor_limit(void)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    int64_t room = (int64_t)MIN(limit.rlim_cur, INT32_MAX) - OWN_DESCRIPTORS - HTTP_SPARE_CONNECTIONS;
    if (room >= settings.max_connections)
        return;
    settings.max_connections = MAX(room, 1);
    log_line("the limit on open files allows only %d connections", (int)settings.max_connections);
}

static imux_status catch_signals(int *descriptor, imux_error *error)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    signal(SIGPIPE, SIG_IGN);
    *descriptor = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    return *descriptor < 0 ? error_from_errno(error, "cannot catch signals") : IMUX_OK;
}

static imux_status open_sources(struct loop *loop, imux_error *error)
{
    int listener;
    for (size_t i = 0; i < SOURCE_COUNT; i++)
        loop->sources[i].events = POLLIN;
    TRY(catch_signals(&loop->sources[SOURCE_SIGNALS].fd, error));
    TRY(jobs_open(&loop->sources[SOURCE_JOBS].fd, error));
    TRY(listener_open(settings.address, &listener, error));
    TRY(http_start(listener, &loop->sources[SOURCE_HTTP].fd, error));
    listener_announce(listener);
    return IMUX_OK;
}

static void start_draining(struct loop *loop)
{
    log_line("draining");
    loop->drain_end = clock_now() + settings.drain_time;
    peers_drain();
    http_stop_listening();
}

static void take_signal(struct loop *loop)
{
    struct signalfd_siginfo ignored;
    if (read(loop->sources[SOURCE_SIGNALS].fd, &ignored, sizeof ignored) < 0)
        return;
    if (peers_are_draining())
        loop->drain_end = 0;
    else
        start_draining(loop);
}

static int64_t next_tick(const struct loop *loop)
{
    if (!peers_are_idle() || peers_are_draining())
        return loop->last_tick + TICK;
    return peers_count() ? loop->last_tick + IDLE_TICK : loop->trim_time;
}

static void tick(struct loop *loop, int64_t now)
{
    loop->last_tick = now;
    peers_tick(now, dispatch_lacks_output_room());
    uploads_tick();
    input_alloc_tick(now);
    dispatch_tick(now);
    if (now >= loop->trim_time) {
        malloc_trim(0);
        loop->trim_time = NEVER;
    }
}

static bool spin_for_events(struct loop *loop, int64_t start)
{
    struct spinner *spinner = &loop->spinner;
    spinner_start(spinner, start);
    for (; spinner->now - start < SPIN_TIME && !spinner_would_lose_core(spinner); spinner_relax(spinner))
        if (poll(loop->sources, SOURCE_COUNT, 0) > 0)
            return true;
    return false;
}

/* Waking up takes longer than a small model does, so it spins for a result if the last one came quickly. */
static void wait_for_events(struct loop *loop)
{
    bool is_due = http_is_due(), awaits_result = !is_due && dispatch_in_flight();
    int64_t start = clock_now();
    if (!awaits_result || !loop->spinning_pays || !spin_for_events(loop, start))
        poll(loop->sources, SOURCE_COUNT, is_due ? 0 : clock_ms_until(next_tick(loop)));
    if (awaits_result)
        loop->spinning_pays = clock_now() - start < SPIN_TIME;
}

static void run_once(struct loop *loop)
{
    struct pollfd *sources = loop->sources;
    sources[SOURCE_BROKER].fd = upstream_descriptor();
    wait_for_events(loop);
    if (sources[SOURCE_JOBS].revents)
        jobs_collect();
    if (sources[SOURCE_BROKER].revents)
        dispatch_collect();
    if (sources[SOURCE_HTTP].revents || http_is_due())
        http_run();
    input_alloc_advance();
    dispatch_advance();
    if (sources[SOURCE_SIGNALS].revents)
        take_signal(loop);
    if (upstream_is_evicted() && !peers_are_draining())
        start_draining(loop);
    int64_t now = clock_now();
    if (bytes_have_freed_large())
        loop->trim_time = now + TRIM_DELAY;
    if (now >= next_tick(loop))
        tick(loop, now);
}

static bool has_drained(void)
{
    return peers_are_draining() && peers_count() == 0 && !http_is_due() && jobs_are_idle();
}

static imux_status serve(imux_error *error)
{
    struct loop loop = {.drain_end = NEVER, .trim_time = NEVER};
    TRY(socket_paths_init(&(struct socket_paths){.is_default = false}, settings.socket, error));
    TRY(open_sources(&loop, error));
    upstream_start_probe();
    while (!has_drained()) {
        if (loop.drain_end != NEVER && clock_now() > loop.drain_end) {
            log_line("stopping with %zu connections still open", peers_count());
            /* Jobs may be running, so nothing is torn down. */
            _exit(EXIT_FAILURE);
        }
        run_once(&loop);
    }
    http_stop();
    dispatch_close();
    upstream_close();
    return upstream_is_evicted() ? error_set(error, IMUX_EVICTED, "evicted by the broker") : IMUX_OK;
}

int main(int argc, char **argv)
{
    imux_error error;
    settings_parse(argc, argv);
    /* malloc_trim leaves the ends of other threads' heaps alone. */
    mallopt(M_ARENA_MAX, 1);
    bytes_set_budget((size_t)settings.memory);
    fit_descriptor_limit();
    return exit_code(serve(&error), &error);
}
