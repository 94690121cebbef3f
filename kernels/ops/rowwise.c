#include "kernels/ops/rowwise.h"

bool rowwise_check(const bsk_tensor *x, const bsk_tensor *y, int widths, struct rowwise *rows,
                   struct job *job, struct error *error) {
    int64_t tokens = y->shape[0];
    int64_t width = y->shape[1];
    if (max64(tokens, width) > GEMM_MAX_LENGTH)
        return fail(error, BSK_LIMIT, "y is %s; the limit is %d for each axis",
                    tensor_shape(y).text, GEMM_MAX_LENGTH);
    if (x->shape[0] != tokens || x->shape[1] != widths * width)
        return fail(error, BSK_INVALID,
                    "y is %s, but its input is %s; it must have the same tokens and %s width",
                    tensor_shape(y).text, tensor_shape(x).text,
                    widths == 1 ? "the same" : "half the");
    double bytes = (double)tensor_elements(x) * dtype_size(x->dtype) +
                   (double)tensor_elements(y) * dtype_size(y->dtype);
    *rows = (struct rowwise){(int32_t)tokens, (int32_t)width, matrix_of(x), matrix_of(y)};
    job_divide_tokens(job, width ? tokens : 0);
    job->cost = (struct cost){0, bytes, TOKEN_WAVE};
    return true;
}
