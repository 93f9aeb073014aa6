#include "tools/gateway/jobs.h"

#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

enum { HEAVY_NICENESS = 5 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list finished = {&finished, &finished};
static int event;
static size_t uncollected;

imux_status jobs_open(int *descriptor, imux_error *error)
{
    *descriptor = event = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return event < 0 ? error_from_errno(error, "cannot create an eventfd") : IMUX_OK;
}

static void *run(void *argument)
{
    struct job *job = argument;
    /* On Linux it is this thread's alone. */
    if (job->is_heavy)
        setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + HEAVY_NICENESS);
    job->work(job);
    pthread_mutex_lock(&lock);
    list_append(&finished, &job->link);
    pthread_mutex_unlock(&lock);
    eventfd_write(event, 1);
    return NULL;
}

imux_status jobs_start(struct job *job, imux_error *error)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, run, job) != 0)
        return error_set(error, IMUX_WOULD_BLOCK, "the gateway cannot start another thread");
    pthread_detach(thread);
    uncollected++;
    return IMUX_OK;
}

static struct job *take_finished(void)
{
    pthread_mutex_lock(&lock);
    struct job *job = list_first(&finished, struct job, link);
    if (job)
        list_remove(&job->link);
    pthread_mutex_unlock(&lock);
    return job;
}

void jobs_collect(void)
{
    eventfd_t ignored;
    eventfd_read(event, &ignored);
    for (struct job *job; (job = take_finished());) {
        uncollected--;
        job->done(job);
    }
}

bool jobs_are_idle(void)
{
    return uncollected == 0;
}
