#include "kernels/ops/sparse_mla_decode/signature.h"

#define OWN(...) TENSOR(bsk_sparse_mla_decode, __VA_ARGS__)

const struct signature sparse_mla_decode_signature = {
    .name = "sparse_mla_decode",
    .code = BSK_OP_SPARSE_MLA_DECODE,
    .type = GROWABLE_OF(bsk_sparse_mla_decode, flags),
    .fields =
        {
            {OWN(q, DTYPES_HALF, 4, 4)},
            {OWN(q_rope, DTYPES_ANY, 4, 4), .optional = true},
            {OWN(cache, DTYPES_ANY, 3, 3)},
            {OWN(cache_rope, DTYPES_ANY, 3, 3), .optional = true},
            {OWN(indices, DTYPE(BSK_I32), 3, 3)},
            {OWN(out, DTYPES_ANY, 4, 4), .output = true},
            {OWN(lse, DTYPE(BSK_F32), 3, 3), .optional = true, .output = true},
            {FIELD(bsk_sparse_mla_decode, scale, FIELD_FLOAT)},
            {FIELD(bsk_sparse_mla_decode, flags, FIELD_FLAGS), .flags = {NULL, "batch_invariant"}},
        },
};
