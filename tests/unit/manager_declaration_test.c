/* What the resource manager accepts, and how owners reach what they declared. */
#include <malloc.h>
#include <sys/mman.h>

#include "tests/unit/manager_fixture.h"

/* Declarations */

START_TEST(a_declaration_holds_memory_streams_events_and_an_arena)
{
    assert_ok(prepare());
    ck_assert_str_eq(report(), "model|container arena|pageable|256\n"
                               "model|weights|device|30\n"
                               "model|staging|pinned|20\n"
                               "model|stream|stream|0\n"
                               "model|copy stream|stream|0\n"
                               "model|done|event|0\n"
                               "model|copied|event|0\n"
                               "class|container arena|pageable|128\n"
                               "class|scratch|pageable|10\n"
                               "class|zeroing|stream|0\n");
}
END_TEST

START_TEST(declarations_are_copied_with_their_strings)
{
    char owner[] = "owner", label[] = "label";
    struct resource_request request = {0, RESOURCE_DEVICE, 5, label};
    struct resource_declaration declaration = {1, owner, &request, .resource_count = 1};
    assert_ok(manager_prepare(manager, &declaration, 1, &error));
    owner[0] = label[0] = '?';
    request.size = 6;
    ck_assert_str_eq(report(), "owner|label|device|5\n");
}
END_TEST

START_TEST(nothing_need_be_declared)
{
    assert_ok(manager_prepare(manager, &(struct resource_declaration){.owner = 1}, _i, &error));
    assert_ok(activate());
    ck_assert_int_eq(fake.acquisitions, 0);
}
END_TEST

#define RESOURCES(...)                                                                                       \
    .resources = (const struct resource_request[]){__VA_ARGS__},                                             \
    .resource_count = COUNT_OF(((const struct resource_request[]){__VA_ARGS__}))

static const struct borrow_request borrow_with_key_4 = {4, BORROW_STREAM, "engine", NULL};

static const struct {
    struct resource_declaration declaration;
    const char *words;
} refusals[] = {
    {{.owner = 0}, "must not be 0"},
    {{.owner = MODEL}, "owner 7 is declared twice"},
    {{1, "named", RESOURCES({4, RESOURCE_DEVICE, 1, ""}, {4, RESOURCE_DEVICE, 1, ""})},
     "named: key 4: declared twice"},
    {{1, RESOURCES({4, RESOURCE_STREAM, 0, ""}, {5, RESOURCE_PINNED, 1, ""}, {4, RESOURCE_EVENT, 0, ""})},
     "owner 1: key 4: declared twice"},
    {{1, RESOURCES({4, RESOURCE_PINNED, 1, ""}), .borrows = &borrow_with_key_4, .borrow_count = 1},
     "key 4: declared twice"},
    {{1, RESOURCES({0, RESOURCE_PAGEABLE, 0, ""})}, "size is 0, expected 1 to"},
    {{1, RESOURCES({0, RESOURCE_DEVICE, (size_t)PTRDIFF_MAX + 1, ""})}, "expected 1 to"},
    {{1, RESOURCES({0, RESOURCE_EVENT, 8, ""})}, "only memory has a size"},
    {{1, RESOURCES({0, RESOURCE_EVENT + 1, 0, ""})}, "not a kind of resource"},
    {{1, .container_capacity = (size_t)PTRDIFF_MAX + 1}, "container capacity"},
};

START_TEST(owners_keys_and_sizes_are_all_validated_before_any_acquisition)
{
    struct resource_declaration all[] = {declarations[0], declarations[1], refusals[_i].declaration};
    assert_fails(manager_prepare(manager, all, COUNT_OF(all), &error), IMUX_INVALID_ARGUMENT,
                 refusals[_i].words);
    ck_assert_int_eq(fake.acquisitions, 0);
}
END_TEST

START_TEST(a_corrected_declaration_may_be_sent_again)
{
    struct resource_request request = {0, RESOURCE_DEVICE, 0, NULL};
    struct resource_declaration declaration = {1, .resources = &request, .resource_count = 1};
    assert_fails(manager_prepare(manager, &declaration, 1, &error), IMUX_INVALID_ARGUMENT, "size is 0");
    request.size = PTRDIFF_MAX;
    assert_ok(manager_prepare(manager, &declaration, 1, &error));
    ck_assert_uint_eq(fake.records[1].size, PTRDIFF_MAX);
}
END_TEST

START_TEST(preparation_acquires_all_arenas_then_each_owners_memory_streams_and_events)
{
    assert_ok(prepare());
    ck_assert_str_eq(fake.acquired, " pageable:256 pageable:128"
                                    " device:30 pinned:20 stream:0 stream:0 event:0 event:0"
                                    " pageable:10 stream:0");
}
END_TEST

START_TEST(preparation_happens_once)
{
    assert_ok(prepare());
    assert_fails(prepare(), IMUX_INVALID_STATE, "already prepared");
    ck_assert_int_eq(fake.acquisitions, ACQUISITION_COUNT);
}
END_TEST

/* Lookups */

static void assert_view(uint32_t owner, uint32_t key, enum resource_kind kind, int acquisition, size_t size)
{
    struct resource_view view;
    assert_ok(manager_lookup(manager, owner, key, kind, &view, &error));
    ck_assert(view.handle == fake.blocks[acquisition] && view.size == size);
}

static void assert_all_views(void)
{
    assert_view(MODEL, WEIGHTS, RESOURCE_DEVICE, 3, 30);
    assert_view(MODEL, STAGING, RESOURCE_PINNED, 4, 20);
    assert_view(MODEL, STREAM, RESOURCE_STREAM, 5, 0);
    assert_view(MODEL, COPY_STREAM, RESOURCE_STREAM, 6, 0);
    assert_view(MODEL, DONE, RESOURCE_EVENT, 7, 0);
    assert_view(MODEL, COPIED, RESOURCE_EVENT, 8, 0);
    assert_view(CLASS, 0, RESOURCE_PAGEABLE, 9, 10);
    assert_view(CLASS, 1, RESOURCE_STREAM, 10, 0);
}

START_TEST(lookups_give_stable_views_without_allocating)
{
    assert_ok(prepare());
    assert_all_views();
    assert_ok(activate());
    assert_all_views();
    size_t heap = mallinfo2().uordblks;
    struct resource_view view;
    assert_ok(manager_lookup(manager, MODEL, WEIGHTS, RESOURCE_DEVICE, &view, &error));
    ck_assert(mallinfo2().uordblks == heap);
    ck_assert_int_eq(fake.acquisitions, ACQUISITION_COUNT);
}
END_TEST

static imux_status failing_lookup(uint32_t owner, uint32_t key, enum resource_kind kind)
{
    struct resource_view view = {&view, 1};
    imux_status status = manager_lookup(manager, owner, key, kind, &view, &error);
    ck_assert(view.handle == NULL && view.size == 0);
    return status;
}

START_TEST(lookups_need_preparation_and_end_at_closing)
{
    assert_fails(failing_lookup(MODEL, DONE, RESOURCE_EVENT), IMUX_INVALID_STATE, "not prepared");
    assert_ok(prepare());
    assert_ok(manager_close(manager, &error));
    assert_fails(failing_lookup(MODEL, DONE, RESOURCE_EVENT), IMUX_INVALID_STATE, "Closed");
}
END_TEST

START_TEST(an_unknown_owner_is_an_invalid_argument_and_a_wrong_key_or_kind_an_invalid_state)
{
    assert_ok(prepare());
    assert_fails(failing_lookup(5, DONE, RESOURCE_EVENT), IMUX_INVALID_ARGUMENT, "no owner 5");
    assert_fails(failing_lookup(CLASS, DONE, RESOURCE_EVENT), IMUX_INVALID_STATE, "class: key 4");
    assert_fails(failing_lookup(MODEL, WEIGHTS, RESOURCE_PINNED), IMUX_INVALID_STATE, "'pinned'");
    assert_ok(activate());
}
END_TEST

/* Container arenas */

static char *allocate(uint32_t owner, size_t size)
{
    void *block;
    assert_ok(manager_container_allocate(manager, owner, size, &block, &error));
    return block;
}

static imux_status failing_allocation(uint32_t owner, size_t size)
{
    void *block = &block;
    imux_status status = manager_container_allocate(manager, owner, size, &block, &error);
    ck_assert(block == NULL && !error.fatal);
    return status;
}

START_TEST(container_blocks_take_whole_cache_lines_until_the_arena_is_full)
{
    assert_ok(prepare());
    ck_assert_ptr_eq(allocate(MODEL, 1), fake.blocks[1]);
    ck_assert_ptr_null(allocate(MODEL, 0));
    ck_assert_ptr_eq(allocate(MODEL, 65), fake.blocks[1] + 64);
    assert_fails(failing_allocation(MODEL, 65), IMUX_OUT_OF_MEMORY, "64 of 256 bytes left");
    assert_fails(failing_allocation(MODEL, SIZE_MAX), IMUX_OUT_OF_MEMORY, "64 of 256 bytes left");
    ck_assert_ptr_eq(allocate(MODEL, 64), fake.blocks[1] + 192);
    ck_assert_ptr_eq(allocate(CLASS, 128), fake.blocks[2]);
}
END_TEST

START_TEST(an_arena_need_not_be_whole_cache_lines)
{
    assert_ok(
        manager_prepare(manager, &(struct resource_declaration){1, .container_capacity = 100}, 1, &error));
    ck_assert_ptr_eq(allocate(1, 100), fake.blocks[1]);
    assert_fails(failing_allocation(1, 1), IMUX_OUT_OF_MEMORY, "0 of 100 bytes left");
}
END_TEST

START_TEST(arenas_allocate_only_during_initialization)
{
    assert_fails(failing_allocation(MODEL, 1), IMUX_INVALID_STATE, "not prepared");
    assert_ok(prepare());
    assert_ok(activate());
    assert_fails(failing_allocation(MODEL, 1), IMUX_INVALID_STATE, "Operational");
    assert_ok(manager_close(manager, &error));
    assert_fails(failing_allocation(MODEL, 1), IMUX_INVALID_STATE, "Closed");
}
END_TEST

START_TEST(blocks_may_be_freed_before_and_after_serving_and_new_ones_are_still_zero)
{
    assert_ok(prepare());
    char *first = memset(allocate(MODEL, 1), 1, 1);
    assert_ok(manager_container_free(manager, MODEL, first, &error));
    assert_ok(manager_container_free(manager, MODEL, NULL, &error));
    char *second = allocate(MODEL, 1);
    ck_assert_int_eq(second[0], 0);
    assert_ok(activate());
    assert_ok(manager_close(manager, &error));
    assert_ok(manager_container_free(manager, MODEL, second, &error));
}
END_TEST

START_TEST(a_free_while_operational_is_fatal)
{
    assert_ok(prepare());
    char *block = allocate(MODEL, 8);
    assert_ok(activate());
    assert_fails(manager_container_free(manager, MODEL, block, &error), IMUX_INVALID_STATE, "Operational");
    assert_failed();
}
END_TEST

START_TEST(a_double_free_is_fatal)
{
    assert_ok(prepare());
    char *block = allocate(MODEL, 8);
    assert_ok(manager_container_free(manager, MODEL, block, &error));
    assert_fails(manager_container_free(manager, MODEL, block, &error), IMUX_INVALID_STATE, "freed twice");
    assert_failed();
}
END_TEST

START_TEST(freeing_a_foreign_pointer_is_fatal)
{
    assert_ok(prepare());
    void *foreign[] = {&error, allocate(MODEL, 128) + CACHE_LINE, allocate(CLASS, 8)};
    assert_fails(manager_container_free(manager, MODEL, foreign[_i], &error), IMUX_INVALID_ARGUMENT,
                 "not a block");
    assert_failed();
}
END_TEST

/* On real memory */

static void use_the_system_seam(void)
{
    manager_destroy(manager);
    assert_ok(manager_create(&system_allocator_ops, &latch, &manager, &error));
}

START_TEST(a_large_arena_stays_untouched_and_is_unmapped_by_teardown)
{
    static unsigned char resident[256 * MIB / (4 * KIB)];
    const size_t size = 256 * MIB;
    use_the_system_seam();
    assert_ok(
        manager_prepare(manager, &(struct resource_declaration){1, .container_capacity = size}, 1, &error));
    char *block = allocate(1, size);
    ck_assert_int_eq(mincore(block, size, resident), 0);
    ck_assert_ptr_null(memchr(resident, 1, sizeof resident));
    ck_assert_int_eq(block[size - 1], 0);
    assert_ok(manager_close(manager, &error));
    assert_ok(manager_teardown(manager, &error));
    ck_assert_int_eq(mincore(block, size, resident), -1);
}
END_TEST

START_TEST(thousands_of_owners_each_find_their_own)
{
    enum { COUNT = 4096 };
    static struct resource_request requests[COUNT];
    static struct resource_declaration many[COUNT];
    for (uint32_t i = 0; i < COUNT; i++) {
        requests[i] = (struct resource_request){0, RESOURCE_PAGEABLE, i + 1, NULL};
        /* An odd multiplier scatters the numbers over the whole range, and keeps them distinct. */
        many[i] =
            (struct resource_declaration){(i + 1) * 2654435761U, NULL, &requests[i], .resource_count = 1};
    }
    use_the_system_seam();
    assert_ok(manager_prepare(manager, many, COUNT, &error));
    size_t right = 0;
    for (size_t i = 0; i < COUNT; i++) {
        struct resource_view view;
        assert_ok(manager_lookup(manager, many[i].owner, 0, RESOURCE_PAGEABLE, &view, &error));
        right += view.size == i + 1;
    }
    ck_assert_uint_eq(right, COUNT);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("manager_declaration");
    TCase *tests = manager_case(suite, "declarations");
    tcase_add_test(tests, a_declaration_holds_memory_streams_events_and_an_arena);
    tcase_add_test(tests, declarations_are_copied_with_their_strings);
    tcase_add_loop_test(tests, nothing_need_be_declared, 0, 2);
    tcase_add_loop_test(tests, owners_keys_and_sizes_are_all_validated_before_any_acquisition, 0,
                        COUNT_OF(refusals));
    tcase_add_test(tests, a_corrected_declaration_may_be_sent_again);
    tcase_add_test(tests, preparation_acquires_all_arenas_then_each_owners_memory_streams_and_events);
    tcase_add_test(tests, preparation_happens_once);

    tests = manager_case(suite, "lookups");
    tcase_add_test(tests, lookups_give_stable_views_without_allocating);
    tcase_add_test(tests, lookups_need_preparation_and_end_at_closing);
    tcase_add_test(tests, an_unknown_owner_is_an_invalid_argument_and_a_wrong_key_or_kind_an_invalid_state);
    tcase_add_test(tests, thousands_of_owners_each_find_their_own);

    tests = manager_case(suite, "containers");
    tcase_add_test(tests, container_blocks_take_whole_cache_lines_until_the_arena_is_full);
    tcase_add_test(tests, an_arena_need_not_be_whole_cache_lines);
    tcase_add_test(tests, arenas_allocate_only_during_initialization);
    tcase_add_test(tests, blocks_may_be_freed_before_and_after_serving_and_new_ones_are_still_zero);
    tcase_add_test(tests, a_free_while_operational_is_fatal);
    tcase_add_test(tests, a_double_free_is_fatal);
    tcase_add_loop_test(tests, freeing_a_foreign_pointer_is_fatal, 0, 3);
    tcase_add_test(tests, a_large_arena_stays_untouched_and_is_unmapped_by_teardown);
    return suite;
}
