#include "kernels/ops/gqa_decode/signature.h"

const struct signature gqa_decode_signature = {
    .name = "gqa_decode",
    .code = BSK_OP_GQA_DECODE,
    .type = GROWABLE_OF(bsk_gqa_decode, flags),
    .fields =
        {
            {TENSOR(bsk_gqa_decode, q, DTYPES_HALF, 4, 4)},
            {TENSOR(bsk_gqa_decode, k_cache, DTYPES_ANY, 4, 4)},
            {TENSOR(bsk_gqa_decode, v_cache, DTYPES_ANY, 4, 4)},
            {TENSOR(bsk_gqa_decode, page_table, DTYPE(BSK_I32), 2, 2)},
            {TENSOR(bsk_gqa_decode, lengths, DTYPE(BSK_I32), 1, 1)},
            {TENSOR(bsk_gqa_decode, out, DTYPES_HALF, 4, 4), .output = true},
            {TENSOR(bsk_gqa_decode, sinks, DTYPES_FLOAT, 1, 1), .optional = true},
            {FIELD(bsk_gqa_decode, scale, FIELD_FLOAT)},
            {FIELD(bsk_gqa_decode, k_scale, FIELD_FLOAT)},
            {FIELD(bsk_gqa_decode, v_scale, FIELD_FLOAT)},
            {FIELD(bsk_gqa_decode, window, FIELD_COUNT)},
            {FIELD(bsk_gqa_decode, flags, FIELD_FLAGS)},
        },
};
