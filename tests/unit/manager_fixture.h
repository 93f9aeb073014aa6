/* A manager on a fake allocator, which records every call and injects faults, and a set of declarations for
 * it. */
#pragma once

#include "broker/resources/manager.h"
#include "shared/util/text.h"
#include "shared/util/util.h"
#include "tests/fixtures/support/test.h"

enum { MAX_ACQUISITIONS = 16, BLOCK_SIZE = 1024 };

enum fault { FAULT_OUT_OF_MEMORY, FAULT_LEAVES_A_HANDLE, FAULT_STICKY, FAULT_NULL_HANDLE, FAULT_ELSEWHERE };

/* Calls are numbered from 1. */
static struct fake_seam {
    _Alignas(CACHE_LINE) char blocks[MAX_ACQUISITIONS + 1][BLOCK_SIZE]; /* acquisition N gives blocks[N] */
    struct {
        bool held;
        enum resource_kind kind;
        size_t size;
    } records[MAX_ACQUISITIONS + 1];
    int acquisitions, releases;
    int failing_acquisition, failing_release;
    enum fault fault;
    char acquired[256]; /* such as " device:30 stream:0" */
    char released[256]; /* the numbers of the acquisitions, such as " 2 1" */
} fake;

static struct fatal_latch latch;
static struct resource_manager *manager;
static imux_error error;

static imux_status sticky_error(imux_error *out)
{
    error_write(out, IMUX_CUDA_ERROR, "illegal address");
    out->fatal = true;
    return IMUX_CUDA_ERROR;
}

static void fail_elsewhere(void)
{
    imux_error elsewhere;
    error_write(&elsewhere, IMUX_CUDA_ERROR, "another model crashed");
    fatal_latch_set(&latch, &elsewhere);
}

static imux_status inject_fault(imux_error *out)
{
    if (fake.fault == FAULT_ELSEWHERE)
        fail_elsewhere();
    if (fake.fault == FAULT_NULL_HANDLE || fake.fault == FAULT_ELSEWHERE)
        return IMUX_OK;
    return fake.fault == FAULT_STICKY ? sticky_error(out) : error_set(out, IMUX_OUT_OF_MEMORY, "none left");
}

static imux_status fake_acquire(void *context, enum resource_kind kind, size_t size, void **handle,
                                imux_error *out)
{
    ck_assert_ptr_eq(context, &fake);
    int number = ++fake.acquisitions;
    ck_assert_int_le(number, MAX_ACQUISITIONS);
    text_append(fake.acquired, sizeof fake.acquired, " %s:%zu", resource_kind_name(kind), size);
    bool faulty = number == fake.failing_acquisition;
    if (!faulty || fake.fault == FAULT_LEAVES_A_HANDLE || fake.fault == FAULT_ELSEWHERE) {
        fake.records[number].held = true;
        fake.records[number].kind = kind;
        fake.records[number].size = size;
        *handle = fake.blocks[number];
    }
    return faulty ? inject_fault(out) : IMUX_OK;
}

static imux_status fake_release(void *context, enum resource_kind kind, size_t size, void *handle,
                                imux_error *out)
{
    ck_assert_ptr_eq(context, &fake);
    int number = fake.acquisitions;
    while (number > 0 && handle != fake.blocks[number])
        number--;
    ck_assert_msg(fake.records[number].held, "released what was not held");
    ck_assert(fake.records[number].kind == kind && fake.records[number].size == size);
    if (++fake.releases == fake.failing_release)
        return error_set(out, IMUX_CUDA_ERROR, "still in use");
    fake.records[number].held = false;
    text_append(fake.released, sizeof fake.released, " %d", number);
    return IMUX_OK;
}

static const struct allocator_ops fake_seam = {fake_acquire, fake_release, &fake};

static int held_count(void)
{
    int count = 0;
    for (size_t i = 0; i < COUNT_OF(fake.records); i++)
        count += fake.records[i].held;
    return count;
}

/* Two owners, whose numbers and kinds are deliberately out of order. */

enum { MODEL = 7, CLASS = 3 };
enum { WEIGHTS, STAGING, STREAM, COPY_STREAM, DONE, COPIED };
enum { ACQUISITION_COUNT = 10 };

static const struct resource_request model_resources[] = {
    {DONE, RESOURCE_EVENT, 0, "done"},         {STREAM, RESOURCE_STREAM, 0, "stream"},
    {WEIGHTS, RESOURCE_DEVICE, 30, "weights"}, {COPIED, RESOURCE_EVENT, 0, "copied"},
    {STAGING, RESOURCE_PINNED, 20, "staging"}, {COPY_STREAM, RESOURCE_STREAM, 0, "copy stream"},
};

static const struct resource_request class_resources[] = {
    {1, RESOURCE_STREAM, 0, "zeroing"},
    {0, RESOURCE_PAGEABLE, 10, "scratch"},
};

static const struct resource_declaration declarations[] = {
    {MODEL, "model", model_resources, COUNT_OF(model_resources), .container_capacity = 256},
    {CLASS, "class", class_resources, COUNT_OF(class_resources), .container_capacity = 128},
};

static inline imux_status prepare(void)
{
    return manager_prepare(manager, declarations, COUNT_OF(declarations), &error);
}

static inline imux_status activate(void)
{
    return manager_activate(manager, NULL, NULL, &error);
}

static void add_row(void *text, const struct resource_row *row)
{
    text_append(text, BLOCK_SIZE, "%s|%s|%s|%zu\n", row->owner, row->label, row->kind, row->size);
}

static inline const char *report(void)
{
    static char text[BLOCK_SIZE];
    text[0] = '\0';
    manager_visit(manager, add_row, text);
    return text;
}

static inline void assert_failed(void)
{
    ck_assert(error.fatal);
    ck_assert_int_eq(manager_state(manager), LIFECYCLE_FAILED);
}

static void set_up(void)
{
    memset(&fake, 0, sizeof fake);
    memset(&latch, 0, sizeof latch);
    assert_ok(manager_create(&fake_seam, &latch, &manager, &error));
}

/* Every test also shows that destroying releases everything, or after a fatal error nothing. */
static void tear_down(void)
{
    bool failed = fatal_latch_check(&latch, NULL) != IMUX_OK;
    int releases = fake.releases;
    manager_destroy(manager);
    if (failed)
        ck_assert_int_eq(fake.releases, releases);
    else
        ck_assert_int_eq(held_count(), 0);
}

static TCase *manager_case(Suite *suite, const char *name)
{
    TCase *tests = tcase_create(name);
    tcase_add_checked_fixture(tests, set_up, tear_down);
    suite_add_tcase(suite, tests);
    return tests;
}
