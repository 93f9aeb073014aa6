/* Elements as doubles. */
#include <math.h>

#include "broker/executor/element.h"
#include "shared/util/util.h"
#include "tests/fixtures/support/test.h"

static const struct {
    imux_dtype dtype;
    double value;
    uint64_t bits;
} exact[] = {
    {IMUX_FLOAT16, 1, 0x3c00},    {IMUX_FLOAT16, -65504, 0xfbff},
    {IMUX_FLOAT16, 0x1p-24, 1},   {IMUX_FLOAT16, INFINITY, 0x7c00},
    {IMUX_BFLOAT16, -2, 0xc000},  {IMUX_FLOAT32, -INFINITY, 0xff800000},
    {IMUX_INT8, -128, 0x80},      {IMUX_UINT16, 65535, 0xffff},
    {IMUX_INT64, -1, UINT64_MAX}, {IMUX_BOOL, 1, 1},
};

START_TEST(a_value_has_the_bits_of_its_type)
{
    uint64_t bits = 0;
    ck_assert(element_set(exact[_i].dtype, &bits, 0, exact[_i].value));
    ck_assert_uint_eq(bits, exact[_i].bits);
    ck_assert(element_get(exact[_i].dtype, &bits, 0) == exact[_i].value);
}
END_TEST

static const struct {
    imux_dtype dtype;
    double value;
} impossible[] = {
    {IMUX_FLOAT16, 65520}, {IMUX_FLOAT32, 1e39}, {IMUX_INT8, 128},       {IMUX_UINT8, -1},
    {IMUX_INT32, 0.5},     {IMUX_BOOL, 2},       {IMUX_INT64, INFINITY}, {IMUX_UINT64, -1},
};

START_TEST(a_value_that_the_type_cannot_hold_is_refused)
{
    ck_assert(!element_set(impossible[_i].dtype, &(uint64_t){0}, 0, impossible[_i].value));
}
END_TEST

START_TEST(every_16_bit_float_is_the_nearest_to_what_is_close_to_it)
{
    imux_dtype dtype = _i ? IMUX_BFLOAT16 : IMUX_FLOAT16;
    for (uint32_t pattern = 0; pattern <= UINT16_MAX; pattern++) {
        uint16_t bits[] = {(uint16_t)pattern, 0, 0};
        double value = element_get(dtype, bits, 0);
        element_set(dtype, bits, 1, value * (1 - 1e-5));
        element_set(dtype, bits, 2, value * (1 + 1e-5));
        if (!isnan(value) && (bits[1] != pattern || bits[2] != pattern))
            ck_abort_msg("%#x came back as %#x and %#x", pattern, bits[1], bits[2]);
    }
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("element");
    TCase *tests = tcase_create("element");
    tcase_set_timeout(tests, 30);
    suite_add_tcase(suite, tests);
    tcase_add_loop_test(tests, a_value_has_the_bits_of_its_type, 0, COUNT_OF(exact));
    tcase_add_loop_test(tests, a_value_that_the_type_cannot_hold_is_refused, 0, COUNT_OF(impossible));
    tcase_add_loop_test(tests, every_16_bit_float_is_the_nearest_to_what_is_close_to_it, 0, 2);
    return suite;
}
