/* infermuxctl top. On a terminal a thread fetches the reports, so that the keys work while the broker hangs.
 */
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "shared/util/clock.h"
#include "shared/util/log.h"
#include "shared/util/util.h"
#include "tools/common/report.h"
#include "tools/ctl/commands.h"
#include "tools/ctl/output.h"
#include "tools/ctl/sampler.h"
#include "tools/ctl/screen.h"
#include "tools/ctl/top_tables.h"

static void sleep_for(double seconds)
{
    struct timespec length = clock_timespec((int64_t)(seconds * SECOND));
    nanosleep(&length, NULL);
}

static void print_sample(const struct invocation *invocation, json_t *sample)
{
    sample_sort(sample, invocation->order);
    if (invocation->json) {
        json_dumpf(sample, stdout, JSON_REAL_PRECISION(9));
        putchar('\n');
        return;
    }
    top_write_summary(stdout, sample);
    putchar('\n');
    top_write_models(stdout, report_get(sample, "models"), INT16_MAX);
    putchar('\n');
    top_write_clients(stdout, report_get(sample, "clients"), INT16_MAX);
}

/* Only the last sample's failure ends it, so that it goes on across a restart. */
static imux_status print_samples(struct sampler *sampler, imux_error *error)
{
    const struct invocation *invocation = sampler->invocation;
    int64_t count = invocation->count < 0 ? 1 : invocation->count;
    json_auto_t *baseline = NULL;
    TRY(sampler_next(sampler, &baseline, error));
    for (int64_t i = 1; (count == 0 || i <= count) && fflush(stdout) == 0; i++) {
        json_auto_t *sample = NULL;
        sleep_for(invocation->interval);
        imux_status status = sampler_next(sampler, &sample, error);
        if (status != IMUX_OK && i == count)
            return status;
        if (status != IMUX_OK) {
            output_failure(invocation, status, error);
            log_line("%s", error->message);
            continue;
        }
        fputs(i > 1 && !invocation->json ? "\n" : "", stdout);
        print_sample(invocation, sample);
    }
    return IMUX_OK;
}

/* The thread's latest news. It is static, since a thread that waits for a hung broker cannot be joined. */
static struct {
    pthread_mutex_t lock;
    int bell;
    struct sampler sampler;
    json_t *sample;
    imux_error trouble;
} feed = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void *run_feed(void *unused)
{
    for (;; sleep_for(feed.sampler.invocation->interval)) {
        json_auto_t *sample = NULL;
        imux_error trouble = {IMUX_OK};
        sampler_next(&feed.sampler, &sample, &trouble);
        json_t *copy = json_deep_copy(sample); /* shares nothing with the sampler */
        pthread_mutex_lock(&feed.lock);
        json_decref(feed.sample);
        feed.sample = copy;
        feed.trouble = trouble;
        pthread_mutex_unlock(&feed.lock);
        eventfd_write(feed.bell, 1);
    }
    return unused;
}

/* The thread takes no signals, so that a resize interrupts the one that draws. */
static imux_status start_feed(const struct invocation *invocation, imux_error *error)
{
    sigset_t all, before;
    pthread_t thread;
    feed.sampler.invocation = invocation;
    if ((feed.bell = eventfd(0, EFD_NONBLOCK)) < 0)
        return error_from_errno(error, "cannot create an eventfd");
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool has_started = pthread_create(&thread, NULL, run_feed, NULL) == 0 && pthread_detach(thread) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return has_started ? IMUX_OK : error_set(error, IMUX_SYSTEM_ERROR, "cannot start a thread");
}

static void take_news(json_t **sample, imux_error *trouble)
{
    pthread_mutex_lock(&feed.lock);
    if (feed.sample) {
        json_decref(*sample);
        *sample = feed.sample;
        feed.sample = NULL;
    }
    *trouble = feed.trouble;
    pthread_mutex_unlock(&feed.lock);
}

/* False once the terminal has gone. */
static bool await_event(void)
{
    struct pollfd sources[] = {{STDIN_FILENO, POLLIN, 0}, {feed.bell, POLLIN, 0}};
    poll(sources, COUNT_OF(sources), -1);
    return !(sources[0].revents & (POLLHUP | POLLERR | POLLNVAL));
}

static void refresh_screen(struct screen *screen, int64_t count)
{
    json_auto_t *sample = NULL;
    imux_error trouble = {IMUX_TIMEOUT, false, "waiting for the broker to answer"};
    for (int64_t seen = 0; !screen->has_quit && (count <= 0 || seen <= count);) {
        screen_draw(screen, sample, trouble.status == IMUX_OK ? NULL : trouble.message);
        if (!await_event())
            return;
        screen_read_keys(screen);
        if (eventfd_read(feed.bell, &(eventfd_t){0}) == 0 && !screen->is_paused) {
            take_news(&sample, &trouble);
            seen++;
        }
    }
}

static imux_status run_on_terminal(const struct invocation *invocation, imux_error *error)
{
    struct screen screen = {.order = invocation->order};
    TRY(screen_open(&screen, error));
    imux_status status = start_feed(invocation, error);
    if (status == IMUX_OK)
        refresh_screen(&screen, invocation->count);
    screen_close(&screen);
    return status;
}

imux_status run_top(const struct invocation *invocation, imux_error *error)
{
    if (!invocation->json && isatty(STDIN_FILENO) && isatty(STDOUT_FILENO))
        return run_on_terminal(invocation, error);
    struct sampler sampler = {.invocation = invocation};
    imux_status status = print_samples(&sampler, error);
    sampler_destroy(&sampler);
    return status;
}
