#include "kernels/ops/rms_norm/signature.h"

const struct signature rms_norm_signature = {
    .name = "rms_norm",
    .code = BSK_OP_RMS_NORM,
    .type = GROWABLE_OF(bsk_rms_norm, flags),
    .fields =
        {
            {TENSOR(bsk_rms_norm, x, DTYPES_FLOAT, 2, 2)},
            {TENSOR(bsk_rms_norm, y, DTYPES_FLOAT, 2, 2), .output = true},
            {TENSOR(bsk_rms_norm, gain, DTYPES_FLOAT, 1, 1), .optional = true},
            {FIELD(bsk_rms_norm, epsilon, FIELD_FLOAT)},
            {FIELD(bsk_rms_norm, flags, FIELD_FLAGS), .flags = {"centred"}},
            {TENSOR(bsk_rms_norm, bias, DTYPES_FLOAT, 1, 1), .optional = true},
        },
};
