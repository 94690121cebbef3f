#include "kernels/ops/rope_append/signature.h"

#define VIEW_OF_QKV(member) TENSOR(bsk_rope_append, member, DTYPES_HALF, 4, 4), .interleaves = true
#define CACHE(member)                                                                              \
    TENSOR(bsk_rope_append, member, DTYPES_ANY, 4, 4), .output = true, .interleaves = true

const struct signature rope_append_signature = {
    .name = "rope_append",
    .code = BSK_OP_ROPE_APPEND,
    .type = GROWABLE_OF(bsk_rope_append, flags),
    .fields =
        {
            {VIEW_OF_QKV(q), .output = true},
            {VIEW_OF_QKV(k)},
            {VIEW_OF_QKV(v), .optional = true},
            {TENSOR(bsk_rope_append, cos_sin, DTYPES_FLOAT, 2, 2), .optional = true},
            {CACHE(k_cache)},
            {CACHE(v_cache), .optional = true},
            {TENSOR(bsk_rope_append, page_table, DTYPE(BSK_I32), 2, 2)},
            {TENSOR(bsk_rope_append, lengths, DTYPE(BSK_I32), 1, 1)},
            {TENSOR(bsk_rope_append, q_gain, DTYPES_FLOAT, 1, 1), .optional = true},
            {TENSOR(bsk_rope_append, k_gain, DTYPES_FLOAT, 1, 1), .optional = true},
            {FIELD(bsk_rope_append, epsilon, FIELD_FLOAT)},
            {FIELD(bsk_rope_append, k_scale, FIELD_FLOAT)},
            {FIELD(bsk_rope_append, v_scale, FIELD_FLOAT)},
            {FIELD(bsk_rope_append, flags, FIELD_FLAGS), .flags = {"interleaved"}},
        },
};
