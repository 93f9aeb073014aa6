/* One client, with its buffers and its unfinished requests. */
#include "broker/admin/fields.h"
#include "broker/admin/reports.h"
#include "shared/util/tensor.h"

struct usage {
    size_t count, bytes;
};

/* By memory type. An input that waits for a link has no size yet. */
static void add_inputs(struct usage usages[2], const struct request *request)
{
    for (size_t i = 0; !request->unresolved && i < request->job.queue->model->signature.input_count; i++) {
        const imux_tensor *input = &request->inputs[i];
        if (input->name) {
            usages[input->memory].count++;
            usages[input->memory].bytes += input->size;
        }
    }
}

static json_t *report_usage(const char *kind, imux_memory memory, struct usage usage, size_t capacity)
{
    const struct field fields[] = {
        {"kind", field_text(kind)},     {"memory", field_text(memory_name(memory))},
        {"count", NUMBER(usage.count)}, {"bytes", NUMBER(usage.bytes)},
        {"capacity", NUMBER(capacity)},
    };
    return OBJECT(fields);
}

static json_t *report_buffers(struct client *client)
{
    const struct client_class *class = client->class;
    const struct arena_sizes arenas[] = {
        class->config->host_arena,
        {class->device_arenas.layout.input.size, class->device_arenas.layout.output.size}};
    struct usage inputs[2] = {0};
    json_t *list = json_array();
    list_for_each(struct request, request, &client->window.unfinished, link)
        add_inputs(inputs, request);
    for (imux_memory memory = IMUX_HOST; memory <= (client->memory.lease ? IMUX_DEVICE : IMUX_HOST);
         memory++) {
        struct usage outputs = {outputs_count_given(&client->outputs, memory),
                                outputs_bytes_in_use(&client->outputs, memory)};
        field_append(&list, report_usage("inputs", memory, inputs[memory], arenas[memory].input));
        field_append(&list, report_usage("outputs", memory, outputs, arenas[memory].output));
    }
    for (struct region **loan = client->memory.loans; loan < client->memory.loans + WIRE_MAX_LOANS; loan++)
        if (*loan)
            field_append(&list, report_usage("loan", (*loan)->memory, (struct usage){1, (*loan)->size},
                                             class->config->lent_bytes));
    return list;
}

static const char *state_of(const struct request *request)
{
    if (request->job.batch)
        return request->job.work.aborted ? "stopping" : "running";
    return request->unresolved ? "linked" : "queued";
}

static json_t *report_request(const struct request *request, int64_t now)
{
    bool has_deadline = list_is_linked(&request->deadline_link);
    const struct field fields[] = {
        {"model", field_text(version_of(request->job.queue)->model->name)},
        {"model_version", NUMBER(version_of(request->job.queue)->number)},
        {"state", field_text(state_of(request))},
        {"age_us", NUMBER((now - request->admitted) / MICROSECOND)},
        {"deadline_us", has_deadline ? NUMBER(MAX(request->deadline - now, 0) / MICROSECOND) : json_null()},
        {"input_bytes", request->unresolved ? json_null() : NUMBER(request->job.input_bytes)},
        {"ordered", json_boolean(request->number != SEQUENCER_UNORDERED)},
    };
    return OBJECT(fields);
}

json_t *report_client(const struct admin *admin, struct client *client)
{
    int64_t now = clock_now();
    struct client_counters counters;
    json_t *requests = json_array();
    snapshot_copy_client(&counters, admin, client, now);
    list_for_each(struct request, request, &client->window.unfinished, link)
        field_append(&requests, report_request(request, now));
    const struct field fields[] = {{"buffers", report_buffers(client)}, {"requests", requests}};
    return EXTEND(render_client(&counters), fields);
}
