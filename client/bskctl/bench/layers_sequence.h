/* Products that run back to back, each on a weight of its own, with x and y in BF16. */
#pragma once

#include "client/bskctl/bench/layers_pools.h"

/* Fill in the first five, and leave the rest zero. */
struct sequence {
    const struct bench *bench;
    const struct pools *pools;
    const struct layer_format *format; /* NULL: dense, for cuBLAS */
    int64_t most_tokens;
    bool own_outputs; /* or else every product overwrites the same y */

    struct gemm_problem *products;
    size_t count;
    int64_t y_used;
    double weight_bytes; /* of them all, as they are stored */
};

/* Makes a weight, and maps it. A sequence holds up to MOST_WEIGHTS. */
bool sequence_add(struct sequence *sequence, struct layer layer, struct error *error);
void sequence_destroy(struct sequence *sequence);

/* Launches a product on its first `tokens`, after quantising them if its format needs that. */
bool sequence_enqueue(const struct sequence *sequence, size_t index, int64_t tokens,
                      bsk_stream stream, struct error *error);
