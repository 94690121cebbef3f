#include "kernels/ops/gate/signature.h"

const struct signature gate_signature = {
    .name = "gate",
    .code = BSK_OP_GATE,
    .type = GROWABLE_OF(bsk_gate, flags),
    .fields =
        {
            {TENSOR(bsk_gate, x, DTYPES_FLOAT, 2, 2)},
            {TENSOR(bsk_gate, y, DTYPES_FLOAT, 2, 2), .output = true},
            {FIELD(bsk_gate, activation, FIELD_ACTIVATION)},
            {FIELD(bsk_gate, flags, FIELD_FLAGS)},
        },
};
