#include "tests/support/gemm_cases.h"

#include "client/bskctl/tune/choices.h"

static const struct {
    const char *name;
    struct gemm_case shape;
} cases[] = {
    {"f16", {USUAL, F16}},
    {"bf16", {USUAL, BF16}},
    {"f16 to f32", {USUAL, .in = BSK_F16, .out = BSK_F32}},
    {"bf16 to f32", {USUAL, .in = BSK_BF16, .out = BSK_F32}},
    {"f16 to bf16", {USUAL, .in = BSK_F16, .out = BSK_BF16}},
    {"bf16 to f16", {USUAL, .in = BSK_BF16, .out = BSK_F16}},
    {"A*B in f16", {USUAL, F16, A_TIMES_B}},
    {"A*B in bf16", {USUAL, BF16, A_TIMES_B}},
    {"A*B to f32", {USUAL, .in = BSK_F16, .out = BSK_F32, A_TIMES_B}},
    {"x alone transposed", {USUAL, F16, .x.transposed = true}},
    {"y alone transposed", {USUAL, F16, .y.transposed = true}},
    {"column-major weight", {USUAL, F16, .w.transposed = true}},

    {"few tokens", {FEW, F16}},
    {"few tokens, A*B", {FEW, BF16, A_TIMES_B}},
    {"few tokens at odd addresses", {FEW, F16, .x.offset = 1, .y.offset = 1}},
    {"few tokens, the whole epilogue",
     {FEW, BF16, .bias = BSK_F32, .alpha = 3, .beta = 0.5F, .activation = BSK_SILU}},
    {"128 tokens", {SIZE(128, 130, 2100), BLOCKS(64, 64, 0.6), F16}},
    {"129 tokens", {SIZE(129, 130, 2100), BLOCKS(64, 64, 0.6), BF16}},
    {"few tokens from each of a batch",
     {FEW, F16, .batch = 11, .one_w = true, .bias = BSK_F32, .beta = 1}},
    {"one token from each of a batch",
     {SIZE(1, 300, 2200), BLOCKS(32, 32, 0.6), BF16, .batch = 5, .one_w = true, .bias = BSK_F16}},
    {"few tokens on a batch of weights", {FEW, BF16, .batch = 2}},
    {"few tokens on many rows", {SIZE(2, 70000, 8), BLOCKS(16, 8, 1), F16}},

    {"odd sizes", {ODD, F16}},
    {"odd sizes, A*B", {ODD, BF16, A_TIMES_B}},
    {"odd sizes in aligned rows", {ODD, F16, .x.padding = 3, .y.padding = 5, .w.padding = 3}},
    {"odd sizes in aligned columns", {ODD, F16, A_TIMES_B, .x.padding = 3, .y.padding = 3}},
    {"one token", {SIZE(1, 384, 512), BLOCKS(128, 128, 0.5), F16}},
    {"one feature", {SIZE(70, 1, 200), BLOCKS(1, 8, 0.5), BF16}},
    {"depth one", {SIZE(70, 130, 1), BLOCKS(2, 1, 1), F16}},
    {"one element", {SIZE(1, 1, 1), BLOCKS(1, 1, 1), F16}},
    {"no tokens", {SIZE(0, 64, 64), BLOCKS(16, 16, 0.5), F16}},
    {"no features", {SIZE(8, 0, 64), BLOCKS(16, 16, 0.5), F16}},
    {"no depth", {SIZE(8, 64, 0), BLOCKS(16, 16, 0.5), F16, .bias = BSK_F16, .beta = 2}},
    {"no blocks", {SIZE(300, 256, 128), BLOCKS(128, 128, 0), F16}},
    {"no blocks, with a bias", {SIZE(300, 256, 128), BLOCKS(128, 128, 0), F16, .bias = BSK_F32}},
    {"empty and uneven rows",
     {SIZE(40, 2048, 1024), BLOCKS(128, 64, 0.25), .rows = ROWS_POWER_LAW, F16}},
    {"long rows", {SIZE(16, 128, 9000), BLOCKS(128, 64, 0.9), BF16}},
    {"long rows with gaps", {SIZE(3, 16, 9000), BLOCKS(16, 8, 0.9), F16, .x.gap = 1, .w.gap = 2}},
    {"more parts than a card runs at once", {SIZE(1100, 4200, 16), BLOCKS(64, 8, 0.5), F16}},
    {"several panels", {SIZE(2100, 2056, 8), BLOCKS(8, 8, 1), F16, .activation = BSK_RELU}},

    {"1x1 blocks", {SIZE(20, 150, 170), BLOCKS(1, 1, 0.05), F16}},
    {"4x4 blocks", {SIZE(20, 152, 168), BLOCKS(4, 4, 0.1), BF16}},
    {"3x7 blocks", {SIZE(20, 150, 170), BLOCKS(3, 7, 0.2), F16}},
    {"512x112 blocks", {SIZE(24, 1024, 504), BLOCKS(512, 112, 0.6), F16}},
    {"512x112 blocks, many tokens", {SIZE(136, 1024, 504), BLOCKS(512, 112, 0.6), F16}},
    {"256x32 blocks, A*B", {SIZE(136, 512, 400), BLOCKS(256, 32, 0.3), BF16, A_TIMES_B}},
    {"odd sizes, many tokens",
     {SIZE(531, 300, 141), BLOCKS(64, 16, 0.3), F16, .x.padding = 3, .y.padding = 5}},
    {"a block larger than the matrix", {SIZE(24, 100, 96), BLOCKS(300, 200, 1), F16}},
    {"unsorted and repeated blocks", {ODD, .rows = ROWS_UNSORTED, F16, .wide_indices = true}},

    {"odd alignment", {USUAL, F16, .x.offset = 1, .y.offset = 3, .w.offset = 5}},
    {"odd alignment, A*B", {USUAL, BF16, A_TIMES_B, .x.offset = 2, .y.offset = 4}},
    {"odd alignment of f32", {USUAL, .in = BSK_F16, .out = BSK_F32, .y.offset = 1}},
    {"16-byte alignment", {USUAL, F16, .x.offset = 8, .y.offset = 8, .w.offset = 8}},
    {"odd row strides", {USUAL, F16, .x.padding = 1, .y.padding = 1, .w.padding = 1}},
    {"gaps between elements", {ODD, F16, .x.gap = 1, .y.gap = 2, .w.gap = 1}},

    {"alpha", {USUAL, F16, .alpha = -0.37F}},
    {"beta", {USUAL, F16, .beta = 1}},
    {"beta on f32, A*B", {ODD, .in = BSK_BF16, .out = BSK_F32, A_TIMES_B, .beta = -2.5F}},
    {"f16 bias", {USUAL, F16, .bias = BSK_F16}},
    {"bf16 bias and beta", {USUAL, BF16, .bias = BSK_BF16, .alpha = 0.5F, .beta = 3}},
    {"f32 bias with gaps",
     {USUAL, F16, .bias = BSK_F32, .bias_placement = {.gap = 2, .offset = 1}}},
    {"bias, A*B", {USUAL, F16, A_TIMES_B, .bias = BSK_F16}},
    {"relu", {USUAL, F16, .activation = BSK_RELU}},
    {"gelu", {USUAL, .in = BSK_F16, .out = BSK_F32, .alpha = 0.2F, .activation = BSK_GELU_TANH}},
    {"silu", {USUAL, .in = BSK_BF16, .out = BSK_F32, .alpha = 0.2F, .activation = BSK_SILU}},
    {"the whole epilogue",
     {USUAL, BF16, .bias = BSK_F32, .alpha = 3, .beta = 0.5F, .activation = BSK_GELU_TANH}},

    {"a batch", {USUAL, F16, .batch = 3, .bias = BSK_F16}},
    {"a batch of one", {ODD, F16, .batch = 1}},
    {"a batch on one weight",
     {USUAL, BF16, .batch = 2, .one_w = true, .bias = BSK_BF16, .one_bias = true}},
    {"a batch on one x, A*B", {USUAL, F16, A_TIMES_B, .batch = 2, .one_x = true}},
    {"a large batch of odd sizes",
     {SIZE(3, 5, 7), BLOCKS(2, 2, 0.5), F16, .batch = 500, .activation = BSK_SILU}},
};

static bool chance(struct random *random, int one_in) {
    return random_below(random, one_in) == 0;
}

/* Half of these are aligned, as the fast paths need. */
static struct placement random_placement(struct random *random, int64_t rows, int64_t cols) {
    struct placement placement = {.transposed = chance(random, 2)};
    int64_t line = placement.transposed ? rows : cols;
    if (chance(random, 2))
        placement.padding = round_up(line, 8) - line;
    else
        placement = (struct placement){placement.transposed, random_below(random, 9),
                                       chance(random, 4), random_below(random, 9)};
    return placement;
}

struct gemm_case random_case(struct random *random) {
    static const bsk_dtype types[] = {BSK_F16, BSK_BF16, BSK_F32, BSK_NO_DTYPE};
    struct gemm_case shape = {0};
    shape.weight = (enum weight_kind)(chance(random, 2) ? 0 : random_below(random, WEIGHT_KINDS));
    shape.tokens = 1 + random_below(random, chance(random, 5) ? 600 : 60);
    shape.features = 1 + random_below(random, 300);
    shape.depth = 1 + random_below(random, 200);
    shape.block_rows = 1 + random_below(random, 140);
    shape.block_cols = 1 + random_below(random, 80);
    shape.density = (double)random_below(random, 11) / 10;
    shape.rows = (enum row_pattern)random_below(random, 3);
    shape.stays_sparse = !chance(random, 4);
    shape.in = types[random_below(random, 2)];
    shape.out = types[random_below(random, 3)];
    shape.bias = chance(random, 2) ? BSK_NO_DTYPE : types[random_below(random, 3)];
    shape.batch = chance(random, 3) ? random_below(random, 4) : 0;
    shape.one_x = chance(random, 4);
    shape.one_w = chance(random, 4);
    shape.x = random_placement(random, shape.tokens, shape.depth);
    shape.y = random_placement(random, shape.tokens, shape.features);
    shape.w = random_placement(random, shape.features, shape.depth);
    shape.alpha = chance(random, 2) ? (float)random_normal(random) : 1;
    shape.beta = chance(random, 3) ? (float)random_normal(random) : 0;
    shape.activation = (bsk_activation)(chance(random, 2) ? 0 : random_below(random, 4));
    return shape;
}

/* `right` is the last y that was checked. One with the same bytes needs no reference. */
static void run_and_check(const struct gemm_problem *problem, const char *kernel,
                          struct guarded_tensor *right) {
    struct guarded_tensor y;
    assert_ok(bsk_run(problem->x.target.client, &problem->job.job));
    assert_works(guarded_download(&problem->y, "y", &y, &error));
    bool known = right->host_base && !memcmp(y.host_base, right->host_base, y.bytes);
    guarded_destroy(right);
    *right = y;
    assert_works(
        (known ? guarded_upload(&problem->y, &error) : gemm_problem_check(problem, 1, &error)) ||
        fail_within(&error, "%s weight of kind %d in blocks of %d, kernel %s",
                    dtype_name(problem->w.host.dtype), problem->shape.weight,
                    (int)problem->shape.block_rows, kernel));
}

void run_on_every_kernel(const struct gemm_problem *problem) {
    bsk_client *client = problem->x.target.client;
    struct choices choices = {0};
    struct guarded_tensor right = {0};
    run_and_check(problem, "default", &right);
    if (problem->job.weight.id && problem->shape.tokens * max64(problem->shape.batch, 1) > 128)
        assert_works(choices_get(client, problem->job.weight, &choices, &error));
    for (size_t i = 0; i < choices.candidate_count; i++) {
        assert_works(choices_force(client, problem->job.weight, choices.candidates[i], &error));
        run_and_check(problem, choices.candidates[i], &right);
    }
    guarded_destroy(&right);
}

void run_format_case(struct memory_target target, struct gemm_case shape, uint64_t seed) {
    struct gemm_problem problem;
    if (dtype_is_8_bit(shape.format.dtype))
        shape.x = (struct placement){.padding = shape.x.padding, .offset = shape.x.offset};
    if (shape.depth % value_columns(&shape)) {
        shape.format.quantised = true;
        shape.format.w_scales = UNSCALED;
    }
    assert_works(gemm_problem_create(target, &shape, seed, &problem, &error));
    run_on_every_kernel(&problem);
    gemm_problem_destroy(&problem);
}

int run_with_table(CMUnitTestFunction test, const struct CMUnitTest *others, size_t count,
                   struct memory_target *target) {
    struct CMUnitTest *tests = calloc(COUNT_OF(cases) + count, sizeof *tests);
    if (!tests)
        return EXIT_FAILURE;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        tests[i] =
            (struct CMUnitTest){cases[i].name, test, .initial_state = (void *)&cases[i].shape};
    memcpy(tests + COUNT_OF(cases), others, count * sizeof *tests);
    int status = run_with_daemon(tests, COUNT_OF(cases) + count, "", target);
    free(tests);
    return status;
}

const struct weight_format every_weight_format[WEIGHT_FORMAT_COUNT] = {
    {WEIGHT_DENSE},
    {WEIGHT_BSR},
    {WEIGHT_DENSE, {.sparsity = GIVEN_2_4}},
    {WEIGHT_BSR, {.sparsity = PRUNED_TO_2_4}},
    {WEIGHT_DENSE, {BSK_E4M3, .w_scales = BLOCK_SCALES}},
    {WEIGHT_BSR, {BSK_E4M3, .w_scales = BLOCK_SCALES}},
    {WEIGHT_BSR, {BSK_E4M3, GIVEN_2_4, .w_scales = ONE_SCALE}},
    {WEIGHT_DENSE, {BSK_I8, .quantised = true}},
    {WEIGHT_BSR, {BSK_I8, .w_scales = ROW_SCALES}},
    {WEIGHT_DENSE, {BSK_I8, PRUNED_TO_2_4, .quantised = true}},
    {WEIGHT_DENSE, {BSK_NVFP4, .w_scales = ROW_SCALES}},
    {WEIGHT_DENSE, {BSK_INT4}},
    {WEIGHT_DENSE, {BSK_INT4, .group_size = 64, .zero_points = true}},
    {WEIGHT_BSR, {BSK_INT4, .quantised = true, .group_size = 32, .zero_points = true}},
    {WEIGHT_DENSE, {BSK_INT4, GIVEN_2_4, .group_size = BSK_WHOLE_ROW, .zero_points = true}},
    {WEIGHT_BSR, {BSK_INT4, PRUNED_TO_2_4, .quantised = true, .group_size = 32}},
    {WEIGHT_DENSE, {BSK_MXFP4, .w_scales = ROW_SCALES}},
    {WEIGHT_BSR, {BSK_MXFP4, .quantised = true}},
    {WEIGHT_BSR, {BSK_I8_A16}},
    {WEIGHT_DENSE, {BSK_I8_A16, .group_size = 32, .zero_points = true}},
    {WEIGHT_DENSE, {BSK_E4M3_A16, .w_scales = BLOCK_SCALES}},
    {WEIGHT_BSR, {BSK_E4M3_A16, .quantised = true}},
};
