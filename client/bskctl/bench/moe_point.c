#include "client/bskctl/bench/moe_point.h"

#include "client/bskctl/bench/direct_timing.h"
#include "client/bskctl/bench/moe_routing.h"

/* A call of many tokens reads enough to empty the L2 by itself, so it needs fewer routings. */
enum { LEAST_ROUTINGS = 2, TOKENS_IN_ALL_ROUTINGS = 256 };

struct calls {
    const struct moe_layer *layer;
    struct routings routings;
};

static int64_t routing_count(const struct bench *bench, int64_t tokens) {
    int64_t wanted = bench->small ? 0 : TOKENS_IN_ALL_ROUTINGS / tokens;
    return min64(max64(wanted, LEAST_ROUTINGS), MOST_ROUTINGS);
}

static bool enqueue_all(const void *context, bsk_stream stream, struct error *error) {
    const struct calls *calls = context;
    const struct moe_layer *layer = calls->layer;
    const struct moe_pools *pools = layer->pools;
    int64_t tokens = calls->routings.tokens;
    const int64_t inner[] = {tokens, layer->model->top_k, layer->model->inner};
    bool ok = true;
    for (int64_t i = 0; ok && i < calls->routings.count; i++) {
        bsk_moe moe = bsk_moe_job(layer->gate_up.job.weight, layer->down.job.weight,
                                  guarded_rows(&pools->x, 0, tokens).shared,
                                  guarded_rows(&pools->experts, i * tokens, tokens).shared,
                                  guarded_rows(&pools->weights, 0, tokens).shared,
                                  bsk_array(pools->inner.shared.data, BSK_BF16, 3, inner),
                                  guarded_rows(&pools->y, 0, tokens).shared);
        ok = succeeded(
            bsk_enqueue(layer->bench->target.client, (const bsk_job *[]){&moe.job}, 1, stream),
            error);
    }
    return ok;
}

bool moe_point_measure(const struct moe_layer *layer, bool skewed, int64_t tokens, double copy_gbps,
                       json_t *point, struct error *error) {
    const struct moe_pools *pools = layer->pools;
    const struct calls calls = {
        layer, {layer->model, skewed, tokens, routing_count(layer->bench, tokens)}};
    struct guarded_tensor choices = guarded_rows(&pools->experts, 0, calls.routings.count * tokens);
    struct guarded_tensor y = guarded_rows(&pools->y, 0, tokens);
    struct guarded_tensor last = guarded_rows(&y, tokens - 1, 1);
    double experts = routings_draw(&calls.routings, choices.host.data);
    struct timing timings[2];
    struct checksum checksum;
    double worst;
    if (!guarded_upload(&choices, error) || !guarded_upload(&y, error) ||
        !time_direct(layer->bench, enqueue_all, &calls, NULL, timings, error) ||
        !moe_reference_check(&layer->reference, &pools->weights, &y, &worst, error) ||
        !guarded_checksum(&last, &checksum, error))
        return false;
    double us = timings[0].us / (double)calls.routings.count;
    double bytes = experts * layer->expert_bytes;
    double flops = (double)(tokens * layer->model->top_k) * layer->expert_flops;
    json_object_update_new(point, json_pack("{sf sf ss sf sf sI sf}", "kernel_us", us, "spread",
                                            timings[0].spread, "checksum", checksum.text, "error",
                                            worst, "experts", experts, "weight_bytes",
                                            (json_int_t)bytes, "tflops", flops / us / 1e6));
    if (copy_gbps > 0)
        json_object_set_new(point, "bandwidth_over_copy", json_real(bytes / us / 1e3 / copy_gbps));
    return true;
}
