/* What 2:4 and quantised weights promise, and what they refuse. */
#include "client/bskctl/tune/choices.h"
#include "tests/support/daemon.h"
#include "verify/number.h"

#include <math.h>

static struct memory_target target;

#define F16_ONE 0x3C00
#define F16_MINUS_ZERO 0x8000

static bsk_status create(bsk_weight_spec spec) {
    bsk_weight weight;
    bsk_status status = bsk_weight_create(target.client, &spec, &weight);
    return status ? status : bsk_weight_close(target.client, weight);
}

static bsk_weight_spec dense_as(bsk_tensor values, bsk_dtype dtype, uint32_t flags) {
    bsk_weight_spec spec = bsk_dense_spec(values);
    spec.dtype = dtype;
    spec.flags = flags;
    return spec;
}

static struct guarded_tensor matrix(bsk_dtype dtype, int64_t rows, int64_t cols) {
    struct guarded_tensor guarded;
    assert_works(guarded_create(target, dtype, 2, (int64_t[]){rows, cols}, (struct placement){0},
                                &guarded, &error));
    return guarded;
}

/* In FP32. It destroys x. */
static struct guarded_tensor multiply(struct guarded_tensor *x, bsk_weight_spec spec,
                                      int64_t features) {
    struct guarded_tensor y = matrix(BSK_F32, x->host.shape[0], features);
    bsk_gemm job = bsk_gemm_job((bsk_weight){0}, x->shared, y.shared);
    assert_works(guarded_upload(x, &error) && guarded_upload(&y, &error));
    assert_ok(bsk_weight_create(target.client, &spec, &job.weight));
    assert_ok(bsk_run(target.client, &job.job));
    assert_works(guarded_refresh(&y, "y", &error));
    assert_ok(bsk_weight_close(target.client, job.weight));
    guarded_destroy(x);
    return y;
}

static struct guarded_tensor identity(bsk_dtype dtype, int64_t side) {
    struct guarded_tensor x = matrix(dtype, side, side);
    for (int64_t i = 0; i < side * side; i++)
        number_store(guarded_at(&x, 0, 0, i / side, i % side), dtype, i / side == i % side);
    return x;
}

TEST(the_first_place_that_is_not_2_4_is_named) {
    static uint16_t values[2][200][300];
    bsk_weight_spec spec =
        dense_as(bsk_array(values, BSK_F16, 3, (int64_t[]){2, 200, 300}), 0, BSK_WEIGHT_2_4);
    for (int i = 0; i < 4; i++)
        values[0][0][i] = i < 2 ? F16_ONE : F16_MINUS_ZERO;
    assert_ok(create(spec));
    for (int i = 1; i < 4; i++)
        values[1][131][4 + i] = values[1][130][296 + i] = 1;
    assert_refused(create(spec), BSK_INVALID, "matrix 1: row 130, column 299 is a third non-zero");
    spec.flags = BSK_WEIGHT_PRUNE;
    assert_ok(create(spec));
}

TEST(blocks_that_share_four_columns_are_checked_together) {
    const uint16_t values[] = {F16_ONE, F16_ONE, F16_ONE};
    int32_t columns[] = {21, 22, 24};
    bsk_weight_spec spec =
        bsk_bsr_spec(1, 40, bsk_vector((int32_t[]){0, 3}, BSK_I32, 2),
                     bsk_vector(columns, BSK_I32, 3), bsk_vector(values, BSK_F16, 3));
    spec.flags = BSK_WEIGHT_2_4;
    assert_ok(create(spec));
    columns[2] = 20;
    assert_refused(create(spec), BSK_INVALID, "row 0, column 22");
}

TEST(pruning_keeps_the_largest_and_of_equals_the_first) {
    const int8_t given[] = {1, -128, 127, 3, 5, 5, -5, 5, 2, 1, 1, 2, 0, 0, 0, -1};
    const int8_t kept[] = {0, -128, 127, 0, 5, 5, 0, 0, 2, 0, 0, 2, 0, 0, 0, -1};
    struct guarded_tensor x = identity(BSK_I8, 16);
    struct guarded_tensor y =
        multiply(&x, dense_as(bsk_matrix(given, BSK_I8, 1, 16), 0, BSK_WEIGHT_PRUNE), 1);
    for (int i = 0; i < 16; i++)
        assert_true(guarded_get(&y, 0, 0, i, 0) == kept[i]);
    guarded_destroy(&y);
}

TEST(nvfp4_is_exact_for_every_finite_scale) {
    uint8_t scales[256];
    const uint8_t codes[] = {0x10, 0x32, 0x54, 0x76, 0x98, 0xBA, 0xDC, 0xFE};
    bsk_weight_spec spec = dense_as(bsk_matrix(codes, BSK_U8, 256, 8), BSK_NVFP4, 0);
    spec.values.stride[0] = 0;
    spec.block_scales = bsk_matrix(scales, BSK_U8, 256, 1);
    for (int i = 0; i < 256; i++)
        scales[i] = (uint8_t)(i % 128 == 127 ? 0 : i);
    for (bsk_dtype dtype = BSK_F16; dtype <= BSK_BF16; dtype++) {
        struct guarded_tensor x = identity(dtype, 16);
        struct guarded_tensor y = multiply(&x, spec, 256);
        for (int i = 0; i < 16 * 256; i++)
            assert_true(guarded_get(&y, 0, 0, i % 16, i / 16) ==
                        e2m1_decode((uint8_t)(i % 16)) * e4m3_decode(scales[i / 16]));
        guarded_destroy(&y);
    }
    scales[200] = 0xFF;
    assert_refused(create(spec), BSK_INVALID, "NaN at row 200");
}

/* Checks each element of a weight of one row, with both types of x. */
static void assert_row_is(bsk_weight_spec spec, int depth, const double *in_f16,
                          const double *in_bf16) {
    for (bsk_dtype dtype = BSK_F16; dtype <= BSK_BF16; dtype++) {
        struct guarded_tensor x = identity(dtype, depth);
        struct guarded_tensor y = multiply(&x, spec, 1);
        const double *wanted = dtype == BSK_F16 ? in_f16 : in_bf16;
        for (int i = 0; i < depth; i++)
            if (guarded_get(&y, 0, 0, i, 0) != wanted[i])
                fail_test("column %d is %a, not %a", i, guarded_get(&y, 0, 0, i, 0), wanted[i]);
        guarded_destroy(&y);
    }
}

TEST(int4_rounds_its_scales_and_products_to_the_type_of_x) {
    const uint8_t codes[49] = {0x0F, [16] = 0x70, [32] = 0xFF, [48] = 0x3F};
    const float scales[] = {0x1.004p100F, -0x1.02p90F, 0, 0x1p80F};
    double in_f16[98] = {0x1.e08p103, [33] = -0x1.c38p92, [96] = 0x1.8p83};
    double in_bf16[98] = {0x1.ep103, [33] = -0x1.c4p92, [96] = 0x1.8p83};
    bsk_weight_spec spec = dense_as(bsk_matrix(codes, BSK_U8, 1, 49), BSK_INT4, 0);
    spec.group_size = 32;
    spec.block_scales = bsk_matrix(scales, BSK_F32, 1, 4);
    spec.zero_points = bsk_matrix((uint8_t[]){0, 0, 9, 3}, BSK_U8, 1, 4);
    assert_row_is(spec, 98, in_f16, in_bf16);
}

TEST(u8_codes_of_int8a16_count_from_128) {
    const double wanted[] = {-64, 0, 63.5};
    bsk_weight_spec spec =
        dense_as(bsk_matrix((uint8_t[]){0, 128, 255}, BSK_U8, 1, 3), BSK_I8_A16, 0);
    spec.scales = bsk_vector((float[]){0.5F}, BSK_F32, 1);
    assert_row_is(spec, 3, wanted, wanted);
}

/* The first block has the largest scale, but only zeros. The last is 2^-19 of the second. */
TEST(mxfp4_rounds_a_block_that_is_far_smaller_than_its_row) {
    const uint8_t codes[64] = {0x80, [16] = 0xF1, [32] = 0x71, [48] = 0x71};
    const double wanted[128] = {[32] = 0.5, -6, [64] = 0x1p-18, 0x6p-17, [97] = 0x6p-19};
    bsk_weight_spec spec = dense_as(bsk_matrix(codes, BSK_U8, 1, 64), BSK_MXFP4, 0);
    spec.block_scales = bsk_matrix((uint8_t[]){254, 127, 110, 108}, BSK_U8, 1, 4);
    assert_row_is(spec, 128, wanted, wanted);
}

TEST(quantising_keeps_zero_and_the_ends_of_a_group) {
    const double wanted[][4] = {{8, 0, -7, 1}, {-8, 0, 7, 1}, {-3, 0, 12, 1}};
    for (size_t i = 0; i < COUNT_OF(wanted); i++) {
        uint16_t values[4];
        for (int k = 0; k < 4; k++)
            number_store(&values[k], BSK_F16, i < 2 ? wanted[i][k] : wanted[i][k] * (1 - 0x1p-10));
        assert_row_is(dense_as(bsk_matrix(values, BSK_F16, 1, 4), BSK_INT4,
                               i < 2 ? 0 : BSK_WEIGHT_ZERO_POINTS),
                      4, wanted[i], wanted[i]);
    }
}

TEST(parts_keep_their_own_scales_and_zero_points) {
    bsk_weight_spec parts[2];
    const uint8_t zero_points[] = {1, 2, 16};
    const float scales[] = {2, -3};
    for (int i = 0; i < 2; i++) {
        parts[i] = dense_as(bsk_matrix("\x05", BSK_U8, 1, 1), BSK_INT4, 0);
        parts[i].group_size = BSK_WHOLE_ROW;
        parts[i].block_scales = bsk_matrix(&scales[i], BSK_F32, 1, 1);
        parts[i].zero_points = bsk_matrix(&zero_points[i], BSK_U8, 1, 1);
    }
    const bsk_weight_spec *specs[] = {&parts[0], &parts[1]};
    struct guarded_tensor x = identity(BSK_BF16, 2);
    struct guarded_tensor y = matrix(BSK_F32, 2, 2);
    bsk_gemm job = bsk_gemm_job((bsk_weight){0}, x.shared, y.shared);
    assert_works(guarded_upload(&x, &error) && guarded_upload(&y, &error));
    assert_ok(bsk_weight_concatenate(target.client, specs, 2, &job.weight));
    assert_ok(bsk_run(target.client, &job.job));
    assert_works(guarded_refresh(&y, "y", &error));
    assert_memory_equal(y.host.data, ((float[]){8, -9, -2, 6}), 4 * sizeof(float));
    assert_ok(bsk_weight_close(target.client, job.weight));
    guarded_destroy(&x);
    guarded_destroy(&y);

    parts[1].zero_points = bsk_matrix(&zero_points[2], BSK_U8, 1, 1);
    assert_refused(bsk_weight_concatenate(target.client, specs, 2, &job.weight), BSK_INVALID,
                   "row 1, column 0 of zero_points is more than 15");
    parts[1].group_size = 32;
    assert_refused(bsk_weight_concatenate(target.client, specs, 2, &job.weight), BSK_INVALID,
                   "part 1: its columns, types, flags, groups");
}

TEST(groups_and_zero_points_that_do_not_suit) {
    static const uint16_t zeros[4 * 64];
    bsk_weight_spec spec = dense_as(bsk_matrix(zeros, BSK_F16, 4, 64), BSK_INT4, 0);
    spec.group_size = 16;
    assert_refused(create(spec), BSK_UNSUPPORTED,
                   "group_size is 16; for this int4 weight it must be 0 (the default), 128, 64, 32 "
                   "or -1 (a whole row)");
    spec.dtype = BSK_NVFP4;
    assert_refused(create(spec), BSK_UNSUPPORTED, "it must be 0");
    spec = dense_as(spec.values, BSK_MXFP4, BSK_WEIGHT_ZERO_POINTS);
    assert_refused(create(spec), BSK_UNSUPPORTED, "zero points are not offered in mxfp4");
    spec.dtype = BSK_INT4;
    spec.zero_points = bsk_matrix(zeros, BSK_U8, 4, 2);
    assert_refused(create(spec), BSK_INVALID, "zero_points go with codes in u8");
    spec.values.dtype = BSK_U8;
    assert_refused(create(spec), BSK_INVALID, "int4 codes need block_scales");
    spec.block_scales = bsk_matrix((float[]){1, 1, 1e38F, 1}, BSK_F32, 4, 1);
    assert_refused(create(spec), BSK_INVALID, "zero_points is [4, 2]; it must be [4, 1]");
    spec.zero_points = (bsk_tensor){0};
    assert_refused(create(spec), BSK_INVALID, "give zero_points");
    spec.flags = BSK_WEIGHT_2_4;
    assert_refused(create(spec), BSK_INVALID, "row 0, column 2 is a third non-zero");
    spec.flags = 0;
    spec.scales = bsk_vector((float[]){1000}, BSK_F32, 1);
    assert_refused(create(spec), BSK_INVALID, "at row 2; times the row's block scales");
    spec = bsk_bsr_spec(1, 2, bsk_vector(zeros, BSK_I32, 2), bsk_vector(NULL, BSK_I32, 0),
                        bsk_vector(NULL, BSK_U8, 0));
    spec.dtype = BSK_INT4;
    assert_refused(create(spec), BSK_UNSUPPORTED, "BSR is not offered with int4 codes");
}

/* The sum climbs to 2^30, far past what FP32 holds exactly, and comes back to one term. */
TEST(int8_sums_are_exact_up_to_the_longest_row) {
    enum { DEPTH = (1 << 17) - 1 };
    static int8_t values[DEPTH + 1];
    struct guarded_tensor x = matrix(BSK_I8, 1, DEPTH);
    struct random random = {1};
    int8_t *token = x.host.data;
    for (int i = 0; i < DEPTH / 2; i++) {
        token[i] = token[DEPTH / 2 + i] = (int8_t)(120 + random_below(&random, 8));
        values[i] = 127;
        values[DEPTH / 2 + i] = -127;
    }
    token[DEPTH - 1] = values[DEPTH - 1] = 3;
    struct guarded_tensor y = multiply(&x, bsk_dense_spec(bsk_matrix(values, BSK_I8, 1, DEPTH)), 1);
    assert_true(guarded_get(&y, 0, 0, 0, 0) == 9);
    guarded_destroy(&y);
    assert_refused(create(bsk_dense_spec(bsk_matrix(values, BSK_I8, 1, DEPTH + 1))), BSK_LIMIT,
                   "at most 131071 columns");
}

enum { FP8_TOKENS = 144, FP8_FEATURES = 32, FP8_DEPTH = 8192 };

/* The root of the mean square. */
static double error_of(bsk_gemm job, const struct guarded_tensor *y, const double *exact) {
    double squares = 0;
    assert_ok(bsk_run(target.client, &job.job));
    assert_works(guarded_refresh(y, "y", &error));
    for (int i = 0; i < job.y.shape[0] * FP8_FEATURES; i++)
        squares += pow(((const float *)y->host.data)[i] - exact[i], 2);
    return sqrt(squares / (double)tensor_elements(&job.y));
}

/* No term is negative, so a narrow sum would lose more and more of each. */
static void make_fp8_operands(const struct guarded_tensor *x, const struct guarded_tensor *w,
                              bool sparse, double *exact) {
    struct random random = {1};
    uint8_t *tokens = x->host.data;
    uint8_t *rows = w->host.data;
    const float *value = number_table(BSK_E4M3);
    for (int i = 0; i < FP8_TOKENS * FP8_DEPTH; i++)
        tokens[i] = e4m3_encode(fabs(random_normal(&random)));
    for (int i = 0; i < FP8_FEATURES * FP8_DEPTH; i++)
        rows[i] = sparse && i % 2 ? 0 : e4m3_encode(fabs(random_normal(&random)));
    for (int i = 0; i < FP8_TOKENS * FP8_FEATURES; i++) {
        exact[i] = 0;
        for (int k = 0; k < FP8_DEPTH; k++)
            exact[i] += value[tokens[i / FP8_FEATURES * FP8_DEPTH + k]] *
                        value[rows[i % FP8_FEATURES * FP8_DEPTH + k]];
    }
    assert_works(guarded_upload(x, &error));
}

TEST(fp8_sums_are_as_good_as_those_of_cublaslt) {
    static double exact[FP8_TOKENS * FP8_FEATURES];
    struct guarded_tensor x = matrix(BSK_E4M3, FP8_TOKENS, FP8_DEPTH);
    struct guarded_tensor w = matrix(BSK_E4M3, FP8_FEATURES, FP8_DEPTH);
    struct guarded_tensor y = matrix(BSK_F32, FP8_TOKENS, FP8_FEATURES);
    for (int sparse = 0; sparse < 2; sparse++) {
        bsk_gemm job = bsk_gemm_job((bsk_weight){0}, x.shared, y.shared);
        bsk_weight_spec spec = bsk_dense_spec(w.host);
        struct choices choices;
        make_fp8_operands(&x, &w, sparse, exact);
        assert_works(guarded_upload(&y, &error));
        assert_ok(bsk_weight_create(target.client, &spec, &job.weight));
        assert_works(choices_force(target.client, job.weight, "cublas", &error));
        double peer = error_of(job, &y, exact);

        spec.flags = sparse ? BSK_WEIGHT_2_4 : 0;
        assert_ok(bsk_weight_create(target.client, &spec, &job.weight));
        assert_works(choices_get(target.client, job.weight, &choices, &error));
        for (size_t i = 0; i < choices.candidate_count; i++) {
            assert_works(choices_force(target.client, job.weight, choices.candidates[i], &error));
            double ours = error_of(job, &y, exact);
            if (ours > 1.1 * peer)
                fail_test("%s has an error of %g, and cuBLASLt of %g", choices.candidates[i], ours,
                          peer);
        }
    }
    guarded_destroy(&x);
    guarded_destroy(&w);
    guarded_destroy(&y);
}

TEST(an_fp8_nan_is_not_hidden) {
    uint8_t codes[] = {0x38, 0x38, 0, 0, 0x7F, 0x38, 0, 0};
    for (int sparse = 0; sparse < 2; sparse++) {
        struct guarded_tensor x = matrix(BSK_E4M3, 2, 4);
        memcpy(x.host.data, codes, sizeof codes);
        struct guarded_tensor y = multiply(
            &x, dense_as(bsk_matrix(codes, BSK_E4M3, 2, 4), 0, sparse ? BSK_WEIGHT_2_4 : 0), 2);
        const float *got = y.host.data;
        assert_true(got[0] == 2 && isnan(got[1]) && isnan(got[2]));
        guarded_destroy(&y);
    }
}

TEST(each_format_takes_the_bits_it_should) {
    const struct {
        enum weight_kind weight;
        struct format_case format;
        double bits; /* of each element of the whole matrix */
    } cases[] = {
        {WEIGHT_DENSE, {.sparsity = GIVEN_2_4}, 9},
        {WEIGHT_BSR, {.sparsity = GIVEN_2_4}, 9 / 4.0},
        {WEIGHT_DENSE, {BSK_E4M3, GIVEN_2_4}, 5},
        {WEIGHT_DENSE, {BSK_I8}, 8},
        {WEIGHT_BSR, {BSK_E4M3}, 8 / 4.0},
        {WEIGHT_DENSE, {BSK_NVFP4, .quantised = true}, 4.5},
        {WEIGHT_DENSE, {BSK_INT4}, 4.25},
        {WEIGHT_DENSE, {BSK_INT4, .group_size = 32, .zero_points = true}, 4.625},
        {WEIGHT_DENSE, {BSK_INT4, .group_size = BSK_WHOLE_ROW}, 4},
        {WEIGHT_DENSE, {BSK_INT4, GIVEN_2_4}, 3.25},
        {WEIGHT_DENSE, {BSK_MXFP4}, 4.25},
        {WEIGHT_DENSE, {BSK_I8_A16}, 8},
        {WEIGHT_DENSE, {BSK_E4M3_A16, .w_scales = BLOCK_SCALES}, 8.25},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct gemm_case shape = {
            cases[i].weight,          1, 256, 4096, 128, 128, 0.25, .in = BSK_F16, .out = BSK_F32,
            .format = cases[i].format};
        struct gemm_problem problem;
        bsk_weight_info info = {sizeof info};
        assert_works(gemm_problem_create(target, &shape, 1, &problem, &error));
        assert_ok(bsk_weight_get_info(target.client, problem.job.weight, &info));
        assert_int_equal(info.dtype, shape.format.dtype ? shape.format.dtype : BSK_F16);
        assert_int_equal(info.flags, (shape.format.sparsity ? BSK_WEIGHT_2_4 : 0) |
                                         (shape.format.zero_points ? BSK_WEIGHT_ZERO_POINTS : 0));
        if (shape.format.group_size)
            assert_int_equal(info.group_size, shape.format.group_size);
        double bytes = cases[i].bits / 8 * 256 * 4096;
        assert_in_range(info.bytes, bytes, 1.01 * bytes);
        gemm_problem_destroy(&problem);
    }
}

TEST(formats_that_are_not_offered) {
    static const uint16_t zeros[4 * 32];
    const bsk_tensor half = bsk_matrix(zeros, BSK_F16, 4, 32);
    const bsk_tensor one_scale = bsk_matrix(zeros, BSK_F32, 1, 1);
    assert_refused(create(dense_as(half, BSK_BF16, 0)), BSK_UNSUPPORTED,
                   "in bf16 is not made from values in f16");
    assert_refused(create(dense_as(bsk_matrix(zeros, BSK_I8, 4, 32), BSK_E4M3, 0)), BSK_UNSUPPORTED,
                   "values in i8");
    assert_refused(create(dense_as(half, BSK_NVFP4, BSK_WEIGHT_2_4)), BSK_UNSUPPORTED,
                   "2:4 is not offered in nvfp4");
    assert_refused(create(dense_as(bsk_matrix(zeros, BSK_U8, 4, 32), BSK_NVFP4, 0)), BSK_INVALID,
                   "need block_scales");

    bsk_weight_spec spec = bsk_bsr_spec(1, 1, bsk_vector(zeros, BSK_I32, 2),
                                        bsk_vector(NULL, BSK_I32, 0), bsk_vector(NULL, BSK_F16, 0));
    spec.dtype = BSK_NVFP4;
    assert_refused(create(spec), BSK_UNSUPPORTED, "BSR is not offered in nvfp4");
    spec = dense_as(half, BSK_I8, 0);
    spec.scales = one_scale;
    assert_refused(create(spec), BSK_INVALID, "quantised already");
    spec = dense_as(bsk_matrix(zeros, BSK_I8, 4, 32), 0, 0);
    spec.block_scales = one_scale;
    assert_refused(create(spec), BSK_UNSUPPORTED, "not offered with i8");
    spec.values.dtype = BSK_E4M3;
    assert_ok(create(spec));
    spec.flags = BSK_WEIGHT_2_4;
    assert_refused(create(spec), BSK_UNSUPPORTED, "not offered with 2:4");
}

TEST(bad_scales_and_values) {
    const int8_t codes[] = {100, 100, 1, 1};
    bsk_weight_spec spec = bsk_dense_spec(bsk_matrix(codes, BSK_E4M3, 2, 2));
    spec.scales = bsk_vector((float[]){1, INFINITY, 1}, BSK_F32, 3);
    assert_refused(create(spec), BSK_INVALID, "it must be [2, 1] or [1, 1]");
    spec.scales.shape[0] = 2;
    assert_refused(create(spec), BSK_INVALID, "scales has inf at row 1");
    spec.block_scales = bsk_matrix(spec.scales.data, BSK_F32, 2, 1);
    assert_refused(create(spec), BSK_INVALID, "block_scales is [2, 1]; it must be [1, 1]");

    spec = dense_as(bsk_matrix((uint16_t[]){0, 0, 0, 0x7C00}, BSK_F16, 2, 2), BSK_NVFP4, 0);
    assert_refused(create(spec), BSK_INVALID, "row 1, column 1 is not finite");
    spec = bsk_bsr_spec(1, 1, bsk_vector((int32_t[]){0, 2}, BSK_I32, 2),
                        bsk_vector((int32_t[]){0, 0}, BSK_I32, 2), bsk_vector(codes, BSK_I8, 2));
    assert_refused(create(spec), BSK_INVALID, "more than i8 holds");
    spec = dense_as(bsk_matrix(codes, BSK_F16, 1 << 24, 1 << 24), BSK_NVFP4, 0);
    spec.values.stride[0] = spec.values.stride[1] = 0;
    assert_refused(create(spec), BSK_LIMIT, "host_memory");
}

TEST(activations_that_do_not_suit) {
    const struct gemm_case shape = {WEIGHT_DENSE,
                                    4,
                                    4,
                                    256,
                                    .in = BSK_F16,
                                    .out = BSK_F32,
                                    .format = {BSK_E4M3, .x_scales = ROW_SCALES}};
    struct gemm_problem problem;
    assert_works(gemm_problem_create(target, &shape, 1, &problem, &error));
    bsk_gemm job = problem.job;
    job.x.dtype = BSK_I8;
    assert_refused(bsk_run(target.client, &job.job), BSK_INVALID, "x is i8, but must be e4m3");
    job = problem.job;
    job.x.stride[0] = 1;
    job.x.stride[1] = 4;
    assert_refused(bsk_run(target.client, &job.job), BSK_UNSUPPORTED, "contiguous along its depth");
    job = problem.job;
    job.x_scales.shape[1] = 3;
    assert_refused(bsk_run(target.client, &job.job), BSK_INVALID, "x_scales is [1, 3, 1]");
    job.x_scales = bsk_matrix(job.x_scales.data, BSK_F32, 1, 2);
    assert_refused(bsk_run(target.client, &job.job), BSK_UNSUPPORTED,
                   "need a weight with block scales");
    job.x_scales = bsk_vector(job.y.data, BSK_F32, 4);
    assert_refused(bsk_run(target.client, &job.job), BSK_INVALID, "y overlaps x_scales");
    job = bsk_gemm_job((bsk_weight){0}, job.x, job.y);
    job.w = job.x;
    assert_refused(bsk_run(target.client, &job.job), BSK_INVALID, "w is e4m3");
    gemm_problem_destroy(&problem);

    small_problem(target, &problem);
    problem.job.x_scales = bsk_vector(problem.job.x.data, BSK_F32, 1);
    assert_refused(bsk_run(target.client, &problem.job.job), BSK_INVALID, "is for an 8-bit x");
    gemm_problem_destroy(&problem);
}

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_place_that_is_not_2_4_is_named),
        cmocka_unit_test(blocks_that_share_four_columns_are_checked_together),
        cmocka_unit_test(pruning_keeps_the_largest_and_of_equals_the_first),
        cmocka_unit_test(nvfp4_is_exact_for_every_finite_scale),
        cmocka_unit_test(int4_rounds_its_scales_and_products_to_the_type_of_x),
        cmocka_unit_test(u8_codes_of_int8a16_count_from_128),
        cmocka_unit_test(mxfp4_rounds_a_block_that_is_far_smaller_than_its_row),
        cmocka_unit_test(quantising_keeps_zero_and_the_ends_of_a_group),
        cmocka_unit_test(parts_keep_their_own_scales_and_zero_points),
        cmocka_unit_test(groups_and_zero_points_that_do_not_suit),
        cmocka_unit_test(int8_sums_are_exact_up_to_the_longest_row),
        cmocka_unit_test(fp8_sums_are_as_good_as_those_of_cublaslt),
        cmocka_unit_test(an_fp8_nan_is_not_hidden),
        cmocka_unit_test(each_format_takes_the_bits_it_should),
        cmocka_unit_test(formats_that_are_not_offered),
        cmocka_unit_test(bad_scales_and_values),
        cmocka_unit_test(activations_that_do_not_suit),
    };
    return run_with_daemon(tests, COUNT_OF(tests), "", &target);
}
