/* The table of cases on 2:4, FP8, INT8 and NVFP4 weights. */
#include "tests/support/gemm_cases.h"

enum { RANDOM_CASES = 300 };

static struct memory_target target;

static const struct weight_format weight_formats[] = {
    {WEIGHT_DENSE, {.sparsity = GIVEN_2_4}},
    {WEIGHT_BSR, {.sparsity = PRUNED_TO_2_4}},
    {WEIGHT_DENSE, {BSK_E4M3, .w_scales = ROW_SCALES, ONE_SCALE}},
    {WEIGHT_BSR, {BSK_E4M3, .w_scales = BLOCK_SCALES, BLOCK_SCALES}},
    {WEIGHT_BSR, {BSK_E4M3, GIVEN_2_4, .w_scales = ONE_SCALE, ROW_SCALES}},
    {WEIGHT_BSR, {BSK_I8, .w_scales = ROW_SCALES, ROW_SCALES}},
    {WEIGHT_DENSE, {BSK_I8, PRUNED_TO_2_4, .quantised = true, .x_scales = ROW_SCALES}},
    {WEIGHT_DENSE, {BSK_NVFP4, .w_scales = ROW_SCALES}},
};

TEST(table_case) {
    struct gemm_case shape = *(const struct gemm_case *)*state;
    shape.stays_sparse = true;
    for (size_t i = 0; i < COUNT_OF(weight_formats); i++) {
        shape.weight = weight_formats[i].weight;
        shape.format = weight_formats[i].format;
        run_format_case(target, shape, i);
    }
}

static struct format_case random_format(struct random *random) {
    static const bsk_dtype types[] = {BSK_NO_DTYPE, BSK_E4M3, BSK_E4M3, BSK_I8, BSK_NVFP4};
    struct format_case format = {types[random_below(random, COUNT_OF(types))]};
    if (!format.dtype || (format.dtype != BSK_NVFP4 && random_below(random, 2)))
        format.sparsity = random_below(random, 2) ? GIVEN_2_4 : PRUNED_TO_2_4;
    format.quantised = format.dtype && random_below(random, 3) == 0;
    if (format.dtype && !format.quantised)
        format.w_scales = (enum scaling)random_below(
            random, format.dtype == BSK_E4M3 && !format.sparsity ? 4 : 3);
    if (dtype_is_8_bit(format.dtype))
        format.x_scales =
            (enum scaling)random_below(random, format.w_scales == BLOCK_SCALES ? 4 : 3);
    return format;
}

TEST(random_cases) {
    struct random random = {3};
    for (uint64_t seed = 0; seed < RANDOM_CASES; seed++) {
        struct gemm_case shape = random_case(&random);
        shape.format = random_format(&random);
        if (shape.weight == WEIGHT_IN_BUFFER || shape.format.dtype == BSK_NVFP4)
            shape.weight = WEIGHT_DENSE;
        if (shape.format.dtype && (!shape.format.w_scales || !shape.format.x_scales) &&
            shape.out == BSK_F16)
            shape.out = BSK_BF16; /* unscaled codes have sums that F16 cannot hold */
        run_format_case(target, shape, seed);
    }
}

TEST(the_check_notices_a_wrong_scale) {
    const struct gemm_case shape = {USUAL, F16,
                                    .format = {BSK_I8, .w_scales = ROW_SCALES, ROW_SCALES}};
    struct gemm_problem problem;
    assert_works(gemm_problem_create(target, &shape, 1, &problem, &error));
    problem.job.x_scales.stride[1] = 0;
    assert_ok(bsk_run(target.client, &problem.job.job));
    assert_fails(gemm_problem_check(&problem, 1, &error), BSK_SYSTEM, "should be");
    gemm_problem_destroy(&problem);
}

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_cases),
        cmocka_unit_test(the_check_notices_a_wrong_scale),
    };
    return run_with_table(table_case, tests, COUNT_OF(tests), &target);
}
