/* The model of `bench step`: Llama 3 8B's shape, with random weights. */
#pragma once

#include "client/bskctl/bench/layers_sequence.h"

struct step_shape {
    int64_t blocks, hidden, inner, heads, kv_heads, channels, ids;
    int64_t context; /* with the step's own token */
};

struct step_shape step_shape_for(const struct bench *bench);

/* Each block's weights, in this order. The last weight is the embedding, and the output layer too.
 */
enum { WEIGHT_QKV, WEIGHT_OUT, WEIGHT_GATE_UP, WEIGHT_DOWN };

struct step_model {
    struct step_shape shape;
    struct sequence weights;
};

static inline size_t step_table_index(const struct step_shape *shape) {
    return (size_t)shape->blocks * LAYERS_A_MODEL;
}

/* Destroy each even on failure. The embedding stays in BF16. */
bool step_pools_create(const struct bench *bench, struct pools *pools, struct error *error);
bool step_model_create(const struct bench *bench, const struct pools *pools,
                       const struct layer_format *format, struct step_model *model,
                       struct error *error);
void step_model_destroy(struct step_model *model);

/* Gives another connection a handle on each weight. No name is left behind. */
bool step_model_share(const struct step_model *model, bsk_client *client, bsk_weight *handles,
                      struct error *error);
