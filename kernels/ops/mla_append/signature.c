#include "kernels/ops/mla_append/signature.h"

const struct signature mla_append_signature = {
    .name = "mla_append",
    .code = BSK_OP_MLA_APPEND,
    .type = GROWABLE_OF(bsk_mla_append, cache_rope),
    .fields =
        {
            {TENSOR(bsk_mla_append, kv, DTYPES_HALF, 2, 3)},
            {TENSOR(bsk_mla_append, kv_rope, DTYPES_ANY, 2, 3), .optional = true},
            {TENSOR(bsk_mla_append, slots, DTYPES_INDEX, 1, 2)},
            {TENSOR(bsk_mla_append, cache, DTYPES_ANY, 3, 3), .output = true, .interleaves = true},
            {TENSOR(bsk_mla_append, cache_rope, DTYPES_ANY, 3, 3), .optional = true, .output = true,
             .interleaves = true},
        },
};
