/* A real transformer gives through the broker the bytes that it gives in this process. */
#include "shared/util/cpus.h"
#include "shared/util/ort_loader.h"
#include "tests/fixtures/support/scratch.h"
#include "tests/fixtures/support/system.h"

enum { INPUT_COUNT = 3, VOCABULARY = 30522, WIDTH = 384, MOST_TOKENS = 64 };

static const char *const input_names[INPUT_COUNT] = {"input_ids", "attention_mask", "token_type_ids"};
static const char *const output_name = "last_hidden_state";

#define assert_ort(call) assert_ok(ort_check(call, IMUX_EXECUTION_FAILED, &error))

/* ThreadSanitizer cannot see the atomics that order the runtime's own thread pool. */
#ifdef __SANITIZE_THREAD__
#define THREADS 1
#define OPTIONS "{threads: 1}"
#else
#define THREADS cpu_count()
#define OPTIONS "{}"
#endif

static OrtSession *open_session(void)
{
    imux_error error;
    OrtSessionOptions *options;
    OrtSession *session;
    ort_configure(NULL);
    assert_ok(ort_load(&error));
    assert_ok(ort_open_environment(NULL, &error));
    assert_ort(ort->CreateSessionOptions(&options));
    assert_ort(ort->SetIntraOpNumThreads(options, THREADS));
    assert_ort(ort->CreateSession(ort_environment, "models/minilm.onnx", options, &session));
    ort->ReleaseSessionOptions(options);
    return session;
}

static OrtValue *run_in_process(OrtSession *session, const imux_tensor *inputs)
{
    imux_error error;
    OrtMemoryInfo *memory;
    OrtValue *values[INPUT_COUNT], *output = NULL;
    assert_ort(ort->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &memory));
    for (size_t i = 0; i < INPUT_COUNT; i++)
        assert_ort(ort->CreateTensorWithDataAsOrtValue(memory, inputs[i].data, inputs[i].size,
                                                       inputs[i].shape, inputs[i].rank,
                                                       ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64, &values[i]));
    assert_ort(ort->Run(session, NULL, input_names, (const OrtValue *const *)values, INPUT_COUNT,
                        &output_name, 1, &output));
    for (size_t i = 0; i < INPUT_COUNT; i++)
        ort->ReleaseValue(values[i]);
    ort->ReleaseMemoryInfo(memory);
    return output;
}

static void assert_same_bytes(imux_client *client, OrtSession *session, int64_t batch, int64_t length)
{
    int64_t values[INPUT_COUNT][MOST_TOKENS] = {0};
    uint64_t seed = (uint64_t)(batch * length);
    for (int64_t i = 0; i < batch * length; i++) {
        values[0][i] = (int64_t)test_random(&seed, VOCABULARY);
        values[1][i] = i % length < length - i / length; /* each row is padded a little more */
    }
    imux_tensor inputs[INPUT_COUNT];
    for (size_t i = 0; i < INPUT_COUNT; i++)
        inputs[i] = TENSOR(input_names[i], IMUX_INT64, values[i], batch, length);
    imux_error error;
    OrtValue *reference = run_in_process(session, inputs);
    void *expected;
    assert_ort(ort->GetTensorMutableData(reference, &expected));
    expect_output(infer(client, &REQUEST("minilm", .inputs = inputs, .input_count = INPUT_COUNT)),
                  TENSOR(output_name, IMUX_FLOAT32, expected, batch, length, WIDTH));
    ort->ReleaseValue(reference);
}

START_TEST(minilm_gives_the_same_bytes_as_in_process)
{
    broker_serve("models: [{path: models/minilm.onnx, options: " OPTIONS "}]");
    imux_client *client = client_connect();
    OrtSession *session = open_session();
    assert_same_bytes(client, session, 1, 9);
    assert_same_bytes(client, session, 4, 16);
    assert_same_bytes(client, session, 1, 1);
    ort->ReleaseSession(session);
    imux_close(client);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite("minilm", &tests);
    bool is_here = file_exists(build_path("tests/models/minilm.onnx"));
    add_test_unless(tests, minilm_gives_the_same_bytes_as_in_process,
                    is_here ? NULL : "the model has not been downloaded");
    return suite;
}
