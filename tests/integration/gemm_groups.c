/* The table of cases on INT4, MXFP4, int8a16 and fp8a16 weights. */
#include "tests/support/gemm_cases.h"

enum { RANDOM_CASES = 200 };

static struct memory_target target;

static const struct weight_format grouped_formats[] = {
    {WEIGHT_DENSE, {BSK_INT4}},
    {WEIGHT_DENSE, {BSK_INT4, .group_size = 32, .zero_points = true}},
    {WEIGHT_BSR, {BSK_INT4, .quantised = true, .group_size = 64, .zero_points = true}},
    {WEIGHT_DENSE, {BSK_INT4, GIVEN_2_4, .group_size = BSK_WHOLE_ROW, .zero_points = true}},
    {WEIGHT_BSR, {BSK_INT4, PRUNED_TO_2_4, .quantised = true}},
    {WEIGHT_DENSE, {BSK_MXFP4, .w_scales = ROW_SCALES}},
    {WEIGHT_BSR, {BSK_I8_A16}},
    {WEIGHT_DENSE, {BSK_I8_A16, .group_size = 32, .zero_points = true}},
    {WEIGHT_DENSE, {BSK_E4M3_A16, .w_scales = BLOCK_SCALES}},
};

/* To save time, the formats take turns on a cpu device. */
TEST(table_case) {
    static size_t turn;
    size_t step = backend_is_gpu() ? 1 : COUNT_OF(grouped_formats);
    struct gemm_case shape = *(const struct gemm_case *)*state;
    shape.stays_sparse = true;
    for (size_t i = ++turn % step; i < COUNT_OF(grouped_formats); i += step) {
        shape.weight = grouped_formats[i].weight;
        shape.format = grouped_formats[i].format;
        run_format_case(target, shape, i);
    }
}

static struct format_case random_format(struct random *random) {
    static const bsk_dtype types[] = {BSK_INT4,  BSK_INT4,   BSK_INT4,
                                      BSK_MXFP4, BSK_I8_A16, BSK_E4M3_A16};
    static const int64_t sizes[] = {0, 32, 64, 128, BSK_WHOLE_ROW};
    struct format_case format = {types[random_below(random, COUNT_OF(types))]};
    format.quantised = random_below(random, 2);
    if (!format.quantised)
        format.w_scales = (enum scaling)(1 + random_below(random, 3));
    if (format.dtype == BSK_INT4 && random_below(random, 2))
        format.sparsity = random_below(random, 2) ? GIVEN_2_4 : PRUNED_TO_2_4;
    if (format.dtype == BSK_INT4 || format.dtype == BSK_I8_A16) {
        format.group_size = sizes[random_below(random, COUNT_OF(sizes))];
        format.zero_points = random_below(random, 2);
    }
    return format;
}

TEST(random_cases) {
    struct random random = {4};
    for (uint64_t seed = 0; seed < RANDOM_CASES; seed++) {
        struct gemm_case shape = random_case(&random);
        shape.format = random_format(&random);
        if (shape.weight == WEIGHT_IN_BUFFER || values_dtype(&shape) == BSK_U8)
            shape.weight = WEIGHT_DENSE;
        run_format_case(target, shape, seed);
    }
}

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest tests[] = {cmocka_unit_test(random_cases)};
    return run_with_table(table_case, tests, COUNT_OF(tests), &target);
}
