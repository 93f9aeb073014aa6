#include "broker/core/request_quarantine.h"

#include "broker/core/completion.h"
#include "shared/util/hash.h"

static uint64_t fingerprint_of(const struct work *work, const imux_signature *signature)
{
    uint64_t hash = 0;
    for (const imux_tensor *input = work->inputs; input < work->inputs + signature->input_count; input++) {
        if (!input->name)
            continue;
        if (input->memory == IMUX_DEVICE)
            return 0;
        hash = hash_add(hash, input->name, strlen(input->name));
        hash = hash_add(hash, input->shape, input->rank * sizeof *input->shape);
        hash = hash_add(hash, input->data, input->size);
    }
    return hash;
}

bool request_passes_quarantine(struct request *request, int64_t now, uint64_t *fingerprint)
{
    const struct model_version *version = version_of(request->job.queue);
    uint64_t own = fingerprint_of(&request->job.work, &version->loaded.signature);
    imux_error refusal;
    if (quarantine_check_request(&version->quarantine, request->client->sender, own, now, &refusal) !=
        IMUX_OK) {
        completion_write_failure(request, &refusal);
        return false;
    }
    *fingerprint = own;
    return true;
}
