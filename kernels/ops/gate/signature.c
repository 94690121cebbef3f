#include "kernels/ops/gate/signature.h"

const struct signature gate_signature = {
    .name = "gate",
    .type = GROWABLE_OF(struct gate_job, activation),
    .fields =
        {
            {TENSOR(struct gate_job, x, DTYPES_FLOAT, 2, 2)},
            {TENSOR(struct gate_job, y, DTYPES_FLOAT, 2, 2), .output = true},
            {FIELD(struct gate_job, activation, FIELD_ACTIVATION)},
        },
};
