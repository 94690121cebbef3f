/* RMSNorm and the gated GEMM, against FP64. */
#include "tests/support/rowwise.h"
#include "tests/support/daemon.h"

#include <math.h>

static struct memory_target target;
static struct random draws = {1};

static const bsk_dtype types[] = {BSK_F16, BSK_BF16, BSK_F32};
static const int64_t sizes[][2] = {{1, 4096}, {3, 1}, {130, 77}, {2, 14336},
                                   {5, 4097}, {0, 8}, {4, 0}};

static struct guarded_tensor operand(bsk_dtype dtype, int rank, const int64_t *shape,
                                     bool is_input) {
    struct placement placement = {rank == 2 && random_below(&draws, 3) == 0,
                                  random_below(&draws, 3), random_below(&draws, 2),
                                  random_below(&draws, 3)};
    struct guarded_tensor guarded;
    assert_works(guarded_create(target, dtype, rank, shape, placement, &guarded, &error));
    if (is_input)
        guarded_randomise(&guarded, &draws);
    assert_works(guarded_upload(&guarded, &error));
    return guarded;
}

TEST(rms_norm) {
    for (size_t i = 0; i < 3 * COUNT_OF(sizes); i++) {
        const int64_t *size = sizes[i % COUNT_OF(sizes)];
        struct guarded_tensor x = operand(types[i % 3], 2, size, true);
        struct guarded_tensor y = operand(types[i / 3 % 3], 2, size, false);
        struct guarded_tensor gain =
            i % 4 ? operand(types[i / 2 % 3], 1, size + 1, true) : (struct guarded_tensor){0};
        bsk_rms_norm job = bsk_rms_norm_job(x.shared, gain.shared, 0.25F, y.shared);
        assert_ok(bsk_run(target.client, &job.job));
        assert_works(guarded_refresh(&y, "y", &error));
        assert_normed(&x, &gain, &y, job.epsilon);
        guarded_destroy(&x);
        guarded_destroy(&y);
        guarded_destroy(&gain);
    }
}

TEST(gated_gemm) {
    for (size_t i = 0; i < 2 * COUNT_OF(sizes); i++) {
        const int64_t *size = sizes[i % COUNT_OF(sizes)];
        const struct gemm_case shape = {
            WEIGHT_DENSE,        size[0],         2 * size[1],   8, .in = BSK_BF16,
            .out = types[i % 3], .bias = BSK_F16, .alpha = 0.25F};
        struct gemm_problem problem;
        struct guarded_tensor sums;
        struct guarded_tensor y = operand(types[i / 3 % 3], 2, size, false);
        assert_works(gemm_problem_create(target, &shape, i, &problem, &error));
        bsk_gated_gemm job = bsk_gated_gemm_job(&problem.job, y.shared);
        job.activation = i % 2 ? BSK_RELU : BSK_SILU;
        assert_ok(bsk_run(target.client, &job.job));
        assert_works(guarded_refresh(&y, "y", &error) &&
                     guarded_download(&problem.y, "the sums", &sums, &error));
        assert_right(&problem);
        for (int64_t at = 0; at < size[0] * size[1]; at++) {
            double gate = guarded_get(&sums, 0, 0, at / size[1], at % size[1]);
            double up = guarded_get(&sums, 0, 0, at / size[1], size[1] + at % size[1]);
            assert_near(&y, at / size[1], at % size[1],
                        (i % 2 ? fmax(gate, 0) : gate / (1 + exp(-gate))) * up);
        }
        guarded_destroy(&y);
        guarded_destroy(&sums);
        gemm_problem_destroy(&problem);
    }
}

TEST(wrong_operands_are_named) {
    struct gemm_problem problem;
    small_problem(target, &problem);
    bsk_tensor x = bsk_matrix(problem.job.x.data, BSK_F16, 2, 4);
    bsk_tensor y = bsk_matrix(problem.job.y.data, BSK_F16, 2, 4);
    bsk_rms_norm norm = bsk_rms_norm_job(x, bsk_vector(x.data, BSK_F16, 3), 0, y);
    assert_refused(bsk_run(target.client, &norm.job), BSK_INVALID, "gain is [3]");
    norm = bsk_rms_norm_job(x, (bsk_tensor){0}, -1, y);
    assert_refused(bsk_run(target.client, &norm.job), BSK_INVALID, "epsilon is -1");
    norm.y = x;
    assert_refused(bsk_run(target.client, &norm.job), BSK_INVALID, "y overlaps x");
    bsk_gated_gemm gated = bsk_gated_gemm_job(&problem.job, x);
    assert_refused(bsk_run(target.client, &gated.job), BSK_INVALID, "half the width");
    gated.gemm = NULL;
    assert_refused(bsk_run(target.client, &gated.job), BSK_INVALID, "a bsk_gemm was expected");
    gemm_problem_destroy(&problem);
}

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rms_norm),
        cmocka_unit_test(gated_gemm),
        cmocka_unit_test(wrong_operands_are_named),
    };
    return run_with_daemon(tests, COUNT_OF(tests), "", &target);
}
