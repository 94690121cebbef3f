/* cuSPARSE's SpMM. It computes C = A * B, so B and C are the transposes of x and y. */
#include "client/bskctl/bench/peers_cusparse.h"

#include "client/bskctl/bench/peers_cuda.h"
#include "verify/cuda.h"

#include <cusparse.h>

struct product {
    struct guarded_tensor offsets, columns, values;
    cusparseHandle_t handle;
    cusparseSpMatDescr_t a;
    cusparseDnMatDescr_t b, c;
    struct scalars scalars;
    void *workspace;
};

static bool check(cusparseStatus_t status, struct error *error) {
    bool refused =
        status == CUSPARSE_STATUS_NOT_SUPPORTED || status == CUSPARSE_STATUS_INVALID_VALUE;
    return status == CUSPARSE_STATUS_SUCCESS ||
           fail(error, refused ? BSK_UNSUPPORTED : BSK_SYSTEM, "cuSPARSE: %s",
                cusparseGetErrorString(status));
}

static bool launch(const void *context, struct error *error) {
    const struct product *p = context;
    return check(cusparseSpMM(p->handle, CUSPARSE_OPERATION_NON_TRANSPOSE,
                              CUSPARSE_OPERATION_NON_TRANSPOSE, &p->scalars.alpha, p->a, p->b,
                              &p->scalars.beta, p->c, p->scalars.type, CUSPARSE_SPMM_ALG_DEFAULT,
                              p->workspace),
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

static bool describe_bsr(const struct bench *bench, const struct gemm_problem *problem,
                         struct product *p, struct error *error) {
    const struct gemm_case *shape = &problem->shape;
    int64_t side = shape->block_rows;
    return copy_to_device(bench, &problem->row_offsets, &p->offsets, error) &&
           copy_to_device(bench, &problem->columns, &p->columns, error) &&
           copy_to_device(bench, &problem->w, &p->values, error) &&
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

static bool time_product(const struct bench *bench, const struct gemm_problem *problem,
                         describer *describe, struct timing *timing, struct error *error) {
    const struct gemm_case *shape = &problem->shape;
    int64_t side = shape->block_rows;
    if (side != shape->block_cols || shape->features % side || shape->depth % side ||
        !problem->columns.host.shape[0])
        return fail(error, BSK_UNSUPPORTED, "cuSPARSE needs some whole, square blocks");
    struct product p = {.scalars = scalars_of(&problem->job)};
    size_t bytes = 0;
    bool ok = check(cusparseCreate(&p.handle), error) && describe(bench, problem, &p, error) &&
              describe_transpose(&problem->job.x, &p.b, error) &&
              describe_transpose(&problem->job.y, &p.c, error) &&
              check(cusparseSpMM_bufferSize(p.handle, CUSPARSE_OPERATION_NON_TRANSPOSE,
                                            CUSPARSE_OPERATION_NON_TRANSPOSE, &p.scalars.alpha, p.a,
                                            p.b, &p.scalars.beta, p.c, p.scalars.type,
                                            CUSPARSE_SPMM_ALG_DEFAULT, &bytes),
                    error) &&
              check_cuda(cudaMalloc(&p.workspace, bytes + 1), error) &&
              time_in_process(bench, (struct action){launch, &p}, timing, error);
    cudaFree(p.workspace);
    if (p.c)
        cusparseDestroyDnMat(p.c);
    if (p.b)
        cusparseDestroyDnMat(p.b);
    if (p.a)
        cusparseDestroySpMat(p.a);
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
