#include "kernels/ops/grouped_gemm/signature.h"

const struct signature grouped_gemm_signature = {
    .name = "grouped_gemm",
    .code = BSK_OP_GROUPED_GEMM,
    .type = GROWABLE_OF(bsk_grouped_gemm, flags),
    .fields =
        {
            {FIELD(bsk_grouped_gemm, weight, FIELD_WEIGHT)},
            {TENSOR(bsk_grouped_gemm, x, DTYPES_HALF, 2, 3)},
            {TENSOR(bsk_grouped_gemm, experts, DTYPES_INDEX, 2, 2)},
            {TENSOR(bsk_grouped_gemm, y, DTYPES_FLOAT, 3, 3), .output = true},
            {TENSOR(bsk_grouped_gemm, bias, DTYPES_FLOAT, 2, 2), .optional = true},
            {FIELD(bsk_grouped_gemm, flags, FIELD_FLAGS)},
        },
};
