#include "tests/support/direct.h"

#ifdef BSK_CUDA
#include "tests/support/cuda.h"
#endif

void map_all_of(bsk_client *client, const bsk_weight *weights, size_t count) {
    for (size_t i = 0; i < count; i++)
        assert_ok(bsk_weight_map(client, weights[i]));
}

void map_problem(const struct gemm_problem *problem) {
    if (problem->job.weight.id)
        assert_ok(bsk_weight_map(problem->x.target.client, problem->job.weight));
}

bsk_status enqueue_direct(bsk_client *client, const bsk_job *job, bsk_stream stream) {
    return bsk_enqueue_direct(client, &job, 1, stream);
}

void wait_for_stream(void) {
#ifdef BSK_CUDA
    if (backend_is_gpu())
        assert_cuda(cudaStreamSynchronize(NULL));
#endif
}

bsk_status run_direct(bsk_client *client, const bsk_job *job) {
    bsk_status status = enqueue_direct(client, job, NULL);
    wait_for_stream();
    return status ? status : bsk_check(client);
}

void assert_right_directly(const struct gemm_problem *problem) {
    assert_ok(run_direct(problem->x.target.client, &problem->job.job));
    assert_right(problem);
}

const bsk_job *reading_job(struct counter *counter, bsk_weight weight) {
    counter->job = bsk_gemm_job(weight, counter->one.shared, counter->total.shared);
    return &counter->job.job;
}
