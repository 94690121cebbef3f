#include "tests/support/jobs.h"

#include "base/clock.h"
#include "tests/support/backend.h"
#include "tests/support/check.h"
#include "verify/mla_problem.h"
#include "verify/number.h"

void small_problem(struct memory_target target, struct gemm_problem *problem) {
    const struct gemm_case small = {
        WEIGHT_BSR, 9, 40, 72, 8, 8, 0.5, .in = BSK_F16, .out = BSK_F32, .stays_sparse = true};
    assert_works(gemm_problem_create(target, &small, (uint64_t)clock_now(), problem, &error));
}

void slow_problem(struct memory_target target, struct gemm_problem *problem) {
    int64_t side = backend_is_gpu() ? 4096 : 512;
    struct gemm_case slow = {WEIGHT_BSR, side, side,          side,           128,
                             128,        1,    .in = BSK_F16, .out = BSK_F16, .stays_sparse = true};
    target.memory = BSK_MEMORY_HOST; /* which a GPU reads slowly */
    assert_works(gemm_problem_create(target, &slow, 1, problem, &error));
}

void assert_right(const struct gemm_problem *problem) {
    assert_works(gemm_problem_check(problem, 1 + problem->shape.tokens / 64, &error));
}

struct checksum take_checksum(const struct guarded_tensor *output) {
    struct checksum checksum;
    assert_works(guarded_checksum(output, &checksum, &error) && guarded_upload(output, &error));
    return checksum;
}

void assert_serves(struct memory_target target) {
    struct gemm_problem problem;
    small_problem(target, &problem);
    assert_ok(bsk_run(target.client, &problem.job.job));
    assert_right(&problem);
    gemm_problem_destroy(&problem);
}

bsk_plan plan_of(bsk_client *client, const bsk_job *job) {
    bsk_plan plan;
    assert_ok(bsk_plan_create(client, &job, 1, &plan));
    return plan;
}

bsk_ticket submit(bsk_client *client, const bsk_job *job) {
    bsk_ticket ticket;
    assert_ok(bsk_submit(client, &job, 1, NULL, &ticket));
    return ticket;
}

/* Only its first element is set. */
static bsk_tensor operand(struct memory_target target, bsk_dtype dtype, int rank,
                          const int64_t *shape, double first, struct guarded_tensor *guarded) {
    assert_works(
        guarded_create(target, dtype, rank, shape, (struct placement){0}, guarded, &error));
    number_store(guarded->host.data, dtype, first);
    assert_works(guarded_upload(guarded, &error));
    return guarded->shared;
}

void counter_create(struct memory_target target, struct counter *counter) {
    const int64_t shape[] = {1, 1};
    counter->job =
        bsk_gemm_job((bsk_weight){0}, operand(target, BSK_F16, 2, shape, 1, &counter->one),
                     operand(target, BSK_F32, 2, shape, 0, &counter->total));
    counter->job.w = counter->job.x;
    counter->job.beta = 1;
    counter->plan = plan_of(target.client, &counter->job.job);
}

int counter_read(const struct counter *counter) {
    assert_works(guarded_refresh(&counter->total, "the total", &error));
    return (int)guarded_get(&counter->total, 0, 0, 0, 0);
}

void counter_destroy(struct counter *counter) {
    bsk_plan_destroy(counter->one.target.client, counter->plan);
    guarded_destroy(&counter->one);
    guarded_destroy(&counter->total);
}

void failing_job_create(struct memory_target target, struct failing_job *failing) {
    const int64_t shape[] = {1, 1, CHANNELS};
    failing->job = bsk_mla_append_job(operand(target, BSK_F16, 2, shape + 1, 0, &failing->kv),
                                      operand(target, BSK_I32, 1, shape, -2, &failing->slot),
                                      operand(target, BSK_F16, 3, shape, 0, &failing->cache));
    failing->plan = plan_of(target.client, &failing->job.job);
}

void failing_job_destroy(struct failing_job *failing) {
    bsk_plan_destroy(failing->kv.target.client, failing->plan);
    guarded_destroy(&failing->kv);
    guarded_destroy(&failing->slot);
    guarded_destroy(&failing->cache);
}
