#include "kernels/ops/top_k/signature.h"

const struct signature top_k_signature = {
    .name = "top_k",
    .code = BSK_OP_TOP_K,
    .type = GROWABLE_OF(bsk_top_k, flags),
    .fields =
        {
            {TENSOR(bsk_top_k, scores, DTYPES_FLOAT, 3, 3)},
            {TENSOR(bsk_top_k, indices, DTYPE(BSK_I32), 3, 3), .output = true},
            {TENSOR(bsk_top_k, lengths, DTYPE(BSK_I32), 1, 1), .optional = true},
            {TENSOR(bsk_top_k, page_table, DTYPE(BSK_I32), 2, 2), .optional = true},
            {FIELD(bsk_top_k, page_size, FIELD_COUNT)},
            {FIELD(bsk_top_k, flags, FIELD_FLAGS)},
        },
};
