/* Shared by the operations that treat each token on its own, such as a norm or an activation. */
#pragma once

#include "kernels/common/scalar.h"
#include "kernels/ops/by_token.h"

/* The start of such a job's parameters. */
struct rowwise {
    int32_t tokens, width;
    struct matrix x, y;
};

static inline float rowwise_get(const struct matrix *matrix, int64_t token, int64_t col) {
    return scalar_load(matrix_at(matrix, 0, token, col), matrix->dtype);
}

static inline void rowwise_set(const struct matrix *matrix, int64_t token, int64_t col,
                               float value) {
    scalar_store(matrix_at(matrix, 0, token, col), matrix->dtype, value);
}

BEGIN_C_LINKAGE

/* For matrices where x is `widths` times as wide as y. Sets the job's parts, cost and merge key. */
bool rowwise_check(const bsk_tensor *x, const bsk_tensor *y, int widths, struct rowwise *rows,
                   struct job *job, struct error *error);

END_C_LINKAGE
