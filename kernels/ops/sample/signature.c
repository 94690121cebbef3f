#include "kernels/ops/sample/signature.h"

const struct signature sample_signature = {
    .name = "sample",
    .code = BSK_OP_SAMPLE,
    .type = GROWABLE_OF(bsk_sample, flags),
    .fields =
        {
            {TENSOR(bsk_sample, logits, DTYPES_FLOAT, 2, 2)},
            {TENSOR(bsk_sample, ids, DTYPES_INDEX, 1, 1), .output = true},
            {TENSOR(bsk_sample, counters, DTYPE(BSK_I32), 1, 1), .optional = true, .output = true},
            {FIELD(bsk_sample, temperature, FIELD_FLOAT)},
            {FIELD(bsk_sample, top_p, FIELD_FLOAT)},
            {FIELD(bsk_sample, top_k, FIELD_COUNT)},
            {FIELD(bsk_sample, seed, FIELD_COUNT)},
            {FIELD(bsk_sample, flags, FIELD_FLAGS)},
        },
};
