#include "kernels/formats/element.h"
#include "kernels/ops/by_token.h"
#include "kernels/ops/quantise/quantise.h"

struct token {
    int64_t batch, row;
};

static float load(const struct quantise *job, struct token token, int64_t col) {
    return scalar_load(matrix_at(&job->x, token.batch, token.row, col), job->x.dtype);
}

/* NaN if any of them is. */
static float largest_of(const struct quantise *job, struct token token, struct range cols) {
    float largest = 0;
    for (int64_t col = cols.begin; col < cols.end && !isnan(largest); col++) {
        float magnitude = fabsf(load(job, token, col));
        largest = magnitude <= largest ? largest : magnitude;
    }
    return largest;
}

static void quantise_group(const struct quantise *job, struct token token, int64_t group) {
    int64_t width = job->groups == 1 ? job->depth : SCALE_BLOCK;
    struct range cols = {group * width, min64((group + 1) * width, job->depth)};
    float *stored = (float *)matrix_at(&job->scales, token.batch, token.row, group);
    float scale = job->given_scales
                      ? *stored
                      : scale_for(largest_of(job, token, cols), largest_code(job->q.dtype));
    if (!job->given_scales)
        *stored = scale;
    for (int64_t col = cols.begin; col < cols.end; col++)
        *(uint8_t *)matrix_at(&job->q, token.batch, token.row, col) =
            (uint8_t)element_nearest(load(job, token, col) / scale, job->q.dtype);
}

void quantise_token_cpu(const struct quantise *quantise, int64_t batch, int64_t token) {
    for (int64_t group = 0; group < quantise->groups; group++)
        quantise_group(quantise, (struct token){batch, token}, group);
}

static void run_token(const void *parameters, int32_t token, struct kernel_status *status) {
    const struct quantise *quantise = parameters;
    (void)status;
    quantise_token_cpu(quantise, token / quantise->tokens, token % quantise->tokens);
}

void quantise_cpu(const struct launch *launch, struct kernel_status *status) {
    run_by_token(launch, status, run_token);
}
