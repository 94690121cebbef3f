#include "client/bskctl/bench/layers_point.h"

#include "client/bskctl/bench/direct_timing.h"
#include "client/bskctl/bench/layers_check.h"
#include "client/bskctl/bench/peers.h"

static const double BOUND_LAUNCH_US = 3;
static const double BOUND_SHARE_OF_COPY = 0.9;

struct run {
    const struct sequence *sequence;
    int64_t tokens;
};

static bool enqueue_all(const void *context, bsk_stream stream, struct error *error) {
    const struct run *run = context;
    bool ok = true;
    for (size_t i = 0; ok && i < run->sequence->count; i++)
        ok = sequence_enqueue(run->sequence, i, run->tokens, stream, error);
    return ok;
}

/*
 * As PyTorch calls it, cuBLAS may round partial sums to BF16, which the reference does not allow.
 * So the same products are checked with FP32 sums first.
 */
static bool check_peer(const struct sequence *peer, int64_t tokens, struct error *error) {
    bool ok = sequence_sample(peer, tokens, SAMPLE_POISON, error);
    for (size_t i = first_kept_product(peer); ok && i < peer->count; i++) {
        bsk_gemm gemm = gemm_problem_tokens(&peer->products[i], 0, tokens).job;
        ok = peer->bench->peers->launch_and_wait(&gemm, error);
    }
    return ok && sequence_sample(peer, tokens, SAMPLE_RIGHT, error);
}

static bool time_both(const struct sequence *ours, const struct sequence *peer, int64_t tokens,
                      struct timing timings[2], struct error *error) {
    const struct bench *bench = ours->bench;
    const struct run runs[] = {{ours, tokens}, {peer, tokens}};
    return (!bench->peers || check_peer(peer, tokens, error)) &&
           time_direct(bench, enqueue_all, &runs[0], &runs[1], timings, error) &&
           (!bench->peers || sequence_sample(peer, tokens, SAMPLE_WRITTEN, error));
}

static double us_of(const struct sequence *sequence, struct timing timing) {
    return timing.us / (sequence->own_outputs ? 1 : (double)sequence->count);
}

bool point_measure(const struct sequence *ours, const struct sequence *peer, int64_t tokens,
                   json_t *point, struct error *error) {
    struct guarded_tensor last = guarded_rows(&ours->products[ours->count - 1].y, tokens - 1, 1);
    struct timing timings[2] = {0};
    struct checksum checksum;
    if (!sequence_sample(ours, tokens, SAMPLE_POISON, error) ||
        !time_both(ours, peer, tokens, timings, error) ||
        !guarded_checksum(&last, &checksum, error) ||
        !sequence_sample(ours, tokens, SAMPLE_RIGHT, error))
        return false;
    double us = us_of(ours, timings[0]);
    json_object_update_new(point, json_pack("{sf sf ss}", "kernel_us", us, "spread",
                                            timings[0].spread, "checksum", checksum.text));
    if (ours->bench->peers)
        json_object_update_new(point,
                               json_pack("{sf sf}", "cublas_us", us_of(peer, timings[1]),
                                         "speedup_over_cublas", us_of(peer, timings[1]) / us));
    return true;
}

void point_add_bound(json_t *point, double bytes, double copy_gbps) {
    double us = BOUND_LAUNCH_US + bytes / (BOUND_SHARE_OF_COPY * copy_gbps * 1e3);
    json_object_update_new(point, json_pack("{sf sf}", "bound_us", us, "time_over_bound",
                                            json_number(point, "kernel_us") / us));
}
