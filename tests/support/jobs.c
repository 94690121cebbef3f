#include "tests/support/jobs.h"

#include "base/clock.h"
#include "tests/support/backend.h"
#include "tests/support/check.h"
#include "verify/mla_problem.h"
#include "verify/number.h"

void small_problem(struct venue venue, struct gemm_problem *problem) {
    const struct gemm_case small = {
        WEIGHT_BSR, 9, 40, 72, 8, 8, 0.5, .in = BSK_F16, .out = BSK_F32, .stays_sparse = true};
    assert_works(gemm_problem_create(venue, &small, (uint64_t)clock_now(), problem, &error));
}

void slow_problem(struct venue venue, struct gemm_problem *problem) {
    int64_t side = backend_is_gpu() ? 4096 : 512;
    struct gemm_case slow = {WEIGHT_BSR, side, side,          side,           128,
                             128,        1,    .in = BSK_F16, .out = BSK_F16, .stays_sparse = true};
    venue.memory = BSK_MEMORY_HOST; /* which a GPU reads slowly */
    assert_works(gemm_problem_create(venue, &slow, 1, problem, &error));
}

void assert_right(const struct gemm_problem *problem) {
    assert_works(gemm_problem_check(problem, 1 + problem->shape.tokens / 64, &error));
}

void assert_serves(struct venue venue) {
    struct gemm_problem problem;
    small_problem(venue, &problem);
    assert_ok(bsk_run(venue.client, &problem.job.job));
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
static bsk_tensor operand(struct venue venue, bsk_dtype dtype, int rank, const int64_t *shape,
                          double first, struct mirror *mirror) {
    assert_works(mirror_create(venue, dtype, rank, shape, (struct placement){0}, mirror, &error));
    number_store(mirror->host.data, dtype, first);
    assert_works(mirror_upload(mirror, &error));
    return mirror->shared;
}

void counter_create(struct venue venue, struct counter *counter) {
    const int64_t shape[] = {1, 1};
    counter->job =
        bsk_gemm_job((bsk_weight){0}, operand(venue, BSK_F16, 2, shape, 1, &counter->one),
                     operand(venue, BSK_F32, 2, shape, 0, &counter->total));
    counter->job.w = counter->job.x;
    counter->job.beta = 1;
    counter->plan = plan_of(venue.client, &counter->job.job);
}

int counter_read(const struct counter *counter) {
    assert_works(mirror_refresh(&counter->total, "the total", &error));
    return (int)mirror_get(&counter->total, 0, 0, 0, 0);
}

void counter_destroy(struct counter *counter) {
    bsk_plan_destroy(counter->one.venue.client, counter->plan);
    mirror_destroy(&counter->one);
    mirror_destroy(&counter->total);
}

void doomed_create(struct venue venue, struct doomed *doomed) {
    const int64_t shape[] = {1, 1, CHANNELS};
    doomed->job = bsk_mla_append_job(operand(venue, BSK_F16, 2, shape + 1, 0, &doomed->kv),
                                     operand(venue, BSK_I32, 1, shape, -2, &doomed->slot),
                                     operand(venue, BSK_F16, 3, shape, 0, &doomed->cache));
    doomed->plan = plan_of(venue.client, &doomed->job.job);
}

void doomed_destroy(struct doomed *doomed) {
    bsk_plan_destroy(doomed->kv.venue.client, doomed->plan);
    mirror_destroy(&doomed->kv);
    mirror_destroy(&doomed->slot);
    mirror_destroy(&doomed->cache);
}
