/* The soak: rounds of a crash phase, in which brokers die, and a steady phase, over which one broker must not
 * grow. */
#include <fcntl.h>
#include <stdlib.h>

#include "shared/util/log.h"
#include "shared/util/pages.h"
#include "shared/util/parse.h"
#include "tests/stress/soak/footprint.h"
#include "tests/stress/soak/processes.h"

#define LONGEST_ROUND (600 * SECOND)

static const struct footprint broker_slack = {.kibibytes = 3072, .mappings = 12};
static const struct footprint client_slack = {.kibibytes = 512, .mappings = 2};

struct shared_state *shared;
struct recorder_log *recorder;

static int64_t seconds, slots, seed;

struct traffic {
    int64_t by_ring, by_nng, batched, batches;
};

static void *share_file(const char *path, size_t size)
{
    void *pages;
    imux_error error;
    int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    require(ftruncate(file, (off_t)size) == 0);
    assert_ok(pages_share(file, 0, size, &pages, &error));
    close(file);
    return pages;
}

static struct traffic read_traffic(void)
{
    return (struct traffic){report_number("status.requests.by_ring"), report_number("status.requests.by_nng"),
                            report_number("models.batched.succeeded"),
                            report_number("models.batched.batches")};
}

static void check_traffic(struct traffic before, struct traffic after)
{
    struct traffic since = {after.by_ring - before.by_ring, after.by_nng - before.by_nng,
                            after.batched - before.batched, after.batches - before.batches};
    printf("  %" PRId64 " requests by ring and %" PRId64 " by nng; %" PRId64 " ran in %" PRId64 " batches\n",
           since.by_ring, since.by_nng, since.batched, since.batches);
    ck_assert_msg(lane_setting() == SETTING_NNG || since.by_ring > 0, "no request took the ring");
    ck_assert_msg(since.by_nng > 0, "no request took nng");
    ck_assert_msg(since.batches < since.batched, "no requests shared a batch");
}

/* The first call notes what they hold. */
static void check_long_lived_clients(void)
{
    static struct footprint first[MAX_SLOTS];
    struct footprint before = {0}, after = {0};
    for (size_t slot = 0; slot < client_count; slot += LONG_LIVED_SPACING) {
        if (first[slot].mappings == 0)
            first[slot] = footprint_of(client_pids[slot]);
        struct footprint now = footprint_assert_flat("client", client_pids[slot], first[slot], client_slack);
        if (now.kibibytes - first[slot].kibibytes > after.kibibytes - before.kibibytes || slot == 0) {
            before = first[slot];
            after = now;
        }
    }
    footprint_print("client", before, after);
}

static void run_round(int64_t time)
{
    int64_t end = clock_now() + time;
    processes_run_crash_phase(time / 3);
    struct traffic traffic = read_traffic();
    processes_run_steady_phase(time / 6);
    processes_halt();
    struct footprint broker = footprint_of(broker_pid), supervisor = footprint_of(supervisor_pid);
    int64_t start = clock_now();
    processes_resume();
    processes_run_steady_phase(MAX(end - start, time / 4));
    processes_halt();
    printf("Over %.1f s of one broker:\n", (double)(clock_now() - start) / SECOND);
    footprint_print("broker", broker, footprint_assert_flat("broker", broker_pid, broker, broker_slack));
    footprint_print("supervisor", supervisor,
                    footprint_assert_flat("supervisor", supervisor_pid, supervisor, client_slack));
    check_long_lived_clients();
    check_traffic(traffic, read_traffic());
    processes_resume();
}

static void check_totals(void)
{
    uint64_t succeeded = 0, failed = 0, refused = 0;
    for (const struct slot *slot = shared->slots; slot < shared->slots + client_count; slot++) {
        succeeded += slot->succeeded;
        failed += slot->failed;
        refused += slot->refused;
    }
    processes_print_events();
    printf("%" PRIu64 " results were right; %" PRIu64 " requests failed with their broker, and %" PRIu64
           " were refused by a draining one\n",
           succeeded, failed, refused);
    fflush(stdout);
    ck_assert_msg(recorder->reruns == 0, "a request was run twice");
}

START_TEST(every_request_gets_its_result_and_nothing_grows)
{
    shared = share_file("shared_state", sizeof *shared);
    recorder = share_file("recorder", sizeof *recorder);
    printf("%" PRId64 " clients for %" PRId64 " s, seed %" PRId64 "\nAt the start:\n", slots, seconds, seed);
    processes_start((size_t)slots, (uint64_t)seed);
    processes_halt();
    check_long_lived_clients();
    processes_resume();
    int64_t end = clock_now() + seconds * SECOND;
    for (int64_t rounds = (seconds * SECOND + LONGEST_ROUND - 1) / LONGEST_ROUND; rounds > 0; rounds--)
        run_round(MAX(end - clock_now(), SECOND) / rounds);
    processes_finish();
    check_totals();
}
END_TEST

static int64_t setting(const char *variable, const char *otherwise, int64_t least, int64_t most)
{
    int64_t number;
    imux_error error;
    if (parse_number(getenv(variable) ?: otherwise, least, most, &number, &error) != IMUX_OK) {
        log_line("%s: %s", variable, error.message);
        exit(EXIT_FAILURE);
    }
    return number;
}

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite("soak", &tests);
    seconds = setting("INFERMUX_SOAK_SECONDS", "1800", 1, INT32_MAX);
    slots = setting("INFERMUX_SOAK_CLIENTS", "64", 2, MAX_SLOTS);
    seed = setting("INFERMUX_TEST_SEED", "0", 0, INT64_MAX);
    tcase_set_timeout(tests, (double)seconds + 4 * WAIT_LIMIT_MS / 1000.0);
    tcase_add_test(tests, every_request_gets_its_result_and_nothing_grows);
    return suite;
}
