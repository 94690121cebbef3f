#include "kernels/ops/mla_decode/signature.h"

const struct signature mla_decode_signature = {
    .name = "mla_decode",
    .code = BSK_OP_MLA_DECODE,
    .type = GROWABLE_OF(bsk_mla_decode, flags),
    .fields =
        {
            {TENSOR(bsk_mla_decode, q, DTYPES_HALF, 4, 4)},
            {TENSOR(bsk_mla_decode, q_rope, DTYPES_ANY, 4, 4), .optional = true},
            {TENSOR(bsk_mla_decode, cache, DTYPES_ANY, 3, 3)},
            {TENSOR(bsk_mla_decode, cache_rope, DTYPES_ANY, 3, 3), .optional = true},
            {TENSOR(bsk_mla_decode, page_table, DTYPE(BSK_I32), 2, 2)},
            {TENSOR(bsk_mla_decode, lengths, DTYPE(BSK_I32), 1, 1)},
            {TENSOR(bsk_mla_decode, out, DTYPES_ANY, 4, 4), .output = true},
            {TENSOR(bsk_mla_decode, lse, DTYPE(BSK_F32), 3, 3), .optional = true, .output = true},
            {FIELD(bsk_mla_decode, scale, FIELD_FLOAT)},
            {FIELD(bsk_mla_decode, flags, FIELD_FLAGS),
             .flags = {"causal", "batch_invariant", "no_wait"}},
        },
};
