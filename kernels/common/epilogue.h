/* The parameters of a GEMM's epilogue, which turns its sums into y. */
#pragma once

#include "kernels/common/matrix.h"

#include <bsk/jobs.h>

/* y = activation(alpha * scales * sum + bias + beta * y), for tokens x features sums. */
struct epilogue {
    int32_t tokens, features;
    struct matrix y;
    struct matrix bias; /* absent if its data is NULL. Its row stride is 0 */
    float alpha, beta;
    bsk_activation activation;
    struct matrix feature_scales, token_scales; /* columns; 16-bit weights lack the first */
};

/* The epilogue of the sub-matrix that starts here. `tokens` and `features` are not reduced. */
static inline struct epilogue epilogue_from(const struct epilogue *whole, int64_t batch,
                                            int64_t token, int64_t feature) {
    struct epilogue part = *whole;
    part.y = matrix_from(whole->y, batch, token, feature);
    part.bias = matrix_from(whole->bias, batch, 0, feature);
    part.feature_scales = matrix_from(whole->feature_scales, batch, feature, 0);
    part.token_scales = matrix_from(whole->token_scales, batch, token, 0);
    return part;
}
