/* The kernels' conversions and the reference's were written apart, so each checks the other. */
#include "kernels/common/scalar.h"
#include "kernels/common/divisor.h"
#include "tests/support/check.h"
#include "verify/number.h"

static const bsk_dtype halves[] = {BSK_F16, BSK_BF16};

TEST(known_values) {
    assert_true(f16_to_float(0x3C00) == 1 && f16_to_float(0xFBFF) == -65504 &&
                f16_to_float(1) == 0x1p-24);
    assert_true(bf16_to_float(0x3F80) == 1 && isinf(f16_to_float(0x7C00)));
    assert_true(float_to_f16(65519.9F) == 0x7BFF && float_to_f16(65520) == 0x7C00);
}

static void assert_rounds_alike(bsk_dtype dtype, float value) {
    assert_int_equal(float_to_half(value, dtype), number_encode(number_format(dtype), value));
}

TEST(every_half_and_every_tie) {
    for (size_t t = 0; t < COUNT_OF(halves); t++) {
        for (uint16_t bits = 0; bits < UINT16_MAX; bits++) {
            float value = half_to_float(bits, halves[t]);
            float next = half_to_float(bits + 1, halves[t]);
            if (isnan(value)) {
                uint16_t again = float_to_half(value, halves[t]);
                assert_true(isnan(number_load(&bits, halves[t])) &&
                            isnan(number_load(&again, halves[t])));
                continue;
            }
            assert_true(value == number_load(&bits, halves[t]));
            float tie = isfinite(next) ? value + (next - value) / 2 : value;
            assert_rounds_alike(halves[t], value);
            assert_rounds_alike(halves[t], tie);
            assert_rounds_alike(halves[t], nextafterf(tie, 0));
            assert_rounds_alike(halves[t], nextafterf(tie, INFINITY));
        }
    }
}

TEST(every_e4m3_and_e2m1_and_every_tie) {
    assert_true(e4m3_to_float(0x7E) == 448 && e4m3_to_float(0x81) == -0x1p-9 &&
                isnan(e4m3_to_float(0xFF)));
    assert_true(e2m1_to_float(1) == 0.5 && e2m1_to_float(5) == 3 && e2m1_to_float(15) == -6);
    assert_true(float_to_e4m3(1e9F) == 0x7E && float_to_e2m1(-1e9F) == 15);
    for (uint8_t code = 0; code < 0x7E; code++) {
        float tie = (e4m3_to_float(code) + e4m3_to_float(code + 1)) / 2;
        assert_int_equal(float_to_e4m3(nextafterf(tie, 0)), code);
        assert_int_equal(float_to_e4m3(-tie), 0x80 + code + code % 2);
        tie = (e2m1_to_float(code % 7) + e2m1_to_float(code % 7 + 1)) / 2;
        assert_int_equal(float_to_e2m1(nextafterf(tie, 9)), code % 7 + 1);
        assert_int_equal(float_to_e2m1(tie), code % 7 + code % 7 % 2);
    }
}

TEST(a_divisor_is_exact_on_each_side_of_its_multiples) {
    for (int64_t value = 1; value <= INT32_MAX; value += 1 + value / 61) {
        for (int64_t times = INT32_MAX / value; times > 0; times = times * 2 / 3) {
            assert_int_equal(divide((int32_t)(times * value), divisor_of(value)), times);
            assert_int_equal(divide((int32_t)(times * value - 1), divisor_of(value)), times - 1);
        }
        assert_int_equal(divide(INT32_MAX, divisor_of(value)), INT32_MAX / value);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(known_values),
        cmocka_unit_test(a_divisor_is_exact_on_each_side_of_its_multiples),
        cmocka_unit_test(every_half_and_every_tie),
        cmocka_unit_test(every_e4m3_and_e2m1_and_every_tie),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
