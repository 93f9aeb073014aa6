#include "broker/engine/client_setup.h"

#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "broker/core/request.h"
#include "shared/util/error.h"
#include "shared/util/log.h"
#include "shared/util/pages.h"
#include "shared/util/text.h"

/* The client, its requests and its sequencer's slots are one mapping. */
static size_t mapping_size(uint32_t window)
{
    return sizeof(struct client) + window * (sizeof(struct request) + sizeof(void *));
}

static imux_status set_up(struct client *client, imux_error *error)
{
    const struct class_config *config = client->class->config;
    const struct device_arena_pool *pool = &client->class->device_arenas;
    struct client_window *window = &client->window;
    window->requests = (void *)(client + 1);
    TRY(sequencer_init(&window->sequencer, (void *)(window->requests + config->window), config->window,
                       error));
    TRY(host_arena_create(&client->arena, config, error));
    if (pool->device->context)
        TRY(pins_init(&client->pins, &client->arena, config->pinned, error));
    client->shm = (void *)client->arena.head;
    client->intake.ring.ring = &client->shm->submissions;
    TRY(outputs_init(&client->outputs, &client->arena, error));
    return pool->count ? outputs_plan_device(&client->outputs, pool->layout.output, error) : IMUX_OK;
}

imux_status client_create(struct client_class *class, int socket, const struct ucred *credentials,
                          const char *name, struct client **created, imux_error *error)
{
    void *pages;
    TRY(pages_map(mapping_size(class->config->window), &pages, error));
    struct client *client = pages;
    client->class = class;
    client->socket = -1;
    client->credentials = *credentials;
    text_escape(client->name, sizeof client->name, name);
    list_init(&client->window.unfinished);
    account_init(&client->account, class->config->weight, class->config->priority);
    imux_status status = set_up(client, error);
    if (status != IMUX_OK) {
        client_destroy(client);
        return status;
    }
    client->socket = socket;
    *created = client;
    return IMUX_OK;
}

void client_destroy(struct client *client)
{
    imux_error error;
    if (sequencer_reset(&client->window.sequencer, &error) != IMUX_OK)
        log_line("internal error: client '%s': %s", client->name, error.message);
    while (client->wakeups_in_flight > 0)
        sched_yield();
    if (client->socket >= 0)
        close(client->socket);
    for (uint32_t slot = 0; slot < client->window.sequencer.capacity; slot++)
        request_destroy(&client->window.requests[slot]);
    free(client->identity.groups);
    outputs_destroy(&client->outputs);
    host_arena_destroy(&client->arena);
    pages_unmap(client, mapping_size(client->class->config->window));
}

imux_status client_classes_create(const struct config *config, const struct device *device,
                                  struct fatal_latch *latch, struct client_class **classes, imux_error *error)
{
    size_t arena_size;
    TRY(device_arena_pool_default_size(config, device, &arena_size, error));
    if (!(*classes = calloc(config->class_count, sizeof **classes)))
        return error_from_errno(error, "cannot allocate %zu classes", config->class_count);
    for (size_t i = 0; i < config->class_count; i++) {
        struct client_class *class = &(*classes)[i];
        class->config = &config->classes[i];
        TRY(device_arena_pool_open(&class->device_arenas, class->config, device, arena_size, latch, error));
    }
    return IMUX_OK;
}

bool client_classes_destroy(const struct config *config, struct client_class *classes)
{
    bool is_complete = true;
    for (size_t i = classes ? config->class_count : 0; i-- > 0;) {
        is_complete &= classes[i].device_arenas.leased == 0;
        device_arena_pool_close(&classes[i].device_arenas);
    }
    free(classes);
    return is_complete;
}
