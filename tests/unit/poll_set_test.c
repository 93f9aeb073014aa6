/* The flags that the broker shows the clients whose rings it watches. */
#include "broker/core/poll_set.h"
#include "tests/fixtures/support/test.h"

static struct poll_set list;
static struct wire_shm_header boards[3];
static struct client clients[3];

static void watch_all(void)
{
    for (size_t i = 0; i < COUNT_OF(clients); i++) {
        clients[i].shm = &boards[i];
        poll_set_add(&list, &clients[i]);
    }
}

START_TEST(a_client_is_watched_until_it_is_removed)
{
    watch_all();
    poll_set_add(&list, &clients[0]);
    poll_set_remove(&list, &clients[0]);
    poll_set_remove(&list, &clients[0]);
    ck_assert(list.count == 2 && !boards[0].polling && boards[1].polling && boards[2].polling);
    boards[2].submissions.head = CACHE_LINE;
    ck_assert(watched_has_news(clients[2].watch) && !watched_has_news(clients[1].watch));
}
END_TEST

START_TEST(only_watched_clients_hear_of_a_crowd)
{
    watch_all();
    poll_set_set_crowded(&list, true);
    poll_set_remove(&list, &clients[0]);
    ck_assert(!boards[0].contended && boards[1].contended && boards[2].contended);
    poll_set_add(&list, &clients[0]);
    ck_assert(boards[0].contended);
    poll_set_set_crowded(&list, false);
    ck_assert(!boards[0].contended && !boards[1].contended && !boards[2].contended);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("poll_set");
    TCase *tests = tcase_create("watchlist");
    suite_add_tcase(suite, tests);
    tcase_add_test(tests, a_client_is_watched_until_it_is_removed);
    tcase_add_test(tests, only_watched_clients_hear_of_a_crowd);
    return suite;
}
