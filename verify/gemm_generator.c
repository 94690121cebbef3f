#include "verify/gemm_generator.h"

#include "base/clock.h"
#include "verify/gemm_formats.h"
#include "verify/number.h"

#include <math.h>
#include <stdlib.h>

static int64_t power_law_lengths(double fullest, int32_t *lengths, int64_t rows, int64_t cols) {
    int64_t total = 0;
    for (int64_t row = 0; row < rows; row++) {
        bool empty = row >= rows - rows / 8;
        lengths[row] = empty ? 0 : (int32_t)fmin((double)cols, fullest / (double)(row + 1));
        total += lengths[row];
    }
    return total;
}

static void choose_lengths(const struct gemm_case *shape, struct random *random, int32_t *lengths,
                           int64_t rows, int64_t cols) {
    int64_t mean = llround(shape->density * (double)cols);
    if (shape->rows == ROWS_GIVEN) {
        for (int64_t row = 0; row < rows; row++)
            lengths[row] =
                (int32_t)(shape->given.row_offsets[row + 1] - shape->given.row_offsets[row]);
        return;
    }
    if (shape->rows != ROWS_POWER_LAW) {
        for (int64_t row = 0; row < rows; row++)
            lengths[row] =
                (int32_t)(shape->rows == ROWS_EVEN ? mean : random_below(random, 2 * mean + 1));
        return;
    }
    double low = 0;
    double high = (double)(rows * cols);
    for (int i = 0; i < 60; i++) {
        double middle = (low + high) / 2;
        *(power_law_lengths(middle, lengths, rows, cols) < mean * rows ? &low : &high) = middle;
    }
    power_law_lengths(high, lengths, rows, cols);
    random_shuffle(random, lengths, rows);
}

static void put(const struct guarded_tensor *vector, int64_t index, int64_t value) {
    number_store(guarded_at(vector, 0, 0, 0, index), vector->host.dtype, (double)value);
}

static void choose_columns(struct gemm_problem *problem, struct random *random,
                           const int32_t *lengths, int64_t rows, int64_t cols) {
    int64_t block = 0;
    for (int64_t row = 0; row < rows; row++) {
        put(&problem->row_offsets, row, block);
        int64_t end = block + lengths[row];
        for (; problem->shape.rows == ROWS_GIVEN && block < end; block++)
            put(&problem->columns, block, problem->shape.given.columns[block]);
        for (int64_t col = 0; block < end; col++) {
            if (problem->shape.rows == ROWS_UNSORTED)
                put(&problem->columns, block++, random_below(random, cols));
            else if (random_below(random, cols - col) < end - block)
                put(&problem->columns, block++, col);
        }
    }
    put(&problem->row_offsets, rows, block);
}

/* Repeated blocks are summed and then rounded. On a coarse grid, that rounding changes nothing. */
static void coarsen(const struct guarded_tensor *values) {
    const int64_t *shape = values->host.shape;
    for (int64_t i = 0; i < tensor_elements(&values->host); i++) {
        void *value =
            guarded_at(values, 0, i / shape[2] / shape[1], i / shape[2] % shape[1], i % shape[2]);
        double fine = number_load(value, values->host.dtype);
        number_store(value, values->host.dtype,
                     dtype_is_8_bit(values->host.dtype) ? copysign(1, fine) : round(fine * 4) / 4);
    }
}

static bool make_blocks(struct gemm_problem *problem, struct random *random, struct error *error) {
    const struct gemm_case *shape = &problem->shape;
    int64_t rows = weight_matrices(shape) * ceil_div(shape->features, shape->block_rows);
    int64_t cols = ceil_div(shape->depth, shape->block_cols);
    int32_t *lengths = calloc((size_t)rows + 1, sizeof *lengths);
    if (!lengths)
        return fail_no_memory(error);
    choose_lengths(shape, random, lengths, rows, cols);
    int64_t values[] = {0, shape->block_rows, shape->block_cols};
    for (int64_t row = 0; row < rows; row++)
        values[0] += lengths[row];

    const struct memory_target host = {0};
    const struct placement indices = {.gap = shape->w.gap};
    bsk_dtype index = shape->wide_indices ? BSK_I64 : BSK_I32;
    bool ok = guarded_create(host, index, 1, &(int64_t){rows + 1}, indices, &problem->row_offsets,
                             error) &&
              guarded_create(host, index, 1, values, indices, &problem->columns, error) &&
              (problem->borrows ||
               guarded_create(host, values_dtype(shape), 3, values, shape->w, &problem->w, error));
    if (ok)
        choose_columns(problem, random, lengths, rows, cols);
    if (problem->borrows) {
        problem->w.host = bsk_array(problem->w.host.data, shape->in, 3, values);
        problem->w.host.stride[0] = ceil_div(problem->w.host.stride[0], weight_matrices(shape));
    } else if (ok) {
        guarded_randomise(&problem->w, random);
    }
    if (ok && shape->rows == ROWS_UNSORTED)
        coarsen(&problem->w);
    free(lengths);
    return ok;
}

struct operand {
    bsk_dtype dtype;
    int64_t batch, rows, cols; /* 0 for the batch, and -1 for the rows, leave that axis out */
    struct placement placement;
};

/* Without `random` it stays poisoned. */
static bool make_operand(struct memory_target target, struct operand operand, struct random *random,
                         struct guarded_tensor *guarded, struct error *error) {
    int64_t shape[3];
    int rank = 0;
    if (operand.batch)
        shape[rank++] = operand.batch;
    if (operand.rows >= 0)
        shape[rank++] = operand.rows;
    shape[rank++] = operand.cols;
    if (!guarded_create(target, operand.dtype, rank, shape, operand.placement, guarded, error))
        return false;
    if (random)
        guarded_randomise(guarded, random);
    return guarded_upload(guarded, error);
}

static bool make_weight(struct memory_target target, struct gemm_problem *problem,
                        struct random *random, struct error *error) {
    const struct gemm_case *shape = &problem->shape;
    bsk_weight_spec spec;
    if (shape->weight == WEIGHT_BSR) {
        if (!make_blocks(problem, random, error))
            return false;
        spec = bsk_bsr_spec(shape->features, shape->depth, problem->row_offsets.host,
                            problem->columns.host, problem->w.host);
        spec.batch = weight_matrices(shape);
        spec.flags = shape->stays_sparse ? BSK_WEIGHT_STAYS_SPARSE : 0;
    } else {
        struct operand w = {values_dtype(shape), shape->one_w ? 0 : shape->batch, shape->features,
                            shape->depth / value_columns(shape), shape->w};
        if (!make_operand(target, w, random, &problem->w, error))
            return false;
        spec = bsk_dense_spec(problem->w.shared);
    }
    if (shape->weight == WEIGHT_IN_BUFFER) {
        problem->job.w = problem->w.shared;
        return true;
    }
    if (!make_scales(problem, random, &spec, error))
        return false;
    if (shape->format.sparsity == GIVEN_2_4) {
        make_two_of_four(problem);
        if (!guarded_upload(&problem->w, error))
            return false;
    }
    int64_t start = clock_now();
    bool ok = succeeded(bsk_weight_create(target.client, &spec, &problem->job.weight), error);
    problem->pack_seconds = (double)(clock_now() - start) / SECOND;
    return ok;
}

bool gemm_problem_create(struct memory_target target, const struct gemm_case *shape, uint64_t seed,
                         struct gemm_problem *problem, struct error *error) {
    struct random random = {seed};
    struct operand x = {x_dtype(shape), shape->one_x ? 0 : shape->batch, shape->tokens,
                        shape->depth, shape->x};
    struct operand y = {shape->out, shape->batch, shape->tokens, shape->features, shape->y};
    struct operand bias = {shape->bias, shape->one_bias ? 0 : shape->batch, -1, shape->features,
                           shape->bias_placement};
    *problem = (struct gemm_problem){.shape = *shape};
    if (!make_operand(target, x, &random, &problem->x, error) ||
        !make_operand(target, y, shape->beta != 0 ? &random : NULL, &problem->y, error) ||
        (shape->bias && !make_operand(target, bias, &random, &problem->bias, error)))
        return false;
    problem->job = bsk_gemm_job((bsk_weight){0}, problem->x.shared, problem->y.shared);
    problem->job.bias = problem->bias.shared;
    problem->job.alpha = shape->alpha != 0 ? shape->alpha : 1;
    problem->job.beta = shape->beta;
    problem->job.activation = shape->activation;
    return make_weight(target, problem, &random, error);
}

bool gemm_problem_thin(const struct gemm_problem *dense, int64_t block, double density,
                       uint64_t seed, struct gemm_problem *sparse, struct error *error) {
    *sparse = *dense;
    sparse->borrows = true;
    sparse->shape.weight = WEIGHT_BSR;
    sparse->shape.block_rows = sparse->shape.block_cols = block;
    sparse->shape.density = density;
    sparse->job = bsk_gemm_job((bsk_weight){0}, dense->x.shared, dense->y.shared);
    return make_weight(dense->x.target, sparse, &(struct random){seed}, error);
}
