#include "broker/backends/runner/runner.h"

#include <fcntl.h>
#include <unistd.h>

#include "broker/resources/budget.h"
#include "shared/util/clock.h"
#include "shared/util/util.h"

/* A channel's pages are counted in blocks of this size. The first is neither charged nor given back. */
#define BLOCK (128 * KIB)
#define KEEP_TIME (2 * SECOND)

/* For a model's exit handlers, and for a process that has hung up to finish dying. */
#define EXIT_TIME (2 * SECOND)

static pthread_mutex_t all_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list all = {&all, &all};

/* The channel's pages. These three need the runner's lock. */

static size_t charge_for(size_t size)
{
    return align_up(MAX(size, 1), BLOCK) - BLOCK;
}

static void note_use(struct runner *runner)
{
    size_t charge = charge_for(runner->channel.used);
    runner->in_use = MAX(runner->in_use, charge);
    if (charge > runner->charged) {
        budget_adjust((ptrdiff_t)(charge - runner->charged));
        runner->charged = charge;
    }
    if (charge > runner->charged / 2)
        runner->last_needed = clock_now();
}

static void trim(struct runner *runner, size_t kept, bool is_urgent)
{
    if (runner->charged <= kept || (!is_urgent && clock_now() - runner->last_needed < KEEP_TIME))
        return;
    fallocate(runner->channel.file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)(BLOCK + kept),
              (off_t)(runner->charged - kept));
    budget_adjust(-(ptrdiff_t)(runner->charged - kept));
    runner->charged = kept;
}

void runner_sweep_all(struct sweep *sweep)
{
    pthread_mutex_lock(&all_lock);
    list_for_each(struct runner, runner, &all, link) {
        /* One that is in a call trims itself, and the end of its request starts further sweeps. */
        if (pthread_mutex_trylock(&runner->lock) != 0)
            continue;
        trim(runner, 0, sweep->is_urgent);
        sweep->has_more |= runner->charged > 0;
        pthread_mutex_unlock(&runner->lock);
    }
    pthread_mutex_unlock(&all_lock);
}

/* Starting and stopping */

imux_status runner_start(struct runner *runner, const char *model, char *const *command, imux_error *error)
{
    int child_socket;
    *runner = (struct runner){.is_open = true, .lock = PTHREAD_MUTEX_INITIALIZER};
    imux_status status = runner_channel_create(&runner->channel, &child_socket, error);
    if (status == IMUX_OK)
        status =
            runner_process_start(&runner->process, model, command, &runner->channel, child_socket, error);
    if (child_socket >= 0)
        close(child_socket);
    pthread_mutex_lock(&all_lock);
    list_append(&all, &runner->link);
    pthread_mutex_unlock(&all_lock);
    return status;
}

void runner_stop(struct runner *runner)
{
    if (!runner->is_open)
        return;
    pthread_mutex_lock(&all_lock);
    list_remove(&runner->link);
    pthread_mutex_unlock(&all_lock);
    runner_process_stop(&runner->process, clock_now() + EXIT_TIME, NULL);
    runner_channel_close(&runner->channel);
    budget_adjust(-(ptrdiff_t)runner->charged);
    runner->is_open = false;
}

/* Calls */

/* Without a whole answer nobody knows what the process is doing, so it cannot be used again. */
static imux_status give_up(struct runner *runner, int64_t time_limit, imux_error *error)
{
    bool has_gone = error->status == IMUX_BROKER_LOST;
    runner_process_stop(&runner->process, has_gone ? clock_now() + EXIT_TIME : 0, has_gone ? error : NULL);
    if (error->status == IMUX_TIMEOUT)
        error_write(error, IMUX_DEADLINE_EXCEEDED,
                    "it took longer than its limit of %g s, so its process was killed",
                    (double)time_limit / SECOND);
    return error->status;
}

static imux_status exchange(struct runner *runner, const struct runner_message *message, int64_t time_limit,
                            struct runner_message *reply, imux_error *error)
{
    size_t charge = charge_for(runner_message_size(message));
    if (charge > runner->charged)
        TRY(budget_expect(charge - runner->charged, error));
    TRY(runner_channel_send(&runner->channel, message, error));
    note_use(runner);
    if (runner_channel_receive(&runner->channel, time_limit ? clock_now() + time_limit : NEVER, reply,
                               error) != IMUX_OK)
        return give_up(runner, time_limit, error);
    note_use(runner);
    return reply->kind == RUNNER_DONE ? IMUX_OK : error_set(error, IMUX_EXECUTION_FAILED, "%s", reply->text);
}

imux_status runner_call(struct runner *runner, const struct runner_message *message, int64_t time_limit,
                        runner_reply_reader *read_reply, void *context, imux_error *error)
{
    struct runner_message reply;
    pthread_mutex_lock(&runner->lock);
    runner->in_use = 0;
    imux_status status = exchange(runner, message, time_limit, &reply, error);
    if (status == IMUX_OK && read_reply)
        status = read_reply(context, &reply, &runner->channel, error);
    trim(runner, runner->in_use, false);
    pthread_mutex_unlock(&runner->lock);
    return status;
}
