#include "kernels/ops/mla_rope_append/signature.h"

const struct signature mla_rope_append_signature = {
    .name = "mla_rope_append",
    .code = BSK_OP_MLA_ROPE_APPEND,
    .type = GROWABLE_OF(bsk_mla_rope_append, flags),
    .fields =
        {
            {TENSOR(bsk_mla_rope_append, q_rope, DTYPES_HALF, 4, 4), .optional = true,
             .output = true, .interleaves = true},
            {TENSOR(bsk_mla_rope_append, kv, DTYPES_HALF, 3, 3), .interleaves = true},
            {TENSOR(bsk_mla_rope_append, kv_rope, DTYPES_ANY, 3, 3), .optional = true,
             .interleaves = true},
            {TENSOR(bsk_mla_rope_append, cos_sin, DTYPES_FLOAT, 2, 2)},
            {TENSOR(bsk_mla_rope_append, cache, DTYPES_ANY, 3, 3), .output = true,
             .interleaves = true},
            {TENSOR(bsk_mla_rope_append, cache_rope, DTYPES_ANY, 3, 3), .optional = true,
             .output = true, .interleaves = true},
            {TENSOR(bsk_mla_rope_append, page_table, DTYPE(BSK_I32), 2, 2)},
            {TENSOR(bsk_mla_rope_append, lengths, DTYPE(BSK_I32), 1, 1)},
            {TENSOR(bsk_mla_rope_append, gain, DTYPES_FLOAT, 1, 1), .optional = true},
            {FIELD(bsk_mla_rope_append, epsilon, FIELD_FLOAT)},
            {FIELD(bsk_mla_rope_append, flags, FIELD_FLAGS), .flags = {"interleaved"}},
        },
};
