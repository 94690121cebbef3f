/* How weights are packed, and what the path for few tokens promises. */
#include "client/bskctl/daemon.h"
#include "client/bskctl/tune/choices.h"
#include "tests/support/gemm_cases.h"

#define SQUARE(side, rows, cols, share)                                                            \
    {WEIGHT_BSR, 3, side, side, rows, cols, share, .in = BSK_F16, .out = BSK_F16}

static struct memory_target target;

struct packing {
    char form[16];
    double fill;
    json_int_t bytes;
};

static struct packing packing_of(struct gemm_case shape) {
    struct gemm_problem problem;
    struct packing packing;
    const char *form;
    json_t *weight;
    assert_works(gemm_problem_create(target, &shape, 1, &problem, &error));
    assert_ok(bsk_run(target.client, &problem.job.job));
    assert_works(gemm_problem_check(&problem, 3, &error));
    assert_works(daemon_weight(target.client, problem.job.weight, &weight, &error));
    assert_false(json_unpack(weight, "{ss sF sI}", "form", &form, "fill", &packing.fill, "bytes",
                             &packing.bytes));
    snprintf(packing.form, sizeof packing.form, "%s", form);
    json_decref(weight);
    gemm_problem_destroy(&problem);
    return packing;
}

TEST(each_pattern_gets_its_cheapest_form) {
    const struct {
        struct gemm_case shape;
        const char *form;
        double least_fill, most_fill;
    } cases[] = {
        {SQUARE(2048, 128, 128, 0.25), "64x16", 1, 1},
        {SQUARE(2048, 512, 112, 0.2), "64x16", 1, 1},
        {SQUARE(2048, 256, 32, 0.2), "64x16", 1, 1},
        {SQUARE(2048, 64, 64, 0.2), "64x16", 1, 1},
        {SQUARE(2048, 32, 32, 0.2), "32x32", 1, 1},
        {SQUARE(2048, 16, 16, 0.02), "16x16", 1, 1},
        {SQUARE(2048, 8, 8, 0.02), "16x16", 0.25, 0.3},
        {SQUARE(2048, 8, 8, 0.004), "tiled-coo", 0.93, 0.94},
        {SQUARE(2048, 4, 4, 0.002), "coo", 1, 1},
        {SQUARE(2048, 128, 128, 0.94), "dense", 0.93, 0.94},
        {SQUARE(2048, 16, 16, 0.5), "dense", 0.5, 0.5},
        {SQUARE(1024, 1, 1, 0.5), "dense", 0.5, 0.5},
        {SQUARE(1024, 1, 1, 0.3), "bitmap", 0.98, 1},
        {SQUARE(1024, 4, 4, 0.1), "tiled-coo", 0.95, 1},
        {SQUARE(1024, 1, 1, 0.01), "tiled-coo", 0.89, 0.9},
        {SQUARE(1024, 1, 1, 0.005), "coo", 1, 1},
        {SQUARE(2048, 16, 16, 0.22), "16x16", 1, 1},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct packing packing = packing_of(cases[i].shape);
        if (strcmp(packing.form, cases[i].form) != 0 || packing.fill < cases[i].least_fill ||
            packing.fill > cases[i].most_fill)
            fail_test("case %zu is packed as %s, with a fill of %g", i, packing.form, packing.fill);
    }
}

TEST(a_weight_can_be_kept_sparse) {
    struct gemm_case shape = SQUARE(1024, 16, 16, 0.5);
    shape.stays_sparse = true;
    assert_string_not_equal(packing_of(shape).form, "dense");
}

/* Nearly every K tile has a block, so empty ones fill the gaps. */
TEST(fine_groups_share_x_in_every_kernel) {
    for (int i = 0; i < 4; i++) {
        int64_t side = i & 1 ? 32 : 16;
        struct gemm_case shape = {SIZE(i & 2 ? 300 : 5, 1000, 3000),
                                  BLOCKS(side, side, i & 1 ? 0.2 : 0.1), F16};
        struct gemm_problem problem;
        struct choices choices;
        assert_works(gemm_problem_create(target, &shape, 1, &problem, &error));
        assert_works(choices_get(target.client, problem.job.weight, &choices, &error));
        const char *last = choices.candidates[choices.candidate_count - 1];
        assert_string_equal(last, strstr(last, "cluster") ? "cluster-2x2" : "stream-64");
        run_on_every_kernel(&problem);
        gemm_problem_destroy(&problem);
    }
}

TEST(memory_follows_the_blocks) {
    for (int64_t block = 16; block <= 128; block *= 2) {
        struct gemm_case shape = {WEIGHT_BSR, 3,     512,           400 * block,   block,
                                  block,      0.005, .in = BSK_F16, .out = BSK_F16};
        json_int_t few = packing_of(shape).bytes;
        shape.density *= 10;
        assert_in_range(packing_of(shape).bytes, few + 1, 10 * few);
    }
}

/* A matrix of 2^24 squared with three entries. */
TEST(a_huge_csr_matrix_costs_only_its_entries) {
    enum {
        SIDE = 1 << 24,
        LAST = SIDE - 1,
        TWO = 0x4000,
        THREE = 0x4200,
        SIX = 0x4600,
        TWELVE = 0x4A00
    };
    int32_t *offsets = calloc(SIDE + 1, sizeof *offsets);
    uint16_t *x;
    bsk_weight weight;
    bsk_weight_info info = {.size = sizeof info};
    for (int row = 1; row <= SIDE; row++)
        offsets[row] = row == SIDE ? 3 : 1;
    bsk_weight_spec spec = bsk_bsr_spec(SIDE, SIDE, bsk_vector(offsets, BSK_I32, SIDE + 1),
                                        bsk_vector((int32_t[]){LAST, LAST, 0}, BSK_I32, 3),
                                        bsk_vector((uint16_t[]){TWO, TWO, TWO}, BSK_F16, 3));
    assert_ok(bsk_weight_create(target.client, &spec, &weight));
    assert_ok(bsk_weight_get_info(target.client, weight, &info));
    assert_in_range(info.bytes, 1, 4 << 20);

    assert_ok(bsk_alloc(target.client, BSK_MEMORY_HOST, 4UL * SIDE, (void **)&x));
    uint16_t *y = x + SIDE;
    x[0] = x[LAST] = y[1] = THREE;
    bsk_gemm gemm =
        bsk_gemm_job(weight, bsk_matrix(x, BSK_F16, 1, SIDE), bsk_matrix(y, BSK_F16, 1, SIDE));
    assert_ok(bsk_run(target.client, &gemm.job));
    assert_true(y[0] == SIX && y[1] == 0 && y[LAST] == TWELVE);
    assert_ok(bsk_free(target.client, x));
    assert_ok(bsk_weight_close(target.client, weight));
    free(offsets);
}

static void assert_same_bits(const struct gemm_problem *part, const bsk_gemm *job,
                             const struct guarded_tensor *whole, int64_t first) {
    struct guarded_tensor y;
    assert_ok(bsk_run(target.client, &job->job));
    assert_works(guarded_download(&part->y, "y", &y, &error));
    assert_false(memcmp(y.host.data, guarded_at(whole, 0, 0, first, 0), y.bytes));
    guarded_destroy(&y);
    assert_works(guarded_upload(&part->y, &error));
}

/* The same tokens as a batch with a bias each, so that they stay several sources of one launch. */
static bsk_gemm as_sources(bsk_gemm job, int64_t sources, const struct guarded_tensor *zeros) {
    int64_t each = job.x.shape[0] / sources;
    job.x = bsk_array(job.x.data, job.x.dtype, 3, (int64_t[]){sources, each, job.x.shape[1]});
    job.y = bsk_array(job.y.data, job.y.dtype, 3, (int64_t[]){sources, each, job.y.shape[1]});
    job.bias = bsk_matrix(zeros->shared.data, BSK_F32, sources, job.y.shape[2]);
    return job;
}

static void assert_batch_invariant(const struct gemm_problem *all,
                                   const struct guarded_tensor *zeros) {
    struct guarded_tensor whole;
    assert_ok(bsk_run(target.client, &all->job.job));
    assert_works(guarded_download(&all->y, "y", &whole, &error));
    assert_right(all);
    const int64_t counts[] = {1, 5, 16, 24, 60, 96};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        struct gemm_problem part = gemm_problem_tokens(all, 7, counts[i]);
        bsk_gemm sources = as_sources(part.job, counts[i] % 4 ? counts[i] : 4, zeros);
        assert_same_bits(&part, &part.job, &whole, 7);
        assert_same_bits(&part, &sources, &whole, 7);
    }
    guarded_destroy(&whole);
}

TEST(a_tokens_bits_depend_on_the_weight_alone) {
    enum { FEATURES = 300 };
    const struct gemm_case cases[] = {
        {WEIGHT_DENSE, .density = 1},
        {WEIGHT_BSR, .block_rows = 64, .block_cols = 48, 0.5, ROWS_POWER_LAW},
        {WEIGHT_BSR, .block_rows = 32, .block_cols = 32, 0.2},
        {WEIGHT_BSR, .block_rows = 16, .block_cols = 16, 0.1},
        {WEIGHT_BSR, .block_rows = 1, .block_cols = 1, 0.3},
        {WEIGHT_BSR, .block_rows = 1, .block_cols = 1, 0.06, ROWS_POWER_LAW},
        {WEIGHT_BSR, .block_rows = 1, .block_cols = 1, 0.004, ROWS_POWER_LAW},
    };
    struct guarded_tensor zeros;
    assert_works(guarded_create(target, BSK_F32, 2, (int64_t[]){5, FEATURES}, (struct placement){0},
                                &zeros, &error));
    memset(zeros.host.data, 0, sizeof(float[5][FEATURES]));
    assert_works(guarded_upload(&zeros, &error));
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct gemm_case shape = cases[i];
        struct gemm_problem all;
        shape.tokens = 128;
        shape.features = FEATURES;
        shape.depth = 3000;
        shape.in = BSK_BF16;
        shape.out = BSK_F32;
        shape.stays_sparse = true;
        assert_works(gemm_problem_create(target, &shape, i, &all, &error));
        assert_batch_invariant(&all, &zeros);
        gemm_problem_destroy(&all);
    }
    guarded_destroy(&zeros);
}

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_pattern_gets_its_cheapest_form),
        cmocka_unit_test(a_weight_can_be_kept_sparse),
        cmocka_unit_test(fine_groups_share_x_in_every_kernel),
        cmocka_unit_test(memory_follows_the_blocks),
        cmocka_unit_test(a_huge_csr_matrix_costs_only_its_entries),
        cmocka_unit_test(a_tokens_bits_depend_on_the_weight_alone),
    };
    return run_with_daemon(tests, COUNT_OF(tests), "", &target);
}
