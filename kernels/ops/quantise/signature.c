#include "kernels/ops/quantise/signature.h"

const struct signature quantise_signature = {
    .name = "quantise",
    .code = BSK_OP_QUANTISE,
    .type = GROWABLE_OF(bsk_quantise, flags),
    .fields =
        {
            {TENSOR(bsk_quantise, x, DTYPES_FLOAT, 2, 3)},
            {TENSOR(bsk_quantise, q, DTYPES_8_BIT, 2, 3), .output = true},
            {TENSOR(bsk_quantise, scales, DTYPE(BSK_F32), 1, 3), .output = true,
             .input_with = BSK_QUANTISE_GIVEN_SCALES},
            {FIELD(bsk_quantise, flags, FIELD_FLAGS), .flags = {"given_scales"}},
        },
};
