#include "broker/core/client.h"

#include <sched.h>
#include <unistd.h>

#include "shared/protocol/futex.h"
#include "shared/util/error.h"
#include "shared/util/pages.h"
#include "shared/util/tensor.h"
#include "shared/util/text.h"

/* The client, its requests and its sequencer's slots are one mapping. */
static size_t mapping_size(uint32_t window)
{
    return sizeof(struct client) + window * (sizeof(struct request) + sizeof(void *));
}

static imux_status set_up(struct client *client, int *arena_file, imux_error *error)
{
    const struct class_config *config = client->class->config;
    client->requests = (void *)(client + 1);
    TRY(sequencer_init(&client->sequencer, (void *)(client->requests + config->window), config->window,
                       error));
    TRY(host_arena_create(&client->arena, config, arena_file, error));
    pins_init(&client->pins, &client->arena, config->pinned);
    client->shm = (void *)client->arena.base;
    client->ring.ring = &client->shm->submissions;
    outputs_attach(&client->outputs, IMUX_HOST, client->arena.base);
    imux_status status = outputs_plan(&client->outputs, IMUX_HOST, client->arena.layout.output, error);
    if (status == IMUX_OK && client->class->arena_count)
        status = outputs_plan(&client->outputs, IMUX_DEVICE, client->class->device_layout.output, error);
    if (status != IMUX_OK)
        close(*arena_file);
    return status;
}

imux_status client_create(struct client_class *class, int socket, const struct ucred *credentials,
                          const char *name, struct client **created, int *arena_file, imux_error *error)
{
    void *pages;
    TRY(pages_map(mapping_size(class->config->window), &pages, error));
    struct client *client = pages;
    client->class = class;
    client->socket = -1;
    client->credentials = *credentials;
    text_escape(client->name, sizeof client->name, name);
    list_init(&client->unfinished);
    account_init(&client->account, class->config->weight, class->config->priority);
    outputs_init(&client->outputs);
    imux_status status = set_up(client, arena_file, error);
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
    if (sequencer_reset(&client->sequencer, &error) != IMUX_OK)
        log_line("internal error: client '%s': %s", client->name, error.message);
    while (client->notices_under_way > 0)
        sched_yield();
    if (client->socket >= 0)
        close(client->socket);
    identity_destroy(&client->identity);
    outputs_destroy(&client->outputs);
    host_arena_destroy(&client->arena);
    pages_unmap(client, mapping_size(client->class->config->window));
}

imux_status client_lease(struct client *client, imux_error *error)
{
    if (client->lease)
        return IMUX_OK;
    TRY(class_lease(client->class, &client->lease, error));
    outputs_attach(&client->outputs, IMUX_DEVICE, client->lease->base);
    return IMUX_OK;
}

imux_status client_export_lease(struct client *client, struct wire_lease *lease, imux_error *error)
{
    const struct client_class *class = client->class;
    if (class->export_error.status != IMUX_OK)
        return error_set(error, IMUX_UNSUPPORTED, "the broker cannot export device memory: %s",
                         class->export_error.message);
    TRY(client_lease(client, error));
    client->may_map_lease = true;
    lease->is_vmm = client->lease->vmm != NULL;
    lease->arena = class->device_layout;
    memcpy(lease->device_uuid, class->device->uuid.bytes, sizeof lease->device_uuid);
    memcpy(lease->ipc_handle, client->lease->handle.reserved, sizeof lease->ipc_handle);
    return IMUX_OK;
}

imux_status client_locate(const struct client *client, imux_tensor *tensor, uint64_t offset,
                          imux_error *error)
{
    if (tensor->size == 0) {
        tensor->memory = IMUX_HOST;
        return IMUX_OK;
    }
    bool on_host = tensor->memory == IMUX_HOST;
    const struct wire_arena *layout = on_host ? &client->arena.layout : &client->class->device_layout;
    if (!(on_host || client->lease) || !wire_arena_contains(layout, offset, tensor->size))
        return error_set(error, IMUX_INVALID_ARGUMENT, "input '%s' lies outside the client's %s arena",
                         tensor->name, memory_name(tensor->memory));
    tensor->data = (on_host ? client->arena.base : client->lease->base) + offset;
    if (on_host)
        prefetch_to_read(tensor->data);
    return IMUX_OK;
}

void client_notify(struct client *client, unsigned kinds)
{
    /* A full socket already has something to wake the client with. */
    if (kinds & NOTICE_FAREWELL) {
        send(client->socket, &client->close_reason, sizeof client->close_reason, MSG_DONTWAIT | MSG_NOSIGNAL);
        shutdown(client->socket, client->is_half_closed ? SHUT_WR : SHUT_RDWR);
    } else if (kinds & NOTICE_WAKE) {
        send(client->socket, &(char){WIRE_WAKE}, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
    }
    if (kinds & NOTICE_END_NAP)
        futex_wake(&client->shm->futex_waiting);
    client->notices_under_way--;
}
