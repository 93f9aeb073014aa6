#include "tests/simulation/operator.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "broker/models/changes.h"
#include "broker/models/eviction.h"
#include "broker/models/loader.h"
#include "broker/transport/control_dispatch.h"
#include "shared/protocol/weights_file.h"

enum { MAX_UPDATES = 4, MAX_WEIGHTS_VERSIONS = 1024 };

/* How a model will be once its changes so far have been made, since they are made in order. */
static struct expected {
    uint32_t factor; /* 0 if it is not loaded */
    uint32_t version;
    uint64_t weights_version;
    uint32_t biases[MAX_WEIGHTS_VERSIONS];
} models[MODELS];

static struct update {
    size_t model;
    uint64_t version; /* 0 if it must fail */
    int reply_socket;
    bool is_pending;
} updates[MAX_UPDATES];

static size_t unanswered;

void operator_start(void)
{
    memset(models, 0, sizeof models);
}

uint32_t operator_factor_of(const struct model_version *version)
{
    return (uint32_t)strtoul(version_config(version)->options[0].value, NULL, 10);
}

uint32_t operator_bias_of(size_t model, uint64_t weights_version)
{
    verify(weights_version <= models[model].weights_version);
    return models[model].biases[weights_version];
}

static void take_reply(const struct change_reply *reply, json_t *answer, const imux_error *error)
{
    verify(unanswered-- > 0 && error->status == (reply->request_id ? IMUX_OK : IMUX_NOT_FOUND));
    verify(json_integer_value(json_object_get(answer, "version")) == reply->request_id);
    json_decref(answer);
}

/* `expected` is the version that the answer must give, or 0 if the change must fail. */
static void submit(enum change_kind kind, json_t *command, uint32_t expected)
{
    imux_error error;
    const struct change_reply reply = {take_reply, NULL, expected};
    verify(change_submit(&world.broker.tasks, kind, command, &reply, &error) == IMUX_OK);
    json_decref(command);
    unanswered++;
}

void operator_change_model(void)
{
    size_t index = draw(MODELS);
    struct expected *model = &models[index];
    if (model->factor && one_in(6)) {
        model->factor = 0;
        submit(CHANGE_UNLOAD, json_pack("{ss}", "name", model_names[index]), model->version);
        model->version = 0;
        return;
    }
    bool fails = one_in(8);
    int factor = 1 + (int)draw(100000), instances = 1 + (int)draw(2), max_batch = one_in(3) ? 1 : 4;
    json_t *settings = json_pack("{ss sb ss ss si si s{si}}", "name", model_names[index], "on_demand", true,
                                 "path", fails ? "/absent.so" : world.plugin, "host_staging", "64KiB",
                                 "instances", instances, "max_batch", max_batch, "options", "factor", factor);
    /* A size that the plugin declares, unlike one in the config, is reached only as it is seen to pay. */
    if (!model->factor && one_in(2)) {
        json_object_del(settings, "max_batch");
        json_object_set_new(json_object_get(settings, "options"), "max_batch", json_integer(4));
    }
    submit(model->factor ? CHANGE_RELOAD : CHANGE_LOAD, json_pack("{so}", "model", settings),
           fails ? 0 : ++model->version);
    model->factor = fails ? model->factor : (uint32_t)factor;
}

static int write_weights(size_t model, uint32_t bias)
{
    struct weights_header header = {.count = 1};
    imux_tensor tensor = {"bias", IMUX_INT32, .data = &bias, .size = sizeof bias, .rank = 1, .shape = {1}};
    int file = memfd_create("weights", MFD_ALLOW_SEALING);
    header.model[0] = model_names[model][0];
    verify(weights_file_write(file, header, &tensor, NULL) == IMUX_OK);
    verify(fcntl(file, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK) == 0);
    return file;
}

/* Saved weights outlast a reload and an unload, since the plugin's file stays the same. */
void operator_update_weights(struct client *client)
{
    struct update *update = &updates[draw(MAX_UPDATES)];
    size_t index = draw(MODELS);
    struct expected *model = &models[index];
    uint32_t bias = (uint32_t)draw(100000);
    int ends[2];
    if (update->is_pending || model->weights_version + 1 == MAX_WEIGHTS_VERSIONS)
        return;
    verify(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends) == 0);
    *update = (struct update){index, model->factor ? ++model->weights_version : 0, ends[1], true};
    if (update->version)
        model->biases[update->version] = bias;
    engine_unlock(&world.broker.engine);
    control_dispatch(&world.broker.reclaimer, &world.broker.tasks, client,
                     &(struct wire_control_request){.action = WIRE_UPDATE_WEIGHTS},
                     (struct packet_files){{ends[0], write_weights(index, bias)}, false});
    engine_lock(&world.broker.engine);
}

static void take_update_replies(void)
{
    struct wire_control_reply reply;
    for (struct update *update = updates; update < updates + MAX_UPDATES; update++) {
        if (!update->is_pending || recv(update->reply_socket, &reply, sizeof reply, 0) != sizeof reply)
            continue;
        verify(reply.error.status == (update->version ? IMUX_OK : IMUX_NOT_FOUND));
        verify(reply.weights_version == update->version);
        world.events[WEIGHTS_UPDATED] += update->version > 0;
        close(update->reply_socket);
        update->is_pending = false;
    }
}

bool operator_step(void)
{
    bool is_loader_first = one_in(2);
    struct task_queue *tasks = &world.broker.tasks;
    bool has_stepped = (is_loader_first && loader_step(tasks->registry, world.now)) ||
                       task_queue_step(tasks, THREAD_FIRST_UPDATER) ||
                       loader_step(tasks->registry, world.now);
    take_update_replies();
    return has_stepped;
}

void operator_evict(void)
{
    const struct model_version *victim = eviction_start_draining(&world.broker.registry);
    world.events[DRAINED_WHILE_BUSY] += victim && version_is_busy(victim);
}

static bool has_pending_update(size_t model)
{
    for (const struct update *update = updates; update < updates + MAX_UPDATES; update++)
        if (update->is_pending && update->model == model)
            return true;
    return false;
}

/* The only thing that may hold a model's tasks up is an update, which waits for a run of its own or for a
 * load. A load waits only for a busy model to drain. */
void operator_settle(void)
{
    while (operator_step())
        ;
    for (size_t i = 0; i < MODELS; i++) {
        struct model_version *version;
        bool is_loaded = model_table_find_version(&core->models, model_names[i], &version, NULL) == IMUX_OK;
        if (has_pending_update(i))
            verify(is_loaded &&
                   (version->model->is_wanted || (version->queue.is_paused && version->queue.running > 0)));
        else
            verify((is_loaded ? operator_factor_of(version) : 0) == models[i].factor);
        verify(!is_loaded || !version->model->is_wanted || eviction_is_draining(&world.broker.registry));
        verify(!is_loaded || version->state != VERSION_DRAINING || version_is_busy(version));
    }
    list_for_each(struct model_version, version, &world.broker.registry.versions, link)
        verify(version == version->model->current || version->references > 0);
}

void operator_finish(void)
{
    operator_settle();
    verify(unanswered == 0 && list_is_empty(&world.broker.tasks.tasks));
}
