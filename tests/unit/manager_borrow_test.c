/* What the resource manager uses but does not own. */
#include "tests/unit/manager_fixture.h"

enum { BORROWER = 1 };
enum { LENT_STREAM, LENT_DATA, LENT_TENSOR, LENT_COUNT };

static const struct borrow_request borrows[LENT_COUNT] = {
    {LENT_STREAM, BORROW_STREAM, "engine", NULL},
    {LENT_DATA, BORROW_MODEL_DATA, "engine", "vocabulary"},
    {LENT_TENSOR, BORROW_TENSOR, "engine", "logits"},
};

static const struct tensor_profile profiles[] = {{0, 2, {2, 3}, 24}, {5, 0, {0}, 4}};

/* The fake allocator fails any test in which these are released. */
static char lent_objects[LENT_COUNT];
static struct borrowed lent[LENT_COUNT];

static void lend_properly(void)
{
    lent[LENT_STREAM] = (struct borrowed){.handle = &lent_objects[LENT_STREAM]};
    lent[LENT_DATA] = (struct borrowed){.handle = &lent_objects[LENT_DATA]};
    lent[LENT_TENSOR] = (struct borrowed){
        &lent_objects[LENT_TENSOR], "logits", TENSOR_OUTPUT, IMUX_FLOAT32, 24, profiles, COUNT_OF(profiles)};
}

static imux_status lend(void *fault, const struct borrow_request *request, struct borrowed *borrowed,
                        imux_error *out)
{
    ck_assert_pstr_eq(request->binding, borrows[request->key].binding);
    *borrowed = lent[request->key];
    if (!fault || request->key != LENT_TENSOR)
        return IMUX_OK;
    fake.fault = *(enum fault *)fault;
    return inject_fault(out);
}

static imux_status resolve(enum fault *fault)
{
    return manager_resolve(manager, BORROWER, lend, fault, &error);
}

static imux_status declare(const struct borrow_request *requests, size_t count)
{
    struct resource_declaration both[] = {
        declarations[1],
        {BORROWER, "borrower", .borrows = requests, .borrow_count = count},
    };
    return manager_prepare(manager, both, COUNT_OF(both), &error);
}

static void prepare_borrower(void)
{
    lend_properly();
    assert_ok(declare(borrows, LENT_COUNT));
}

static int visible_count(void)
{
    int count = 0;
    for (uint32_t key = 0; key < LENT_COUNT; key++) {
        const struct borrowed *found = lent;
        imux_status status = manager_lookup_borrow(manager, BORROWER, key, borrows[key].kind, &found, &error);
        ck_assert(status == IMUX_OK ? found->handle == &lent_objects[key] : found == NULL);
        count += status == IMUX_OK;
    }
    return count;
}

static const struct {
    struct borrow_request request;
    const char *words;
} bad_requests[] = {
    {{0, BORROW_STREAM + 1, "engine", "x"}, "not a kind of borrow"},
    {{0, BORROW_TENSOR, NULL, "x"}, "needs the stage"},
    {{0, BORROW_STREAM, "", NULL}, "needs the stage"},
    {{0, BORROW_STREAM, "engine", "x"}, "takes no binding name"},
    {{0, BORROW_TENSOR, "engine", NULL}, "needs a binding name"},
    {{0, BORROW_MODEL_DATA, "engine", ""}, "needs a binding name"},
};

START_TEST(a_borrow_names_a_kind_a_stage_and_unless_it_is_a_stream_a_binding)
{
    assert_fails(declare(&bad_requests[_i].request, 1), IMUX_INVALID_ARGUMENT, bad_requests[_i].words);
    ck_assert_int_eq(fake.acquisitions, 0);
}
END_TEST

START_TEST(a_resolved_resource_must_not_be_null)
{
    prepare_borrower();
    lent[_i].handle = NULL;
    assert_fails(resolve(NULL), IMUX_INVALID_ARGUMENT, "null handle");
}
END_TEST

static const struct {
    struct borrowed tensor;
    const char *words;
} bad_tensors[] = {
    {{lent_objects, "other", TENSOR_INPUT, IMUX_FLOAT32, 24, profiles, 1}, "'other', expected 'logits'"},
    {{lent_objects, NULL, TENSOR_INPUT, IMUX_FLOAT32, 24, profiles, 1}, "expected 'logits'"},
    {{lent_objects, "logits", TENSOR_OUTPUT + 1, IMUX_FLOAT32, 24, profiles, 1}, "neither an input"},
    {{lent_objects, "logits", TENSOR_INPUT, 99, 24, profiles, 1}, "not an element type"},
    {{lent_objects, "logits", TENSOR_INPUT, IMUX_FLOAT32, 24, profiles, 0}, "no profile"},
    {{lent_objects, "logits", TENSOR_INPUT, IMUX_FLOAT32, 24, NULL, 1}, "no profile"},
};

START_TEST(a_tensor_needs_its_name_a_direction_a_type_and_a_profile)
{
    prepare_borrower();
    lent[LENT_TENSOR] = bad_tensors[_i].tensor;
    assert_fails(resolve(NULL), IMUX_INVALID_ARGUMENT, bad_tensors[_i].words);
}
END_TEST

static const struct {
    struct tensor_profile profile;
    const char *words;
} bad_profiles[] = {
    {{-1, 1, {1}, 4}, "profile -1: its id is negative"},
    {{0, 1, {1}, 4}, "profile 0: its id is used twice"},
    {{1, 2, {3, 0}, 0}, "dimension of 0"},
    {{1, 1, {-1}, 4}, "negative dimension"},
    {{1, IMUX_MAX_RANK + 1, {1}, 4}, "rank 17"},
    {{1, 2, {INT64_C(1) << 62, 4}, 0}, "too large"},
    {{1, 1, {2}, 12}, "12 bytes, but its shape implies 8"},
    {{1, 1, {7}, 28}, "28 bytes do not fit in the buffer of 24"},
};

START_TEST(profiles_need_unique_ids_positive_dimensions_and_exact_sizes_that_fit)
{
    prepare_borrower();
    struct tensor_profile two[] = {profiles[0], bad_profiles[_i].profile};
    lent[LENT_TENSOR].profiles = two;
    assert_fails(resolve(NULL), IMUX_INVALID_ARGUMENT, bad_profiles[_i].words);
    ck_assert_int_eq(visible_count(), 0);
}
END_TEST

START_TEST(an_owners_borrows_become_visible_together_and_a_failure_may_be_retried)
{
    prepare_borrower();
    assert_fails(resolve(&(enum fault){FAULT_OUT_OF_MEMORY}), IMUX_OUT_OF_MEMORY,
                 "borrower: cannot borrow key 2 from 'engine': none left");
    ck_assert_int_eq(visible_count(), 0);
    assert_ok(resolve(NULL));
    ck_assert_int_eq(visible_count(), LENT_COUNT);
}
END_TEST

START_TEST(a_fatal_failure_to_resolve_cannot_be_retried)
{
    prepare_borrower();
    assert_fails(resolve(&(enum fault){FAULT_STICKY}), IMUX_CUDA_ERROR, "illegal address");
    assert_fails(resolve(NULL), IMUX_CUDA_ERROR, "illegal address");
    assert_failed();
}
END_TEST

START_TEST(resolving_twice_or_with_no_borrows_is_an_invalid_argument)
{
    prepare_borrower();
    assert_ok(resolve(NULL));
    assert_fails(resolve(NULL), IMUX_INVALID_ARGUMENT, "borrower: it has no borrows left");
    assert_fails(manager_resolve(manager, CLASS, lend, NULL, &error), IMUX_INVALID_ARGUMENT, "no borrows");
    assert_fails(manager_resolve(manager, 99, lend, NULL, &error), IMUX_INVALID_ARGUMENT, "no owner 99");
    ck_assert_int_eq(visible_count(), LENT_COUNT);
}
END_TEST

START_TEST(borrows_resolve_only_between_preparation_and_activation)
{
    assert_fails(resolve(NULL), IMUX_INVALID_STATE, "not prepared");
    assert_ok(prepare());
    assert_ok(activate());
    assert_fails(resolve(NULL), IMUX_INVALID_STATE, "Operational");
}
END_TEST

START_TEST(unresolved_borrows_stay_invisible_and_block_readiness)
{
    prepare_borrower();
    ck_assert_int_eq(visible_count(), 0);
    ck_assert_ptr_null(strstr(report(), "borrower"));
    assert_fails(activate(), IMUX_INVALID_STATE, "borrower: cannot activate with unresolved borrows");
    assert_ok(resolve(NULL));
    assert_ok(activate());
    ck_assert_int_eq(visible_count(), LENT_COUNT);
    ck_assert_str_eq(strstr(report(), "borrower"), "borrower|engine|borrowed stream|0\n"
                                                   "borrower|vocabulary|borrowed model data|0\n"
                                                   "borrower|logits|borrowed tensor|24\n");
}
END_TEST

START_TEST(a_borrow_is_found_only_as_its_own_kind)
{
    prepare_borrower();
    assert_ok(resolve(NULL));
    const struct borrowed *found;
    struct resource_view view;
    assert_fails(manager_lookup_borrow(manager, BORROWER, LENT_DATA, BORROW_TENSOR, &found, &error),
                 IMUX_INVALID_STATE, "borrowed tensor");
    assert_fails(manager_lookup(manager, BORROWER, LENT_STREAM, RESOURCE_STREAM, &view, &error),
                 IMUX_INVALID_STATE, "stream");
}
END_TEST

START_TEST(borrowed_resources_are_never_freed)
{
    prepare_borrower();
    assert_ok(resolve(NULL));
    assert_ok(manager_close(manager, &error));
    assert_ok(manager_teardown(manager, &error));
    ck_assert_str_eq(fake.released, " 3 2 1");
    ck_assert_int_eq(visible_count(), 0);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("manager_borrow");
    TCase *tests = manager_case(suite, "borrows");
    tcase_add_loop_test(tests, a_borrow_names_a_kind_a_stage_and_unless_it_is_a_stream_a_binding, 0,
                        COUNT_OF(bad_requests));
    tcase_add_loop_test(tests, a_resolved_resource_must_not_be_null, 0, LENT_COUNT);
    tcase_add_loop_test(tests, a_tensor_needs_its_name_a_direction_a_type_and_a_profile, 0,
                        COUNT_OF(bad_tensors));
    tcase_add_loop_test(tests, profiles_need_unique_ids_positive_dimensions_and_exact_sizes_that_fit, 0,
                        COUNT_OF(bad_profiles));
    tcase_add_test(tests, an_owners_borrows_become_visible_together_and_a_failure_may_be_retried);
    tcase_add_test(tests, a_fatal_failure_to_resolve_cannot_be_retried);
    tcase_add_test(tests, resolving_twice_or_with_no_borrows_is_an_invalid_argument);
    tcase_add_test(tests, borrows_resolve_only_between_preparation_and_activation);
    tcase_add_test(tests, unresolved_borrows_stay_invisible_and_block_readiness);
    tcase_add_test(tests, a_borrow_is_found_only_as_its_own_kind);
    tcase_add_test(tests, borrowed_resources_are_never_freed);
    return suite;
}
