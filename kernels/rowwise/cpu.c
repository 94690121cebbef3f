#include "kernels/common/activation.h"
#include "kernels/common/scalar.h"
#include "kernels/kernels.h"

static float load(const struct matrix *matrix, int64_t token, int64_t col) {
    return matrix->data ? scalar_load(matrix_at(matrix, 0, token, col), matrix->dtype) : 1;
}

static float norm_factor(const struct rowwise *job, int64_t token) {
    double squares = 0;
    for (int64_t col = 0; col < job->width; col++)
        squares += pow(load(&job->x, token, col), 2);
    return (float)(1 / sqrt(squares / job->width + job->epsilon));
}

void rowwise_cpu(const struct rowwise *rowwise, struct range parts) {
    struct range tokens = rowwise_tokens(rowwise, parts);
    for (int64_t token = tokens.begin; token < tokens.end; token++) {
        float factor = rowwise->kind == ROWWISE_RMS_NORM ? norm_factor(rowwise, token) : 1;
        for (int64_t col = 0; col < rowwise->width; col++)
            scalar_store(matrix_at(&rowwise->y, 0, token, col), rowwise->y.dtype,
                         activate(load(&rowwise->x, token, col) * factor, rowwise->activation) *
                             load(&rowwise->other, token, col));
    }
}
