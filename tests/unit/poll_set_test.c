/* The flags that the broker shows the clients whose rings it polls. */
#include "broker/core/poll_set.h"
#include "tests/fixtures/support/test.h"

static struct poll_set set;
static struct wire_shm_header headers[3];
static struct client clients[3];

static void poll_all(void)
{
    for (size_t i = 0; i < COUNT_OF(clients); i++) {
        clients[i].shm = &headers[i];
        poll_set_add(&set, &clients[i]);
    }
}

START_TEST(a_client_is_polled_until_it_is_removed)
{
    poll_all();
    poll_set_add(&set, &clients[0]);
    poll_set_remove(&set, &clients[0]);
    poll_set_remove(&set, &clients[0]);
    ck_assert(set.count == 2 && !headers[0].polling && headers[1].polling && headers[2].polling);
    headers[2].submissions.head = CACHE_LINE;
    ck_assert(poll_entry_is_ready(clients[2].intake.polled) &&
              !poll_entry_is_ready(clients[1].intake.polled));
}
END_TEST

START_TEST(only_polled_clients_hear_of_contention)
{
    poll_all();
    poll_set_mark_contended(&set, true);
    poll_set_remove(&set, &clients[0]);
    ck_assert(!headers[0].contended && headers[1].contended && headers[2].contended);
    poll_set_add(&set, &clients[0]);
    ck_assert(headers[0].contended);
    poll_set_mark_contended(&set, false);
    ck_assert(!headers[0].contended && !headers[1].contended && !headers[2].contended);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("poll_set");
    TCase *tests = tcase_create("poll_set");
    suite_add_tcase(suite, tests);
    tcase_add_test(tests, a_client_is_polled_until_it_is_removed);
    tcase_add_test(tests, only_polled_clients_hear_of_contention);
    return suite;
}
