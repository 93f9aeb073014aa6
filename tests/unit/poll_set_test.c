/* The flags that the broker shows the clients whose rings it watches. */
#include "broker/core/poll_set.h"
#include "tests/fixtures/support/test.h"

static struct watchlist list;
static struct wire_board boards[3];
static struct client clients[3];

static void watch_all(void)
{
    for (size_t i = 0; i < COUNT_OF(clients); i++) {
        clients[i].board = &boards[i];
        watchlist_add(&list, &clients[i]);
    }
}

START_TEST(a_client_is_watched_until_it_is_removed)
{
    watch_all();
    watchlist_add(&list, &clients[0]);
    watchlist_remove(&list, &clients[0]);
    watchlist_remove(&list, &clients[0]);
    ck_assert(list.count == 2 && !boards[0].watching && boards[1].watching && boards[2].watching);
    boards[2].submissions.head = CACHE_LINE;
    ck_assert(watched_has_news(clients[2].watch) && !watched_has_news(clients[1].watch));
}
END_TEST

START_TEST(only_watched_clients_hear_of_a_crowd)
{
    watch_all();
    watchlist_set_crowded(&list, true);
    watchlist_remove(&list, &clients[0]);
    ck_assert(!boards[0].crowded && boards[1].crowded && boards[2].crowded);
    watchlist_add(&list, &clients[0]);
    ck_assert(boards[0].crowded);
    watchlist_set_crowded(&list, false);
    ck_assert(!boards[0].crowded && !boards[1].crowded && !boards[2].crowded);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("watchlist");
    TCase *tests = tcase_create("watchlist");
    suite_add_tcase(suite, tests);
    tcase_add_test(tests, a_client_is_watched_until_it_is_removed);
    tcase_add_test(tests, only_watched_clients_hear_of_a_crowd);
    return suite;
}
