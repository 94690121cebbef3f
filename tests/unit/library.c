/* kernels/ checks jobs and runs them on the CPU, with no daemon. gpu/library.c has a GPU do so. */
#include "tests/support/library.h"

#include "kernels/ops/signature_table.h"
#include "tests/support/check.h"

static void *allocate(size_t bytes) {
    return aligned_alloc(256, (size_t)round_up((int64_t)bytes, 256));
}

static struct layer layer = {{allocate, free, BSK_MEMORY_HOST}};

static bool check(const bsk_job *given, struct error *error) {
    struct job job;
    return job_check(signature_with_code(given->op), given, &layer.owner.context, &job, error);
}

TEST(jobs_run_on_the_cpu) {
    for (int i = 0; i < LAYER_JOBS; i++) {
        struct launch launch = whole_launch(&layer.jobs[i]);
        struct kernel_status status;
        launch_on_cpu(&launch, &status);
        assert_works(fault_check(&status.fault, &error));
    }
    assert_layer_is_right(&layer);
}

TEST(bad_jobs_are_refused) {
    bsk_rms_norm norm = layer.norm;
    norm.y = norm.x;
    assert_fails(check(&norm.job, &error), BSK_INVALID, "y overlaps x");
    norm.x = (bsk_tensor){0};
    assert_fails(check(&norm.job, &error), BSK_INVALID, "x is missing");

    bsk_gemm gemm = layer.gemm.job;
    gemm.x.shape[1]--;
    assert_fails(check(&gemm.job, &error), BSK_INVALID, "x is [5, 16383]");
    gemm = layer.gemm.job;
    gemm.weight.id++;
    assert_fails(check(&gemm.job, &error), BSK_NOT_FOUND, "the caller has no such weight");

    bsk_gated_gemm gated = bsk_gated_gemm_job(&layer.gemm.job, layer.normed.shared);
    assert_fails(check(&gated.job, &error), BSK_INVALID, "the jobs that it stands for");
}

static int set_up(void **state) {
    (void)state;
    layer_create(&layer, 1);
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(jobs_run_on_the_cpu),
        cmocka_unit_test(bad_jobs_are_refused),
    };
    int failed = cmocka_run_group_tests(tests, set_up, NULL);
    layer_destroy(&layer);
    return failed != 0;
}
