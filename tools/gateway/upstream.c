#include "tools/gateway/upstream.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "shared/util/clock.h"
#include "shared/util/log.h"
#include "tools/gateway/jobs.h"
#include "tools/gateway/settings.h"

#define CALL_TIMEOUT (2 * SECOND)

/* Between questions about a model that is being loaded. Other jobs ask theirs meanwhile. */
enum { LOAD_PAUSE_US = 5000 };

enum state { STATE_UNKNOWN, STATE_UP, STATE_DOWN, STATE_REFUSED, STATE_EVICTED };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static imux_client *_Atomic client;
static atomic_int descriptor = -1;
static _Atomic enum state state;
static _Atomic int64_t last_reply;

/* Always past in the loop's thread. */
static _Thread_local int64_t deadline;

static bool is_overdue(void *unused)
{
    (void)unused;
    return clock_now() > deadline;
}

static imux_status connect_once(imux_error *error)
{
    imux_options options = {
        .socket = settings.socket, .class_name = settings.class_name, .interrupted = is_overdue};
    imux_client *connected = client;
    int events = -1;
    if (!connected)
        TRY(imux_connect(&options, 0, &connected, error));
    client = connected;
    if (descriptor < 0) {
        TRY(imux_descriptor(connected, &events, error));
        descriptor = events;
    }
    return IMUX_OK;
}

static void enter(enum state next, const imux_error *error)
{
    if (state == STATE_EVICTED || atomic_exchange(&state, next) == next)
        return;
    if (next == STATE_UP)
        log_line("connected to the broker");
    else
        log_line("cannot use the broker: %s", error->message);
}

static bool means_absence(imux_status status)
{
    return status == IMUX_UNAVAILABLE || status == IMUX_BROKER_LOST || status == IMUX_TIMEOUT ||
           status == IMUX_INTERRUPTED || status == IMUX_EVICTED;
}

/* A refusal, such as of its class, is a state of its own so that the log tells of it after an absence. */
static enum state state_after(imux_status failure)
{
    if (failure == IMUX_EVICTED)
        return STATE_EVICTED;
    return means_absence(failure) ? STATE_DOWN : STATE_REFUSED;
}

void upstream_note(imux_status status, const imux_error *error)
{
    if (means_absence(status))
        enter(state_after(status), error);
}

/* A broker that is shutting down has no model that is ready. */
static imux_status find_ready_model(imux_client *asked, void *unused, imux_error *error)
{
    (void)unused;
    const char **names;
    imux_model_info info = {.is_ready = false};
    imux_status status = IMUX_OK;
    TRY(imux_models(asked, 0, &names, error));
    for (const char **name = names; *name && !info.is_ready && !means_absence(status); name++)
        status = imux_inspect(asked, *name, 0, &info, error);
    imux_free(names);
    if (means_absence(status))
        return status;
    return info.is_ready ? IMUX_OK
                         : error_set(error, IMUX_INVALID_STATE,
                                     "the broker is shutting down, or has no model that is ready");
}

static imux_status reach(imux_error *error)
{
    if (state == STATE_UP)
        return IMUX_OK;
    if (is_overdue(NULL))
        return IMUX_INTERRUPTED;
    TRY(connect_once(error));
    imux_status status = find_ready_model(client, NULL, error);
    return status == IMUX_INVALID_STATE ? IMUX_OK : status;
}

static imux_status ask(upstream_call *call, void *context, imux_error *error)
{
    imux_status status = reach(error);
    bool is_connected = status == IMUX_OK;
    if (is_connected)
        status = call(client, context, error);
    if (status == IMUX_INTERRUPTED)
        error_write(error, IMUX_TIMEOUT, "the broker does not answer");
    if (is_connected && !means_absence(status)) {
        last_reply = clock_now();
        enter(STATE_UP, NULL);
        return status;
    }
    enter(state_after(status), error);
    return error->status = IMUX_UNAVAILABLE;
}

imux_status upstream_ask(upstream_call *call, void *context, imux_error *error)
{
    for (int64_t limit = clock_now() + settings.queue_timeout;; usleep(LOAD_PAUSE_US)) {
        deadline = clock_now() + CALL_TIMEOUT;
        pthread_mutex_lock(&lock);
        imux_status status = ask(call, context, error);
        pthread_mutex_unlock(&lock);
        if (status != IMUX_WOULD_BLOCK || clock_now() > limit)
            return status;
    }
}

imux_status upstream_probe(imux_error *error)
{
    return upstream_ask(find_ready_model, NULL, error);
}

bool upstream_is_up(void)
{
    return state == STATE_UP;
}

imux_status upstream_check(imux_error *error)
{
    return upstream_is_up() ? IMUX_OK
                            : error_set(error, IMUX_UNAVAILABLE, "the broker is gone, or does not answer");
}

bool upstream_is_evicted(void)
{
    return state == STATE_EVICTED;
}

imux_client *upstream_client(void)
{
    return client;
}

int upstream_descriptor(void)
{
    return descriptor;
}

int64_t upstream_last_reply(void)
{
    return last_reply;
}

static bool is_probing;

static void run_probe(struct job *job)
{
    (void)job;
    imux_error ignored;
    upstream_probe(&ignored);
}

static void end_probe(struct job *job)
{
    (void)job;
    is_probing = false;
}

void upstream_start_probe(void)
{
    static struct job job = {.work = run_probe, .done = end_probe};
    is_probing = is_probing || jobs_start(&job, NULL) == IMUX_OK;
}

void upstream_close(void)
{
    imux_close(client);
}
