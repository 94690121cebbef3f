/* Device memory as programs really have it: small, interior, huge, and freed behind our back. */
#include "tests/support/cuda.h"
#include "verify/mla_reference.h"

static struct memory_target target;

static const struct gemm_case small = {WEIGHT_BSR,    8, 32, 32, 16, 16, 1, .in = BSK_F16,
                                       .out = BSK_F16};

TEST(registrations_nest) {
    struct gemm_problem problem;
    assert_works(gemm_problem_create(target, &small, 1, &problem, &error));
    int64_t buffers = device_status("buffers");
    assert_ok(bsk_register(target.client, problem.x.shared_base + problem.x.bytes - 1));
    assert_int_equal(device_status("buffers"), buffers);
    assert_ok(bsk_unregister(target.client, problem.x.shared_base));
    assert_ok(bsk_run(target.client, &problem.job.job));
    assert_works(gemm_problem_check(&problem, 1, &error));
    assert_ok(bsk_unregister(target.client, problem.x.shared_base));
    assert_refused(bsk_run(target.client, &problem.job.job), BSK_INVALID, "bsk_register()");
    gemm_problem_destroy(&problem);
}

TEST(a_reused_address_is_never_stale) {
    struct gemm_problem problem;
    assert_works(gemm_problem_create(target, &small, 1, &problem, &error));
    char *before = problem.y.shared_base;
    assert_cuda(cudaFree(before));
    assert_cuda(cudaMalloc((void **)&problem.y.shared_base, problem.y.bytes));
    assert_ptr_equal(problem.y.shared_base, before);
    assert_refused(bsk_run(target.client, &problem.job.job), BSK_INVALID,
                   "freed after bsk_register()");

    assert_ok(bsk_register(target.client, before));
    assert_works(guarded_upload(&problem.y, &error));
    assert_ok(bsk_run(target.client, &problem.job.job));
    assert_works(gemm_problem_check(&problem, 1, &error));
    gemm_problem_destroy(&problem);
}

TEST(the_allocator_gives_device_memory) {
    struct gemm_problem problem;
    void *x;
    size_t bytes = 2 * (size_t)(small.tokens * small.depth);
    assert_works(gemm_problem_create(target, &small, 1, &problem, &error));
    assert_ok(bsk_alloc(target.client, BSK_MEMORY_DEVICE, bytes, &x));
    assert_cuda(cudaMemcpy(x, problem.x.host.data, bytes, cudaMemcpyHostToDevice));
    assert_cuda(cudaDeviceSynchronize());
    problem.job.x.data = x;
    assert_ok(bsk_run(target.client, &problem.job.job));
    assert_works(gemm_problem_check(&problem, 1, &error));
    assert_ok(bsk_free(target.client, x));
    gemm_problem_destroy(&problem);
}

TEST(managed_memory_is_refused_by_name) {
    void *managed;
    assert_cuda(cudaMallocManaged(&managed, 4096, cudaMemAttachGlobal));
    assert_refused(bsk_register(target.client, managed), BSK_UNSUPPORTED, "managed");
    assert_cuda(cudaFree(managed));
}

TEST(operands_over_4_gib) {
    const struct placement far_apart = {.padding = 1 << 22};
    const struct gemm_case huge = {
        WEIGHT_BSR,     520,           256, 256, 128, 128, 1, .in = BSK_BF16, .out = BSK_BF16,
        .x = far_apart, .y = far_apart};
    struct gemm_problem problem;
    assert_works(gemm_problem_create(target, &huge, 1, &problem, &error));
    assert_true(problem.x.bytes > UINT32_MAX && problem.y.bytes > UINT32_MAX);
    assert_ok(bsk_run(target.client, &problem.job.job));
    assert_works(gemm_problem_check(&problem, 1, &error));
    gemm_problem_destroy(&problem);
}

TEST(a_cache_over_4_gib) {
    const struct mla_case huge = {2, 1, 64, 2100, BSK_BF16, .page_size = 64, .cache_gap = 1 << 20};
    struct mla_problem problem;
    assert_works(mla_problem_create(target, &huge, 1, &problem, &error));
    assert_true(problem.plain.latent.bytes > UINT32_MAX);
    assert_ok(bsk_run(target.client, &problem.job.job));
    assert_works(mla_problem_check(&problem, 1 << 17, NULL, &error));

    /* The same as two jobs of 32 heads, which take another kernel. */
    for (int64_t first = 0; first < 64; first += 32) {
        bsk_mla_decode job = problem.job;
        job.q.shape[2] = job.out.shape[2] = job.lse.shape[1] = 32;
        job.q.data = (uint16_t *)job.q.data + first * CHANNELS;
        job.out.data = (uint16_t *)job.out.data + first * LATENT;
        job.lse.data = (float *)job.lse.data + first;
        assert_ok(bsk_run(target.client, &job.job));
    }
    assert_works(mla_problem_check(&problem, 1 << 17, NULL, &error));
    mla_problem_destroy(&problem);
}

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(registrations_nest),
        cmocka_unit_test(a_reused_address_is_never_stale),
        cmocka_unit_test(the_allocator_gives_device_memory),
        cmocka_unit_test(managed_memory_is_refused_by_name),
        cmocka_unit_test(operands_over_4_gib),
        cmocka_unit_test(a_cache_over_4_gib),
    };
    return run_with_daemon(tests, COUNT_OF(tests), "", &target);
}
