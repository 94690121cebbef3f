/* What a GEMM does with its sums. */
#pragma once

#include "kernels/common/matrix.h"

#include <bsk/jobs.h>

/* y = activation(alpha * scales * sum + bias + beta * y), for a tokens x features matrix of sums.
 */
struct epilogue {
    int32_t tokens, features;
    struct matrix y;
    struct matrix bias; /* no data: none. Its row stride is 0 */
    float alpha, beta;
    bsk_activation activation;
    struct matrix feature_scales, token_scales; /* columns. Only a weight of 16 bits has no first */
};

/* The same, starting at this place. */
static inline struct epilogue epilogue_from(const struct epilogue *whole, int64_t batch,
                                            int64_t token, int64_t feature) {
    struct epilogue part = *whole;
    part.y = matrix_from(whole->y, batch, token, feature);
    part.bias = matrix_from(whole->bias, batch, 0, feature);
    part.feature_scales = matrix_from(whole->feature_scales, batch, feature, 0);
    part.token_scales = matrix_from(whole->token_scales, batch, token, 0);
    return part;
}
