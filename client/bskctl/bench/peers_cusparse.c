/* cuSPARSE's SpMM. It computes C = A * B, so B and C are the transposes of x and y. */
#include "client/bskctl/bench/peers_cusparse.h"

#include "client/bskctl/bench/peers_cuda.h"
#include "verify/cuda.h"

#include <cusparse.h>
#include <math.h>

struct algorithm {
    bool is_spmv;
    int code;        /* a cusparseSpMMAlg_t or cusparseSpMVAlg_t. 0 is the default */
    bool preprocess; /* before it is timed */
};

struct product {
    struct guarded_tensor offsets, columns, values;
    cusparseHandle_t handle;
    cusparseSpMatDescr_t a;
    cusparseDnMatDescr_t b, c;
    cusparseDnVecDescr_t x, y; /* if there is one token */
    struct scalars scalars;
    struct algorithm algorithm;
    void *workspace;
};

static bool check(cusparseStatus_t status, struct error *error) {
    bool refused =
        status == CUSPARSE_STATUS_NOT_SUPPORTED || status == CUSPARSE_STATUS_INVALID_VALUE;
    return status == CUSPARSE_STATUS_SUCCESS ||
           fail(error, refused ? BSK_UNSUPPORTED : BSK_SYSTEM, "cuSPARSE: %s",
                cusparseGetErrorString(status));
}

#define SPMM(p)                                                                                    \
    (p)->handle, CUSPARSE_OPERATION_NON_TRANSPOSE, CUSPARSE_OPERATION_NON_TRANSPOSE,               \
        &(p)->scalars.alpha, (p)->a, (p)->b, &(p)->scalars.beta, (p)->c, (p)->scalars.type,        \
        (cusparseSpMMAlg_t)(p)->algorithm.code
#define SPMV(p)                                                                                    \
    (p)->handle, CUSPARSE_OPERATION_NON_TRANSPOSE, &(p)->scalars.alpha, (p)->a, (p)->x,            \
        &(p)->scalars.beta, (p)->y, (p)->scalars.type, (cusparseSpMVAlg_t)(p)->algorithm.code

static bool launch(const void *context, struct error *error) {
    const struct product *p = context;
    return check(p->algorithm.is_spmv ? cusparseSpMV(SPMV(p), p->workspace)
                                      : cusparseSpMM(SPMM(p), p->workspace),
                 error);
}

static bool prepare(struct product *p, struct error *error) {
    bool is_spmv = p->algorithm.is_spmv;
    size_t bytes = 0;
    return check(is_spmv ? cusparseSpMV_bufferSize(SPMV(p), &bytes)
                         : cusparseSpMM_bufferSize(SPMM(p), &bytes),
                 error) &&
           check_cuda(cudaMalloc(&p->workspace, bytes + 1), error) &&
           (!p->algorithm.preprocess ||
            check(is_spmv ? cusparseSpMV_preprocess(SPMV(p), p->workspace)
                          : cusparseSpMM_preprocess(SPMM(p), p->workspace),
                  error));
}

static bool describe_token(const bsk_tensor *matrix, cusparseDnVecDescr_t *vector,
                           struct error *error) {
    if (matrix->shape[0] != 1 || matrix->stride[1] != 1)
        return fail(error, BSK_UNSUPPORTED, "SpMV takes one contiguous token");
    return check(
        cusparseCreateDnVec(vector, matrix->shape[1], matrix->data, cuda_type(matrix->dtype)),
        error);
}

static bool describe_transpose(const bsk_tensor *matrix, cusparseDnMatDescr_t *transpose,
                               struct error *error) {
    return check(
        cusparseCreateDnMat(transpose, matrix->shape[1], matrix->shape[0],
                            leading_dimension(matrix), matrix->data, cuda_type(matrix->dtype),
                            is_row_major(matrix) ? CUSPARSE_ORDER_COL : CUSPARSE_ORDER_ROW),
        error);
}

static bool copy_to_device(const struct bench *bench, const struct guarded_tensor *from,
                           struct guarded_tensor *to, struct error *error) {
    const bsk_tensor *tensor = &from->host;
    if (!guarded_create(bench->target, tensor->dtype, tensor->rank, tensor->shape,
                        (struct placement){0}, to, error))
        return false;
    memcpy(to->host_base, from->host_base, to->bytes);
    return guarded_upload(to, error);
}

/* Unless the product has them already. */
static bool copy_blocks(const struct bench *bench, const struct gemm_problem *problem,
                        struct product *p, struct error *error) {
    return p->values.bytes || (copy_to_device(bench, &problem->row_offsets, &p->offsets, error) &&
                               copy_to_device(bench, &problem->columns, &p->columns, error) &&
                               copy_to_device(bench, &problem->w, &p->values, error));
}

static bool describe_csr(const struct bench *bench, const struct gemm_problem *problem,
                         struct product *p, struct error *error) {
    const struct gemm_case *shape = &problem->shape;
    return copy_blocks(bench, problem, p, error) &&
           check(cusparseCreateCsr(&p->a, shape->features, shape->depth, p->columns.host.shape[0],
                                   p->offsets.shared.data, p->columns.shared.data,
                                   p->values.shared.data, CUSPARSE_INDEX_32I, CUSPARSE_INDEX_32I,
                                   CUSPARSE_INDEX_BASE_ZERO, cuda_type(shape->in)),
                 error);
}

static bool describe_bsr(const struct bench *bench, const struct gemm_problem *problem,
                         struct product *p, struct error *error) {
    const struct gemm_case *shape = &problem->shape;
    int64_t side = shape->block_rows;
    return copy_blocks(bench, problem, p, error) &&
           check(cusparseCreateBsr(&p->a, shape->features / side, shape->depth / side,
                                   p->columns.host.shape[0], side, side, p->offsets.shared.data,
                                   p->columns.shared.data, p->values.shared.data,
                                   CUSPARSE_INDEX_32I, CUSPARSE_INDEX_32I, CUSPARSE_INDEX_BASE_ZERO,
                                   cuda_type(shape->in), CUSPARSE_ORDER_ROW),
                 error);
}

/* Every block row is padded to the fullest one's length, with zero blocks in column -1. */
static bool describe_blocked_ell(const struct bench *bench, const struct gemm_problem *problem,
                                 struct product *p, struct error *error) {
    const struct gemm_case *shape = &problem->shape;
    int64_t side = shape->block_rows;
    bsk_dtype dtype = problem->w.host.dtype;
    int64_t columns[] = {shape->features / side, 1};
    for (int64_t row = 0; row < columns[0]; row++) {
        struct block_range blocks = gemm_problem_blocks(problem, row);
        columns[1] = max64(columns[1], blocks.end - blocks.first);
    }
    const int64_t values[] = {shape->features, columns[1] * side};
    if (!guarded_create(bench->target, BSK_I32, 2, columns, (struct placement){0}, &p->columns,
                        error) ||
        !guarded_create(bench->target, dtype, 2, values, (struct placement){0}, &p->values, error))
        return false;
    memset(p->values.host.data, 0, (size_t)(values[0] * values[1] * dtype_size(dtype)));
    for (int64_t row = 0; row < shape->features; row++) {
        struct block_range blocks = gemm_problem_blocks(problem, row / side);
        for (int64_t i = 0; i < blocks.end - blocks.first; i++) {
            *(int32_t *)guarded_at(&p->columns, 0, 0, row / side, i) =
                (int32_t)gemm_problem_column(problem, blocks.first + i);
            memcpy(guarded_at(&p->values, 0, 0, row, i * side),
                   guarded_at(&problem->w, 0, blocks.first + i, row % side, 0),
                   (size_t)(side * dtype_size(dtype)));
        }
    }
    return guarded_upload(&p->columns, error) && guarded_upload(&p->values, error) &&
           check(cusparseCreateBlockedEll(&p->a, shape->features, shape->depth, side, values[1],
                                          p->columns.shared.data, p->values.shared.data,
                                          CUSPARSE_INDEX_32I, CUSPARSE_INDEX_BASE_ZERO,
                                          cuda_type(dtype)),
                 error);
}

typedef bool describer(const struct bench *bench, const struct gemm_problem *problem,
                       struct product *p, struct error *error);

/* Each algorithm gets descriptors of its own, since preprocessing leaves its results in them. */
static bool time_algorithm(const struct bench *bench, const struct gemm_problem *problem,
                           describer *describe, struct product *p, struct timing *timing,
                           struct error *error) {
    bool ok = describe(bench, problem, p, error) &&
              (p->algorithm.is_spmv ? describe_token(&problem->job.x, &p->x, error) &&
                                          describe_token(&problem->job.y, &p->y, error)
                                    : describe_transpose(&problem->job.x, &p->b, error) &&
                                          describe_transpose(&problem->job.y, &p->c, error)) &&
              prepare(p, error) &&
              time_in_process(bench, (struct action){launch, p}, timing, error);
    cudaFree(p->workspace);
    if (p->y)
        cusparseDestroyDnVec(p->y);
    if (p->x)
        cusparseDestroyDnVec(p->x);
    if (p->c)
        cusparseDestroyDnMat(p->c);
    if (p->b)
        cusparseDestroyDnMat(p->b);
    if (p->a)
        cusparseDestroySpMat(p->a);
    *p = (struct product){p->offsets, p->columns, p->values, p->handle, .scalars = p->scalars};
    return ok;
}

/* With a short timing of each. If it takes none of them, that leaves the default. */
static bool choose_csr_algorithm(const struct bench *bench, const struct gemm_problem *problem,
                                 struct product *p, struct error *error) {
    static const struct algorithm algorithms[] = {{false, CUSPARSE_SPMM_CSR_ALG1, true},
                                                  {false, CUSPARSE_SPMM_CSR_ALG2},
                                                  {false, CUSPARSE_SPMM_CSR_ALG3, true},
                                                  {true, CUSPARSE_SPMV_CSR_ALG1, true},
                                                  {true, CUSPARSE_SPMV_CSR_ALG2, true}};
    struct bench quick = *bench;
    struct algorithm best = {0};
    double best_us = INFINITY;
    quick.rest_ns = 0;
    quick.settings.repeats = 3;
    for (size_t i = 0; i < COUNT_OF(algorithms); i++) {
        struct timing timing;
        p->algorithm = algorithms[i];
        if (!time_algorithm(&quick, problem, describe_csr, p, &timing, error)) {
            if (error->code != BSK_UNSUPPORTED)
                return false;
        } else if (timing.us < best_us) {
            best = algorithms[i];
            best_us = timing.us;
        }
    }
    p->algorithm = best;
    return guarded_upload(&problem->y, error); /* so that no other algorithm's result is checked */
}

static bool time_product(const struct bench *bench, const struct gemm_problem *problem,
                         describer *describe, struct timing *timing, struct error *error) {
    const struct gemm_case *shape = &problem->shape;
    int64_t side = shape->block_rows;
    if (side != shape->block_cols || shape->features % side || shape->depth % side ||
        !problem->columns.host.shape[0])
        return fail(error, BSK_UNSUPPORTED, "cuSPARSE needs some whole, square blocks");
    struct product p = {.scalars = scalars_of(&problem->job)};
    bool ok = check(cusparseCreate(&p.handle), error) &&
              (describe != describe_csr || choose_csr_algorithm(bench, problem, &p, error)) &&
              time_algorithm(bench, problem, describe, &p, timing, error);
    if (p.handle)
        cusparseDestroy(p.handle);
    guarded_destroy(&p.offsets);
    guarded_destroy(&p.columns);
    guarded_destroy(&p.values);
    return ok;
}

bool cusparse_time_bsr(const struct bench *bench, const struct gemm_problem *problem,
                       struct timing *timing, struct error *error) {
    return time_product(bench, problem, describe_bsr, timing, error);
}

bool cusparse_time_blocked_ell(const struct bench *bench, const struct gemm_problem *problem,
                               struct timing *timing, struct error *error) {
    return time_product(bench, problem, describe_blocked_ell, timing, error);
}

bool cusparse_time_csr(const struct bench *bench, const struct gemm_problem *problem,
                       struct timing *timing, struct error *error) {
    return time_product(bench, problem, describe_csr, timing, error);
}
