/* A tile's registers, against the tensor cores' own tables: from a thread's nibble to its element.
 */
#include "kernels/formats/mxfp4/codec.h"
#include "kernels/formats/sparse24/codec.h"
#include "tests/support/check.h"

enum { THREADS = 128 };

TEST(the_places_of_2_4_are_where_wgmma_wants_them) {
    for (int i = 0; i < THREADS * 8; i++) {
        int thread = i / 8;
        int nibble = i % 8;
        int row = thread / 32 * 16 + thread % 32 / 4;
        int q = thread % 4;
        int half_col = 32 * (q >> 1) + 16 * (q & 1) + 4 * (nibble % 4); /* q >> 1 is the selector */
        assert_int_equal(sparse24_nibble(BSK_F16, row + 8 * (nibble / 4), half_col / 4), i);
        for (int word = 0; word < 2; word++)
            assert_int_equal(sparse24_nibble(BSK_I8, row + 8 * (q & 1),
                                             (64 * word + 32 * (q >> 1) + 4 * nibble) / 4),
                             (thread * 2 + word) * 8 + nibble);
    }
}

TEST(every_four_has_valid_places_with_its_non_zeros_among_them) {
    for (unsigned mask = 0; mask < 16; mask++) {
        const element four[] = {mask & 1, mask & 2, mask & 4, mask & 8};
        unsigned places = sparse24_places(four, BSK_E4M3);
        unsigned kept = 1U << places % 4 | 1U << places / 4;
        assert_true(places % 4 < places / 4);
        assert_int_equal(count_bits(kept & mask), min64(count_bits(mask), 2));
    }
}

/* The row and the column of a thread's nth register of a K block, and of that one's two codes. */
static int row_of(int thread, int reg) {
    return thread / 32 * 16 + thread % 32 / 4 + 8 * (reg & 1);
}

static int col_of(int thread, int k_block, int reg, int code) {
    return 16 * k_block + 8 * (reg >> 1) + thread % 4 * 2 + code;
}

TEST(nvfp4_codes_are_in_the_order_of_an_a_fragment) {
    for (int i = 0; i < THREADS * K_BLOCKS * 8; i++)
        assert_int_equal(
            nvfp4_code_index(row_of(i / 32, i % 4), col_of(i / 32, i / 8 % 4, i % 4, i / 4 % 2)),
            i);
}

TEST(kept_4_bit_codes_and_8_bit_codes_are_in_that_order_too) {
    for (int i = 0; i < THREADS * 16; i++)
        assert_int_equal(grouped_code_nibble(row_of(i / 16, i % 4),
                                             col_of(i / 16, i / 8 % 2, i % 4, i / 4 % 2), 2),
                         i);
    for (int i = 0; i < THREADS * 32; i++) {
        int thread = i / 16 % THREADS;
        int reg = i / 4 % 2 * 2 + i % 2;
        int k_block = i / 2048 * 2 + i / 8 % 2;
        assert_int_equal(
            grouped_code_byte(row_of(thread, reg), col_of(thread, k_block, reg, i / 2 % 2)), i);
    }
}

TEST(a_quad_has_the_scales_of_its_two_rows_together) {
    for (int i = 0; i < 2 * COARSE_STRIP; i++) {
        int row = row_of(i % COARSE_STRIP / 2 * 4, i % 2);
        assert_int_equal(grouped_scale_index(2, row, i / COARSE_STRIP * 32), i);
        assert_int_equal(grouped_scale_index(1, row, i / COARSE_STRIP * 32), i % COARSE_STRIP);
        assert_int_equal(mxfp4_scale_byte(row_of(i / 4 * 4, i % 2), i / 2 % 2 * 32), 2048 + i);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_places_of_2_4_are_where_wgmma_wants_them),
        cmocka_unit_test(every_four_has_valid_places_with_its_non_zeros_among_them),
        cmocka_unit_test(nvfp4_codes_are_in_the_order_of_an_a_fragment),
        cmocka_unit_test(kept_4_bit_codes_and_8_bit_codes_are_in_that_order_too),
        cmocka_unit_test(a_quad_has_the_scales_of_its_two_rows_together),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
