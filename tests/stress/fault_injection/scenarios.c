#include "tests/stress/fault_injection/scenarios.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "shared/gpu/cuda_driver.h"
#include "tests/fixtures/plugins/recorder.h"
#include "tests/fixtures/plugins/weighted.h"

/* Longer than the library assumes, without looking, that its broker is still there. */
enum { TRUST_US = 3000 };

int scenario_timeout_ms;

static imux_status check_and_release(imux_client *client, imux_result *result, imux_tensor expected,
                                     imux_error *error)
{
    imux_status status = result->error.status == IMUX_OK ? IMUX_OK : error_copy(error, &result->error);
    imux_tensor fetched = expected;
    fetched.data = malloc(expected.size);
    if (status == IMUX_OK)
        status = imux_copy(client, &fetched, imux_output(result, expected.name), error);
    if (status == IMUX_OK)
        assert_output(&(imux_result){.outputs = &fetched, .output_count = 1}, expected);
    free(fetched.data);
    imux_result_release(result);
    return status;
}

static imux_status run(imux_client *client, const imux_request *request, imux_tensor expected,
                       imux_error *error)
{
    imux_result *result;
    TRY(imux_infer(client, request, scenario_timeout_ms, &result, error));
    return check_and_release(client, result, expected, error);
}

/* Every submission has a result, whatever fails. */
static imux_status submit_all(imux_client *client, const imux_request *requests, size_t count,
                              imux_link *link, imux_tensor expected, imux_error *error)
{
    imux_status status = IMUX_OK;
    size_t submitted = 0;
    while (submitted < count &&
           (status = imux_submit(client, &requests[submitted], &link->request, error)) == IMUX_OK)
        submitted++;
    for (; submitted > 0; submitted--) {
        imux_error failure;
        if (check_and_release(client, next_result(client), expected, &failure) != IMUX_OK &&
            status == IMUX_OK)
            status = error_copy(error, &failure);
    }
    return status;
}

imux_status ask_about_models(imux_client *client, imux_error *error)
{
    const char **names;
    imux_signature *signature;
    imux_model_info info;
    TRY(imux_models(client, scenario_timeout_ms, &names, error));
    require(strcmp(names[0], "scripted") == 0 && !names[1]);
    imux_free(names);
    TRY(imux_describe(client, "scripted", scenario_timeout_ms, &signature, error));
    require(signature->input_count == 2 && strcmp(signature->outputs[1].name, "y") == 0);
    imux_free(signature);
    TRY(imux_inspect(client, "scripted", scenario_timeout_ms, &info, error));
    require(info.version == 1 && info.is_ready);
    return IMUX_OK;
}

static imux_status allocate(void *user, const imux_allocation_request *request, imux_allocation *allocation,
                            imux_error *error)
{
    (void)user, (void)error;
    allocation->data = malloc(request->size + 1);
    return IMUX_OK;
}

static imux_status release(void *user, const imux_allocation *allocation, imux_error *error)
{
    (void)user, (void)error;
    free(allocation->data);
    return IMUX_OK;
}

imux_status run_requests(imux_client *client, imux_error *error)
{
    static const imux_allocator allocator = {.allocate = allocate, .release = release};
    imux_link link = {"x", 0, "y"};
    int descriptor;
    const imux_request chain[] = {
        REQUEST("scripted", INPUTS(DIRECTIVES(.value = 1), FLOATS("x", 1, 2))),
        REQUEST("scripted", INPUTS(DIRECTIVES(.value = 2)), .links = &link, .link_count = 1,
                .allocator = &allocator),
    };
    TRY(run(client, chain, FLOATS("y", 1, 2), error));
    TRY(imux_descriptor(client, &descriptor, error));
    return submit_all(client, chain, COUNT_OF(chain), &link, FLOATS("y", 1, 2), error);
}

static imux_status run_lent(imux_client *client, const imux_request *request, imux_buffer *loan,
                            imux_tensor expected, imux_error *error)
{
    imux_status status = run(client, request, expected, error);
    if (status == IMUX_OK)
        status = imux_reclaim(loan, error);
    if (status != IMUX_OK)
        imux_release(loan);
    return status;
}

imux_status lend_file(imux_client *client, imux_error *error)
{
    imux_tensor x = FLOATS("x", 3, 4);
    int file = memfd_create("loan", MFD_CLOEXEC);
    require(write(file, x.data, x.size) == (ssize_t)x.size);
    imux_status status = imux_lend_file(client, file, x.data, x.size, &x.buffer, error);
    close(file);
    TRY(status);
    return run_lent(client, &REQUEST("scripted", INPUTS(DIRECTIVES(.value = 1), x)), x.buffer,
                    FLOATS("y", 3, 4), error);
}

/* The answer must be whole, which shows in its having each of the words. */
static imux_status command(const char *text, const char *const *words, imux_error *error)
{
    char *answer;
    TRY(imux_admin(NULL, text, scenario_timeout_ms, &answer, error));
    json_t *parsed = json_loads(answer, 0, NULL);
    ck_assert_msg(parsed, "the answer to %s is not JSON: %.2000s", text, answer);
    json_decref(parsed);
    assert_mentions(answer, words);
    imux_free(answer);
    return IMUX_OK;
}

imux_status fetch_reports(imux_client *client, imux_error *error)
{
    (void)client;
    TRY(command("status", LIST("\"state\":\"Operational\"", "\"by_ring\":0", "\"workers\":"), error));
    TRY(command("models", LIST("\"name\":\"scripted\"", "\"name\":\"directives\"", "\"name\":\"filler\""),
                error));
    TRY(command("{\"command\": \"clients\"}", LIST("\"name\":\"fault_injection_test\""), error));
    TRY(command("classes", LIST("\"name\":\"default\""), error));
    TRY(command("counters", LIST("scripted"), error));
    TRY(command("activity", LIST("fault_injection_test"), error));
    return command("resources", LIST("scripted"), error);
}

static imux_status expect_factor(imux_client *client, int64_t factor, imux_error *error)
{
    imux_tensor value = {"value", IMUX_INT64, .data = &factor, .size = sizeof factor};
    return run(client, &REQUEST("live", INPUTS(DIRECTIVES(.value = 1))), value, error);
}

static imux_status change(const char *kind, int factor, imux_error *error)
{
    char text[PATH_MAX + 256], folder[PATH_MAX];
    require(getcwd(folder, sizeof folder));
    snprintf(text, sizeof text,
             "{\"command\": \"%s\", \"name\": \"live\", \"model\": {\"name\": \"live\", \"instances\": 1, "
             "\"path\": \"%s/plugins/scripted.so\", \"options\": {\"factor\": \"%d\"}}}",
             kind, folder, factor);
    return command(text, LIST("\"name\":\"live\""), error);
}

/* A change whose answer is lost may have been made, so a second attempt starts by unloading. */
imux_status change_models(imux_client *client, imux_error *error)
{
    static bool is_repeated;
    if (is_repeated)
        change("unload", 0, error);
    is_repeated = true;
    TRY(change("load", 2, error));
    TRY(expect_factor(client, 2, error));
    TRY(change("reload", 3, error));
    TRY(expect_factor(client, 3, error));
    return change("unload", 0, error);
}

imux_status outlive_broker(imux_client *client, imux_error *error)
{
    static bool is_repeated;
    char path[64];
    if (!is_repeated) {
        snprintf(path, sizeof path, "/proc/%d/task/%d/children", supervisor_pid, supervisor_pid);
        pid_t broker = (pid_t)strtol(file_read(path), NULL, 10);
        require(broker > 0 && kill(broker, SIGKILL) == 0);
        eventually(kill(broker, 0) != 0);
        usleep(TRUST_US);
    }
    bool may_mend = is_repeated;
    is_repeated = true;
    imux_status status = run_requests(client, error);
    if (status != IMUX_QUARANTINED || !may_mend)
        return status;
    /* A model that could not be loaded again waits for this. */
    TRY(command("{\"command\": \"reload\", \"model\": {\"name\": \"scripted\"}}", LIST("version"), error));
    return run_requests(client, error);
}

imux_status leak_on_failure(imux_client *client, imux_error *error)
{
    imux_tensor x = FLOATS("x", 0);
    TRY(imux_alloc(client, &x, error));
    *(float *)x.data = 1;
    TRY(run(client, &REQUEST("scripted", INPUTS(DIRECTIVES(.value = 1), x)), FLOATS("y", 1), error));
    imux_release(x.buffer);
    return IMUX_OK;
}

imux_status run_batch(imux_client *client, imux_error *error)
{
    uint32_t answer = recorder_answer(7, 5, 1);
    imux_request request = REQUEST("recorder", INPUTS(TENSOR("tag", IMUX_INT64, &(int64_t){5}, 1),
                                                      TENSOR("x", IMUX_INT32, &(int32_t){7}, 1, 1)));
    return submit_all(client, (imux_request[]){request, request, request}, 3, &(imux_link){.request = 0},
                      TENSOR("y", IMUX_INT32, &answer, 1, 1), error);
}

imux_status update_weights(imux_client *client, imux_error *error)
{
    static int64_t all[WEIGHT_COUNT][2];
    all[1][0]++;
    imux_tensor weight = TENSOR("w1", IMUX_INT64, all[1], 2);
    TRY(imux_update_weights(client, "weighted", &weight, 1, scenario_timeout_ms, NULL, error));
    return run(client, &REQUEST("weighted", INPUTS(TENSOR("gate", IMUX_INT64, &(int64_t){0}, 1))),
               TENSOR("weights", IMUX_INT64, all, WEIGHT_COUNT, 2), error);
}

imux_status run_onnx(imux_client *client, imux_error *error)
{
    TRY(run(client, &REQUEST("affine", INPUTS(TENSOR("x", IMUX_FLOAT32, ((float[]){1, 2, 3, 4}), 1, 4))),
            TENSOR("y", IMUX_FLOAT32, ((float[]){3, 5, 7, 9}), 1, 4), error));
    return run(client, &REQUEST("nonzero", INPUTS(FLOATS("x", 0, 1))),
               TENSOR("positions", IMUX_INT64, &(int64_t){1}, 1, 1), error);
}

static imux_status run_gpu(imux_client *client, imux_tensor x, imux_error *error)
{
    return run(client, &REQUEST("gpu", INPUTS(x), .output_memory = x.memory), FLOATS("y", 2, 3), error);
}

/* The first request has the arena pinned for the later ones. */
imux_status run_from_host(imux_client *client, imux_error *error)
{
    for (int i = 0; i < 3; i++)
        TRY(run_gpu(client, FLOATS("x", 1, 2), error));
    return IMUX_OK;
}

imux_status run_on_device(imux_client *client, imux_error *error)
{
    imux_tensor values = FLOATS("x", 1, 2), x = values;
    x.memory = IMUX_DEVICE;
    TRY(imux_alloc(client, &x, error));
    imux_status status = imux_copy(client, &x, &values, error);
    if (status == IMUX_OK)
        status = run_gpu(client, x, error);
    if (status == IMUX_OK)
        status = imux_hold_for_stream(x.buffer, CU_STREAM_LEGACY, error);
    imux_release(x.buffer);
    return status;
}

/* The allocation stays until the process ends, since a reclaim may fail. */
imux_status lend_device(imux_client *client, imux_error *error)
{
    static CUdeviceptr pool;
    imux_tensor x = FLOATS("x", 1, 2);
    CUcontext context;
    if (!pool) {
        require(cuda_load(NULL) == IMUX_OK);
        require(cuda.primary_retain(&context, 0) == 0 && cuda.context_set(context) == 0);
        require(cuda.mem_alloc(&pool, 2 * MIB) == 0 && cuda.copy_to_device(pool, x.data, x.size, NULL) == 0);
        require(cuda.context_synchronize() == 0);
    }
    x.data = (void *)pool;
    x.memory = IMUX_DEVICE;
    TRY(imux_lend_device(client, x.data, x.size, &x.buffer, error));
    return run_lent(client, &REQUEST("gpu", INPUTS(x)), x.buffer, FLOATS("y", 2, 3), error);
}
