#include "kernels/ops/indexer_scores/signature.h"

const struct signature indexer_scores_signature = {
    .name = "indexer_scores",
    .code = BSK_OP_INDEXER_SCORES,
    .type = GROWABLE_OF(bsk_indexer_scores, flags),
    .fields =
        {
            {TENSOR(bsk_indexer_scores, q, DTYPES_HALF, 4, 4)},
            {TENSOR(bsk_indexer_scores, weights, DTYPES_FLOAT, 3, 3)},
            {TENSOR(bsk_indexer_scores, k_cache, DTYPES_ANY, 4, 4)},
            {TENSOR(bsk_indexer_scores, page_table, DTYPE(BSK_I32), 2, 2)},
            {TENSOR(bsk_indexer_scores, lengths, DTYPE(BSK_I32), 1, 1)},
            {TENSOR(bsk_indexer_scores, scores, DTYPE(BSK_F32), 3, 3), .output = true},
            {TENSOR(bsk_indexer_scores, k_scales, DTYPE(BSK_F32), 2, 2), .optional = true},
            {FIELD(bsk_indexer_scores, scale, FIELD_FLOAT)},
            {FIELD(bsk_indexer_scores, flags, FIELD_FLAGS)},
        },
};
