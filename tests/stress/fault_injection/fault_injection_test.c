/*
 * Every acquisition may fail, in the broker and in the client. Each scenario is run again and again, with one
 * more acquisition failing each time, until none is left. The outcome must be the right result or a clean
 * error, after which the same broker and client work, and both must end without a leak.
 */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "shared/util/pages.h"
#include "tests/fixtures/support/scratch.h"
#include "tests/stress/fault_injection/fault_injection.h"
#include "tests/stress/fault_injection/scenarios.h"
#include "tools/common/arguments.h"

/* While everything fails, the broker may be unable to answer at all. */
enum { LASTING_TIMEOUT_MS = 300, TIMEOUT_MS = 10000, SETTLING_MS = 20 };

#define SCRIPTED_MODEL "models: [{path: plugins/scripted.so}]"
#define GPU_MODEL                                                                                            \
    "models: [{path: plugins/gpu.so, device: cuda, device_staging: 1MiB}]\n"                                 \
    "classes: [{host_arena: {pinned: 64KiB}, device_arena: {count: 1, input: 1MiB, output: 1MiB}}]\n"

static const struct scenario {
    const char *name;
    scenario_function *run;
    const char *config;
    bool starts_failing; /* and else acquisitions fail only once the broker serves */
} scenarios[] = {
    {"start", ask_about_models, SCRIPTED_MODEL, true},
    {"requests", run_requests, SCRIPTED_MODEL, false},
    {"lending", lend_file, SCRIPTED_MODEL, false},
    {"reports", fetch_reports, SCRIPTED_MODEL, false},
    {"changes", change_models, SCRIPTED_MODEL, false},
    {"restart", outlive_broker, SCRIPTED_MODEL, false},
    {"batches", run_batch,
     "models: [{path: plugins/recorder.so, max_batch: 2, pad: {x: {dimension: 1}}, warm_up: {tag: [1], x: "
     "[1, "
     "2]},\n"
     "          probe: {x: {range: [0, 9]}}, options: {factor: 1}}]",
     true},
    {"weights", update_weights, "models: [{path: plugins/weighted.so}]", true},
    {"onnx", run_onnx,
     "models: [{path: models/affine.onnx, options: {threads: 1}}, {path: models/nonzero.onnx, options: "
     "{threads: 1}}]",
     true},
    {"gpu", run_from_host, GPU_MODEL, true},
    {"ipc", run_on_device, GPU_MODEL, false},
    {"vmm", run_on_device, GPU_MODEL "device_export: vmm", true},
    {"allocation", lend_device, GPU_MODEL, false},
};

static struct plan *plan;
static const struct scenario *scenario;

#define fail_scenario(format, ...) (printf(format "\n", ##__VA_ARGS__), fflush(stdout), _exit(EXIT_FAILURE))

static imux_status attempt(imux_client **client, imux_error *error)
{
    if (!*client)
        TRY(imux_connect(NULL, scenario_timeout_ms, client, error));
    return scenario->run(*client, error);
}

static void check_error(imux_status status, const imux_error *error)
{
    bool is_clean = error->status == status && error->message[0] && (!error->fatal || plan->has_broken_gpu) &&
                    (status != IMUX_TIMEOUT || plan->is_lasting) && status != IMUX_PROTOCOL_ERROR;
    if (!plan->has_fired || !is_clean)
        fail_scenario("the client got %s (%s)", status_name(status), error->message);
}

/* The failure may end the connection, or the broker, a little later than the call that met it. The device
 * arena of a lost connection then has to be zeroed. */
static bool is_delayed_failure(imux_status status, int attempts)
{
    bool awaits_arena = status == IMUX_OUT_OF_MEMORY && scenario->run == run_on_device;
    return plan->has_broken_gpu || awaits_arena ? attempts < TIMEOUT_MS / SETTLING_MS
                                                : status == IMUX_BROKER_LOST && attempts <= 2;
}

static void check_second_attempt(imux_client **client, imux_status first)
{
    imux_error error;
    /* A connection that has found no CUDA driver does not look again. */
    if (first == IMUX_UNSUPPORTED) {
        imux_close(*client);
        *client = NULL;
    }
    for (int attempts = 1; attempt(client, &error) != IMUX_OK; attempts++) {
        if (!is_delayed_failure(error.status, attempts))
            fail_scenario("a second attempt got %s (%s)", status_name(error.status), error.message);
        usleep(SETTLING_MS * 1000);
    }
}

static void be_client(void *unused)
{
    (void)unused;
    require(dup2(open("client.log", O_WRONLY | O_CREAT | O_TRUNC, 0600), STDERR_FILENO) >= 0);
    imux_client *client = NULL;
    imux_error error = {.status = IMUX_OK};
    int descriptors = process_descriptors(getpid(), "");
    scenario_timeout_ms = plan->is_lasting ? LASTING_TIMEOUT_MS : TIMEOUT_MS;
    imux_status status = attempt(&client, &error);
    if (status != IMUX_OK)
        check_error(status, &error);
    scenario_timeout_ms = TIMEOUT_MS;
    if (plan->has_fired) {
        plan->is_armed = false;
        check_second_attempt(&client, status);
    }
    imux_close(client);
    /* A CUDA driver keeps descriptors open for as long as the process lives. */
    if (fault_injection_report_leaks() > 0 ||
        (process_descriptors(getpid(), "") != descriptors && process_mappings(getpid(), "libcuda.so") == 0))
        fail_scenario("the client leaked");
    /* At exit the double reports what is left, which for that scenario is the test's own. */
    if (scenario->run != lend_device)
        exit(EXIT_SUCCESS);
}

static bool has_exited(pid_t process)
{
    siginfo_t info = {.si_pid = 0};
    return waitid(P_PID, (id_t)process, &info, WEXITED | WNOHANG | WNOWAIT) == 0 && info.si_pid != 0;
}

/* It reads the log: a report would use up acquisitions, and the socket for READY=1 may be the one that fails.
 */
static bool start_broker(void)
{
    setenv("LD_PRELOAD", build_path("lib/libfault_injection.so"), 1);
    broker_launch(LIST("--workers", "1", "--config", "config.yaml"));
    for (int64_t deadline = clock_deadline(TIMEOUT_MS); !strstr(broker_log(), "serving at"); usleep(300)) {
        if (has_exited(supervisor_pid))
            return false;
        if (clock_now() > deadline)
            fail_scenario("the broker hangs as it starts");
    }
    return true;
}

/* After a failed release, all the rest is kept on purpose. libyaml leaks a tag if it cannot add a node. */
static void check_log(const char *log)
{
    int excused = plan->has_broken_gpu                                             ? 3
                  : plan->has_fired && strstr(plan->failure, "realloc in libyaml") ? 1
                                                                                   : 0;
    const char *const *alarms =
        LIST(FAULT_INJECTION_LEAK, "cuda double:", "lost the use", "crashed", "internal error");
    for (const char *const *alarm = alarms + excused; *alarm; alarm++)
        if (strstr(log, *alarm))
            fail_scenario("a log says %.*s", (int)strcspn(strstr(log, *alarm), "\n"), strstr(log, *alarm));
}

static void check_end(bool has_served)
{
    for (int64_t deadline = clock_deadline(TIMEOUT_MS); !has_exited(supervisor_pid); usleep(300))
        if (clock_now() > deadline)
            fail_scenario("the broker hangs as it stops");
    check_log(broker_log());
    int status = process_wait(supervisor_pid);
    bool may_fail = plan->has_fired && (!has_served || plan->has_broken_gpu);
    if (status == 0 ? !has_served : !may_fail || status > EXIT_USAGE || !broker_log()[0])
        fail_scenario("the broker ended with status %d", status);
    if (file_exists("socket") || file_exists("socket.nng"))
        fail_scenario("the broker left its sockets");
}

static void check_recovery(void)
{
    plan->is_armed = false;
    for (int64_t deadline = clock_deadline(TIMEOUT_MS); report_number("status.clients") > 0; usleep(300))
        if (clock_now() > deadline)
            fail_scenario("the broker kept a client's place");
}

static void run_scenario(void *unused)
{
    (void)unused;
    bool has_served = start_broker();
    if (has_served) {
        plan->is_armed = plan->is_serving = true;
        int status = process_wait(process_fork(be_client, NULL));
        if (status != 0)
            fail_scenario("%sthe client ended with status %d", file_read("client.log"), status);
        check_log(file_read("client.log"));
        if (plan->has_fired)
            check_recovery();
        require(kill(supervisor_pid, SIGTERM) == 0);
    }
    check_end(has_served);
}

/* A process of its own lets the sweep go on, and list all that is wrong. */
static bool goes_well(bool is_lasting)
{
    char log[NAME_MAX];
    plan->run++;
    plan->has_fired = plan->has_broken_gpu = plan->is_serving = false;
    plan->is_lasting = is_lasting;
    plan->is_armed = scenario->starts_failing;
    bool is_well = process_wait(process_fork(run_scenario, NULL)) == 0;
    snprintf(log, sizeof log, "%s.broker-1.log", tcase_name());
    if (!is_well) {
        printf("%s^ %s: after the failure of %s\n\n", file_read(log), scenario->name,
               plan->has_fired ? plan->failure : "nothing");
        plan->is_armed = false;
        unlink("socket");
        unlink("socket.nng");
    }
    unlink(log);
    unlink("client.log");
    return is_well;
}

/* Returns how many acquisitions it failed. */
static int sweep(bool is_lasting, int *bad_runs)
{
    int failures = -1;
    plan->salt += plan->is_thorough;
    do {
        *bad_runs += !goes_well(is_lasting);
        failures++;
    } while (plan->has_fired);
    plan->is_armed = false;
    return failures;
}

START_TEST(each_acquisition_fails_in_turn)
{
    scenario = &scenarios[_i];
    if (strstr(scenario->config, "cuda"))
        use_gpu();
    file_write("config.yaml", scenario->config);
    int bad_runs = 0;
    int alone = sweep(false, &bad_runs), lasting = plan->is_thorough ? sweep(true, &bad_runs) : 0;
    printf("%s: %d acquisitions failed alone, and %d with all that follow\n", scenario->name, alone, lasting);
    fflush(stdout);
    ck_assert_int_eq(bad_runs, 0);
    ck_assert_int_gt(alone, 0);
}
END_TEST

START_TEST(a_sweep_notices_a_leak)
{
    int bad_runs = 0;
    scenario = &(struct scenario){"leak", leak_on_failure, SCRIPTED_MODEL, false};
    file_write("config.yaml", scenario->config);
    require(freopen("report", "we", stdout));
    plan->salt++;
    ck_assert_int_gt(sweep(false, &bad_runs), bad_runs);
    fflush(stdout);
    assert_mentions(file_read("report"), LIST("the client leaked"));
}
END_TEST

/* The scenarios share it, so that a brief sweep fails what they have in common only once. */
static void share_plan(void)
{
    char path[64];
    void *pages;
    int file = memfd_create("plan", MFD_CLOEXEC);
    if (ftruncate(file, sizeof *plan) != 0 || pages_share(file, 0, sizeof *plan, &pages, NULL) != IMUX_OK)
        abort();
    plan = pages;
    plan->is_thorough = getenv("INFERMUX_TEST_THOROUGH") != NULL;
    fault_injection_follow(plan);
    snprintf(path, sizeof path, "/proc/%d/fd/%d", getpid(), file);
    setenv(FAULT_INJECTION_PLAN, path, 1);
    /* glibc then spoils what is freed, so that using it shows. */
    setenv("MALLOC_PERTURB_", "165", 1);
}

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite("fault_injection", &tests);
    share_plan();
    tcase_set_timeout(tests, plan->is_thorough ? 3600 : 300);
    for (int i = 0; i < (int)COUNT_OF(scenarios); i++)
        if (strstr(getenv("INFERMUX_TEST_SCENARIOS") ?: scenarios[i].name, scenarios[i].name))
            tcase_add_loop_test(tests, each_acquisition_fails_in_turn, i, i + 1);
    tcase_add_test(tests, a_sweep_notices_a_leak);
    return suite;
}
