/* `bskctl neighbour ROLE INDEX`: the work that each kind of neighbour does. */
#include "client/bskctl/bench/decoders.h"
#include "client/bskctl/bench/prepare.h"
#include "client/bskctl/commands.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>

enum { QUEUED = 4, CHURNED_BYTES = 4 << 20 };

/* For each role but the decoders'. */
static const struct workload {
    uint32_t share;
    int64_t side, small_side; /* of its GEMMs or its weight, if it has any */
} workloads[ROLE_COUNT] = {
    [ROLE_FLOOD] = {1, 16384, 128},    [ROLE_CHURN] = {1},
    [ROLE_PACKER] = {1, 8192, 64},     [ROLE_THREE_SHARES] = {3, 4096, 96},
    [ROLE_ONE_SHARE] = {1, 8192, 192},
};

static bool flood(struct memory_target target, int64_t side, struct error *error) {
    const struct gemm_case shape = {WEIGHT_IN_BUFFER, side,           side, side,
                                    .in = BSK_BF16,   .out = BSK_BF16};
    struct gemm_problem problem;
    bsk_ticket tickets[QUEUED];
    double seconds[QUEUED];
    double total = 0;
    bool ok = gemm_problem_create(target, &shape, 1, &problem, error);
    size_t sent = 0;
    for (size_t done = 0; ok && (!done || done < sent); done++) {
        bool goes_on = !done || neighbour_report_progress(total);
        for (; ok && goes_on && sent < done + QUEUED; sent++)
            ok = succeeded(bsk_submit(target.client, (const bsk_job *[]){&problem.job.job}, 1,
                                      &(bsk_submit_options){sizeof(bsk_submit_options),
                                                            &seconds[sent % QUEUED]},
                                      &tickets[sent % QUEUED]),
                           error);
        ok = ok && succeeded(bsk_wait(target.client, tickets[done % QUEUED], BSK_FOREVER), error);
        total += ok ? seconds[done % QUEUED] : 0;
    }
    ok = ok && gemm_problem_check(&problem, side / 16, error);
    gemm_problem_destroy(&problem);
    return ok;
}

static bool churn(struct memory_target target, struct error *error) {
    const struct memory_target kinds[] = {target,
                                          {target.client, target.memory, .cuda_malloc = true},
                                          {target.client, BSK_MEMORY_HOST}};
    bool ok = true;
    for (size_t count = 0;
         ok && (count < COUNT_OF(kinds) || neighbour_report_progress((double)count)); count++) {
        struct guarded_tensor buffer = {0};
        ok = guarded_create(kinds[count % COUNT_OF(kinds)], BSK_U8, 1, &(int64_t){CHURNED_BYTES},
                            (struct placement){0}, &buffer, error);
        guarded_destroy(&buffer);
    }
    return ok;
}

static bool pack(struct memory_target target, int64_t side, struct error *error) {
    struct guarded_tensor values = {0};
    bool ok = guarded_create(target, BSK_BF16, 2, (int64_t[]){side, side}, (struct placement){0},
                             &values, error);
    if (ok)
        guarded_randomise(&values, &(struct random){1});
    ok = ok && guarded_upload(&values, error);
    bsk_weight_spec spec = bsk_dense_spec(values.shared);
    spec.dtype = BSK_NVFP4;
    for (size_t count = 0; ok && (!count || neighbour_report_progress((double)count)); count++) {
        bsk_weight weight;
        ok = succeeded(bsk_weight_create(target.client, &spec, &weight), error) &&
             succeeded(bsk_weight_close(target.client, weight), error);
    }
    guarded_destroy(&values);
    return ok;
}

bool command_neighbour(bsk_client *client, const struct options *options, struct error *error) {
    enum role role = ROLE_FLOOD;
    while (strcmp(role_names[role], options->words[1]) != 0)
        if (++role == ROLE_COUNT)
            return fail(error, WRONG_USAGE, "there is no such neighbour");
    struct bench bench = {.options = options, .target.client = client};
    const struct workload *workload = &workloads[role];
    struct memory_target own;
    prctl(PR_SET_PDEATHSIG, SIGKILL); /* it inherits the benchmark's blocked signals */
    if (!(role == ROLE_OWN_CUBLAS ? bench_prepare : bench_query_device)(&bench, error))
        return false;
    if (role == ROLE_DECODER || role == ROLE_OWN_CUBLAS)
        return decoder_run(&bench, bench.peers != NULL,
                           (uint8_t)strtol(options->words[2], NULL, 10), error);
    if (!bench_connect(&bench, BSK_PRIORITY_DEFAULT, workload->share, &own, error))
        return false;
    int64_t side = bench.small ? workload->small_side : workload->side;
    bool ok = role == ROLE_CHURN ? churn(own, error)
                                 : (role == ROLE_PACKER ? pack : flood)(own, side, error);
    bsk_disconnect(own.client);
    return ok;
}
