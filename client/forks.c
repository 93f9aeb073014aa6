#include "client/forks.h"

#include <unistd.h>

#include "client/waiting.h"
#include "shared/util/clock.h"

static uint64_t sender;

/* Taken before any client's lock. */
static pthread_mutex_t registry_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list registry = {&registry, &registry};

static void before_fork(void)
{
    pthread_mutex_lock(&registry_lock);
    list_for_each(imux_client, client, &registry, link)
        pthread_mutex_lock(&client->lock);
}

static void after_fork(void)
{
    list_for_each(imux_client, client, &registry, link)
        pthread_mutex_unlock(&client->lock);
    pthread_mutex_unlock(&registry_lock);
}

/* Also in a forked child, where the threads that were waiting do not exist. */
static void reset_thread_state(imux_client *client)
{
    waiting_init(client);
    client->is_calling = client->is_connecting = false;
    room_drop_waiters(&client->room);
    pthread_cond_init(&client->call_ended, NULL);
}

static void choose_sender(void)
{
    sender = (uint64_t)clock_now() ^ ((uint64_t)getpid() & 0xffff);
}

static void after_fork_in_child(void)
{
    choose_sender();
    list_for_each(imux_client, client, &registry, link) {
        reset_thread_state(client);
        descriptor_close(&client->descriptor);
        list_for_each(struct connection, connection, &client->connections, link)
            connection_disown(connection);
    }
    after_fork();
}

static void install_fork_handlers(void)
{
    choose_sender();
    pthread_atfork(before_fork, after_fork, after_fork_in_child);
}

void forks_add(imux_client *client)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    reset_thread_state(client);
    pthread_once(&once, install_fork_handlers);
    pthread_mutex_lock(&registry_lock);
    list_append(&registry, &client->link);
    pthread_mutex_unlock(&registry_lock);
}

void forks_remove(imux_client *client)
{
    pthread_mutex_lock(&registry_lock);
    list_remove(&client->link);
    pthread_mutex_unlock(&registry_lock);
}

uint64_t forks_sender(void)
{
    return sender;
}
