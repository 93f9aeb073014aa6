/* Rings, records, and the text that travels in them. */
#include "shared/protocol/wire.h"
#include "shared/util/tensor.h"
#include "shared/util/text.h"
#include "shared/util/util.h"
#include "tests/fixtures/support/test.h"

static struct ring ring;
static char record[RING_CAPACITY], copy[RING_CAPACITY];
static imux_error error;

static size_t make_record(uint64_t number)
{
    size_t size = test_random(&number, 3000);
    for (size_t i = 0; i < size; i++)
        record[i] = (char)test_random(&number, 256);
    return size;
}

START_TEST(a_ring_keeps_records_whole_and_in_order_as_it_wraps_and_fills)
{
    struct ring_producer producer = {.ring = &ring};
    struct ring_consumer consumer = {.ring = &ring};
    uint64_t seed = 5, pushed = 0, popped = 0, refusals = 0;
    while (popped < 3000) {
        size_t size;
        if (test_random(&seed, 100) < 55) {
            ++*(ring_push(&producer, record, make_record(pushed)) ? &pushed : &refusals);
        } else if (ring_refresh(&consumer)) {
            ck_assert_int_eq(ring_peek(&consumer, copy, &size), RING_RECORD);
            ck_assert(size == make_record(popped++) && memcmp(copy, record, size) == 0);
            ring_pop(&consumer, size);
        }
    }
    ck_assert_uint_gt(refusals, 0);
}
END_TEST

START_TEST(a_ring_with_a_bad_position_or_size_is_corrupt)
{
    static const uint64_t cases[][2] = {
        {RING_CAPACITY + 64, 8}, {UINT64_MAX, 8}, {64, 57}, {64, UINT64_MAX}, {8, 0}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        struct ring_consumer consumer = {.ring = &ring};
        size_t size;
        ring.head = cases[i][0];
        memcpy(ring.bytes, &cases[i][1], sizeof cases[i][1]);
        ring_refresh(&consumer);
        ck_assert_int_eq(ring_peek(&consumer, copy, &size), RING_CORRUPT);
    }
}
END_TEST

START_TEST(a_tensor_survives_the_wire_and_every_cut_of_it_is_noticed)
{
    imux_tensor sent = {
        .name = "x", .dtype = IMUX_INT4, .memory = IMUX_DEVICE, .size = 8, .rank = 2, .shape = {3, 5}};
    imux_tensor got;
    struct wire_place place;
    struct wire_writer writer = {record, sizeof record, 0};
    wire_put_tensor(&writer, &sent, (struct wire_place){4096, 9});
    for (size_t size = 0; size <= writer.size; size++) {
        struct wire_reader reader = {record, size, false};
        wire_get_tensor(&reader, &got, &place);
        ck_assert_int_eq(wire_finished(&reader), size == writer.size);
    }
    assert_ok(tensor_validate(&got, &error));
    ck_assert_str_eq(tensor_shape_text(&got).text, "[3, 5]");
    ck_assert(got.dtype == IMUX_INT4 && got.memory == IMUX_DEVICE && place.offset == 4096 &&
              place.buffer == 9);
}
END_TEST

START_TEST(the_largest_request_within_the_limits_fits_a_record)
{
    char name[IMUX_MAX_NAME + 1] = "";
    imux_tensor tensor = {.name = memset(name, 'n', IMUX_MAX_NAME), .rank = IMUX_MAX_RANK};
    struct wire_writer measure = {.size = sizeof(struct wire_header) + WIRE_MAX_RELEASES * sizeof(uint32_t) +
                                          sizeof(struct wire_submit) + sizeof name};
    struct wire_writer one_tensor = {0};
    wire_put_tensor(&one_tensor, &tensor, (struct wire_place){0});
    for (int i = 0; i < IMUX_MAX_TENSORS; i++) {
        measure.size += MAX(one_tensor.size, 2 * sizeof name + sizeof(uint32_t)); /* an input, or a link */
        wire_put_string(&measure, name);
    }
    ck_assert_uint_le(measure.size, WIRE_MAX_RECORD);
}
END_TEST

START_TEST(shapes_that_overflow_are_refused_even_when_empty)
{
    size_t size;
    imux_tensor tensor = {.dtype = IMUX_FLOAT32, .rank = 3, .shape = {0, INT64_C(1) << 40, INT64_C(1) << 40}};
    assert_fails(tensor_size(&tensor, &size, &error), IMUX_INVALID_ARGUMENT, "too large");
}
END_TEST

START_TEST(text_keeps_characters_and_escapes_the_rest)
{
    char out[64];
    text_escape(out, sizeof out, "é日🙂\x1b[2J\xc2\x9b\xff\xed\xa0\x80\xc0\xaf");
    ck_assert_str_eq(out, "é日🙂\\x1b[2J\\xc2\\x9b\\xff\\xed\\xa0\\x80\\xc0\\xaf");
    ck_assert(text_is_printable(out) && !text_is_printable("a\tb"));
    text_escape(out, 5, "é日");
    ck_assert_str_eq(out, "é");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("wire");
    TCase *tests = tcase_create("format");
    tcase_set_timeout(tests, 60);
    tcase_add_test(tests, a_ring_keeps_records_whole_and_in_order_as_it_wraps_and_fills);
    tcase_add_test(tests, a_ring_with_a_bad_position_or_size_is_corrupt);
    tcase_add_test(tests, a_tensor_survives_the_wire_and_every_cut_of_it_is_noticed);
    tcase_add_test(tests, the_largest_request_within_the_limits_fits_a_record);
    tcase_add_test(tests, shapes_that_overflow_are_refused_even_when_empty);
    tcase_add_test(tests, text_keeps_characters_and_escapes_the_rest);
    suite_add_tcase(suite, tests);
    return suite;
}
