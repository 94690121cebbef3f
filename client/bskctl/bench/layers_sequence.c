#include "client/bskctl/bench/layers_sequence.h"

#include "client/bskctl/bench/layers_weight.h"
#include "client/bskctl/bench/peers.h"

#include <stdlib.h>

/* All but its weight's handle. */
static struct gemm_problem next_product(const struct sequence *sequence, struct layer layer) {
    const struct pools *pools = sequence->pools;
    int64_t tokens = sequence->most_tokens;
    struct gemm_problem product = {
        .shape = {WEIGHT_DENSE, tokens, layer.features, layer.depth, .in = BSK_BF16,
                  .out = BSK_BF16},
        .x = pool_matrix(&pools->x, 0, tokens, layer.depth),
        .y = pool_matrix(sequence->format ? &pools->y : &pools->peer_y, sequence->y_used, tokens,
                         layer.features),
        .w = pool_matrix(&pools->w, (int64_t)sequence->count * VIEW_ALIGNMENT, layer.features,
                         layer.depth),
        .borrows = true,
    };
    product.job = bsk_gemm_job((bsk_weight){0}, product.x.shared, product.y.shared);
    return product;
}

static bool add_weight(struct sequence *sequence, struct gemm_problem *product,
                       struct error *error) {
    return layer_weight_create(sequence->bench, sequence->format, sequence->count, product,
                               &sequence->weight_bytes, error);
}

static bool add_peer_weight(struct sequence *sequence, struct gemm_problem *product,
                            struct error *error) {
    product->shape.weight = WEIGHT_IN_BUFFER;
    sequence->weight_bytes += (double)product->w.bytes;
    return sequence->bench->peers->clone(&product->w, &product->job.w, error);
}

bool sequence_add(struct sequence *sequence, struct layer layer, struct error *error) {
    if (!sequence->products)
        sequence->products = calloc(MOST_WEIGHTS, sizeof *sequence->products);
    if (!sequence->products)
        return fail_no_memory(error);
    struct gemm_problem *product = &sequence->products[sequence->count];
    *product = next_product(sequence, layer);
    sequence->count++;
    if (sequence->own_outputs)
        sequence->y_used += round_up(tensor_elements(&product->y.host), VIEW_ALIGNMENT);
    return (sequence->format ? add_weight : add_peer_weight)(sequence, product, error);
}

void sequence_destroy(struct sequence *sequence) {
    for (size_t i = 0; i < sequence->count; i++) {
        if (!sequence->format)
            sequence->bench->peers->free_clone(&sequence->products[i].job.w);
        gemm_problem_destroy(&sequence->products[i]);
    }
    free(sequence->products);
}

bool sequence_enqueue(const struct sequence *sequence, size_t index, int64_t tokens,
                      bsk_stream stream, struct error *error) {
    const struct gemm_problem *product = &sequence->products[index];
    const struct pools *pools = sequence->pools;
    bsk_client *client = sequence->bench->target.client;
    bsk_gemm gemm = gemm_problem_tokens(product, 0, tokens).job;
    if (!sequence->format)
        return sequence->bench->peers->linear(&gemm, error);
    bsk_dtype dtype = x_dtype(&product->shape);
    if (!dtype_is_8_bit(dtype))
        return succeeded(bsk_enqueue(client, (const bsk_job *[]){&gemm.job}, 1, stream), error);
    bsk_quantise quantise = bsk_quantise_job(
        gemm.x, bsk_matrix(pools->q.shared.data, dtype, tokens, product->shape.depth),
        bsk_matrix(pools->x_scales.shared.data, BSK_F32, tokens, 1));
    gemm.x = quantise.q;
    gemm.x_scales = quantise.scales;
    return succeeded(bsk_enqueue(client, (const bsk_job *[]){&quantise.job, &gemm.job}, 2, stream),
                     error);
}
