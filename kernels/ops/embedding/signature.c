#include "kernels/ops/embedding/signature.h"

const struct signature embedding_signature = {
    .name = "embedding",
    .code = BSK_OP_EMBEDDING,
    .type = GROWABLE_OF(bsk_embedding, flags),
    .fields =
        {
            {FIELD(bsk_embedding, weight, FIELD_WEIGHT)},
            {TENSOR(bsk_embedding, ids, DTYPES_INDEX, 1, 1)},
            {TENSOR(bsk_embedding, y, DTYPES_FLOAT, 2, 2), .output = true},
            {FIELD(bsk_embedding, flags, FIELD_FLAGS)},
        },
};
