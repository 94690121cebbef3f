#include "kernels/ops/moe/signature.h"

const struct signature moe_signature = {
    .name = "moe",
    .code = BSK_OP_MOE,
    .type = GROWABLE_OF(bsk_moe, flags),
    .fields =
        {
            {FIELD(bsk_moe, gate_up, FIELD_WEIGHT)},
            {FIELD(bsk_moe, down, FIELD_WEIGHT)},
            {TENSOR(bsk_moe, x, DTYPES_HALF, 2, 2)},
            {TENSOR(bsk_moe, experts, DTYPES_INDEX, 2, 2)},
            {TENSOR(bsk_moe, weights, DTYPES_FLOAT, 2, 2)},
            {TENSOR(bsk_moe, inner, DTYPES_HALF, 3, 3), .output = true},
            {TENSOR(bsk_moe, y, DTYPES_FLOAT, 2, 2), .output = true},
            {TENSOR(bsk_moe, gate_up_bias, DTYPES_FLOAT, 2, 2), .optional = true},
            {TENSOR(bsk_moe, down_bias, DTYPES_FLOAT, 2, 2), .optional = true},
            {FIELD(bsk_moe, activation, FIELD_ACTIVATION)},
            {FIELD(bsk_moe, swiglu_alpha, FIELD_FLOAT)},
            {FIELD(bsk_moe, swiglu_beta, FIELD_FLOAT)},
            {FIELD(bsk_moe, swiglu_limit, FIELD_FLOAT)},
            {FIELD(bsk_moe, beta, FIELD_FLOAT)},
            {FIELD(bsk_moe, flags, FIELD_FLAGS), .flags = {"interleaved"}},
        },
};
