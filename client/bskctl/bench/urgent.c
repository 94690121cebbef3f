#include "client/bskctl/bench/urgent.h"

#define PAUSE_NS (500 * MICROSECOND)

bool urgent_create(const struct bench *bench, int64_t side, struct urgent *urgent,
                   struct error *error) {
    const struct gemm_case shape = {WEIGHT_DENSE, 16, side, side, .in = BSK_BF16, .out = BSK_BF16};
    struct memory_target *target = &urgent->bench.target;
    *urgent = (struct urgent){*bench};
    return bench_connect(bench, BSK_PRIORITY_HIGH, 1, target, error) &&
           gemm_problem_create(*target, &shape, 1, &urgent->problem, error) &&
           succeeded(bsk_plan_create(target->client, (const bsk_job *[]){&urgent->problem.job.job},
                                     1, &urgent->plan),
                     error);
}

void urgent_destroy(struct urgent *urgent) {
    bsk_client *client = urgent->bench.target.client;
    if (urgent->plan.id)
        bsk_plan_destroy(client, urgent->plan);
    gemm_problem_destroy(&urgent->problem);
    bsk_disconnect(client);
}

bool urgent_time(const struct urgent *urgent, size_t rounds, struct timing *timing,
                 struct error *error) {
    return time_plan(&urgent->bench, urgent->plan, rounds, PAUSE_NS, timing, error) &&
           gemm_problem_check(&urgent->problem, 8, error);
}
