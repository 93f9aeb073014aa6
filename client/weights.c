/* The public call that replaces a model's weights. They travel in a sealed memfd, so any number fit. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "client/control_request.h"
#include "client/lifetime.h"
#include "client/request_check.h"
#include "shared/protocol/weights_file.h"
#include "shared/util/clock.h"
#include "shared/util/error.h"
#include "shared/util/tensor.h"

/* `host->data` is the caller's to free if the weight is on the device. */
static imux_status bring_to_host(imux_client *client, const imux_tensor *weight, imux_tensor *host,
                                 imux_error *error)
{
    TRY(tensor_validate(weight, error));
    if (weight->size > 0 && !weight->data)
        return error_set(error, IMUX_INVALID_ARGUMENT, "its data is NULL");
    *host = *weight;
    host->memory = IMUX_HOST;
    if (weight->memory == IMUX_HOST)
        return IMUX_OK;
    if (!(host->data = malloc(weight->size + 1)))
        return error_from_errno(error, "cannot allocate %zu bytes", weight->size);
    return imux_copy(client, host, weight, error);
}

static imux_status gather(imux_client *client, const imux_tensor *weights, size_t count, imux_tensor *host,
                          imux_error *error)
{
    for (size_t i = 0; i < count; i++) {
        TRY(request_check_name(weights[i].name, "a weight", error));
        TRY(error_within(bring_to_host(client, &weights[i], &host[i], error), error, "weight '%s'",
                         weights[i].name));
    }
    return IMUX_OK;
}

static imux_status fill_file(imux_client *client, int file, const char *model, const imux_tensor *weights,
                             size_t count, imux_error *error)
{
    struct weights_header header = {.count = (uint32_t)count};
    memcpy(header.model, model, strlen(model) + 1);
    imux_tensor *host = calloc(count, sizeof *host);
    if (!host)
        return error_from_errno(error, "cannot allocate %zu weights", count);
    imux_status status = gather(client, weights, count, host, error);
    if (status == IMUX_OK)
        status = weights_file_write(file, header, host, error);
    for (size_t i = 0; i < count; i++)
        if (weights[i].memory == IMUX_DEVICE)
            free(host[i].data);
    free(host);
    return status;
}

static imux_status send_file(imux_client *client, int file, int timeout_ms, uint64_t *version,
                             imux_error *error)
{
    struct control_request request = {.message.action = WIRE_UPDATE_WEIGHTS, .file = file};
    int64_t deadline = clock_deadline(timeout_ms);
    if (fcntl(file, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW) != 0)
        return error_from_errno(error, "cannot seal the weights");
    TRY(client_enter(client, timeout_ms, error));
    struct connection *connection = connection_pin(client);
    imux_status status = control_request_run(connection, &request, deadline, error);
    connection_unpin(connection);
    client_leave(client);
    if (status == IMUX_OK && version)
        *version = request.reply.weights_version;
    return status;
}

imux_status imux_update_weights(imux_client *client, const char *model, const imux_tensor *weights,
                                size_t count, int timeout_ms, uint64_t *version, imux_error *error)
{
    REQUIRE(client);
    TRY(request_check_name(model, "the model", error));
    if (count == 0 || count > MAX_WEIGHTS)
        return error_set(error, IMUX_INVALID_ARGUMENT, "the update has %zu weights, expected 1 to %d", count,
                         MAX_WEIGHTS);
    REQUIRE(weights);
    int file = memfd_create("weights", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (file < 0)
        return error_from_errno(error, "cannot create a file for the weights");
    imux_status status = fill_file(client, file, model, weights, count, error);
    if (status == IMUX_OK)
        status = send_file(client, file, timeout_ms, version, error);
    close(file);
    return status;
}
