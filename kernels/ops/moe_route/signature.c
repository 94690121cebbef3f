#include "kernels/ops/moe_route/signature.h"

const struct signature moe_route_signature = {
    .name = "moe_route",
    .code = BSK_OP_MOE_ROUTE,
    .type = GROWABLE_OF(bsk_moe_route, flags),
    .fields =
        {
            {TENSOR(bsk_moe_route, logits, DTYPES_FLOAT, 2, 2)},
            {TENSOR(bsk_moe_route, experts, DTYPES_INDEX, 2, 2), .output = true},
            {TENSOR(bsk_moe_route, weights, DTYPES_FLOAT, 2, 2), .output = true},
            {TENSOR(bsk_moe_route, bias, DTYPES_FLOAT, 1, 1), .optional = true},
            {FIELD(bsk_moe_route, groups, FIELD_COUNT)},
            {FIELD(bsk_moe_route, top_groups, FIELD_COUNT)},
            {FIELD(bsk_moe_route, group_top_k, FIELD_COUNT)},
            {FIELD(bsk_moe_route, scale, FIELD_FLOAT)},
            {FIELD(bsk_moe_route, flags, FIELD_FLAGS), .flags = {"sigmoid", "normalise"}},
        },
};
