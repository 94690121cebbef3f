#include "kernels/ops/gemm/signature.h"

const struct signature gemm_signature = {
    .name = "gemm",
    .code = BSK_OP_GEMM,
    .type = GROWABLE_OF(bsk_gemm, flags),
    .fields =
        {
            {FIELD(bsk_gemm, weight, FIELD_WEIGHT)},
            {TENSOR(bsk_gemm, w, DTYPES_HALF, 2, 3), .optional = true},
            {TENSOR(bsk_gemm, x, DTYPES_ANY, 2, 3)},
            {TENSOR(bsk_gemm, y, DTYPES_FLOAT, 2, 3), .output = true},
            {TENSOR(bsk_gemm, bias, DTYPES_FLOAT, 1, 2), .optional = true},
            {FIELD(bsk_gemm, alpha, FIELD_FLOAT)},
            {FIELD(bsk_gemm, beta, FIELD_FLOAT)},
            {FIELD(bsk_gemm, activation, FIELD_ACTIVATION)},
            {FIELD(bsk_gemm, flags, FIELD_FLAGS), .flags = {"starts_step", "fast_accumulation"}},
            {TENSOR(bsk_gemm, x_scales, DTYPES_ANY, 1, 3), .optional = true},
        },
};
