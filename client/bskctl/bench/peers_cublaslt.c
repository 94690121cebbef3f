/*
 * cuBLASLt on 8-bit operands. It is column-major, so it computes y' = w * x'. FP8 sums are promoted
 * to FP32 as they go, which is its default and what bsk does.
 */
#include "client/bskctl/bench/peers_cublaslt.h"

#include "client/bskctl/bench/peers_cuda.h"
#include "verify/cuda.h"

#include <cublasLt.h>
#include <math.h>

enum { ALGORITHMS = 8, SEARCH_REPEATS = 5, WORKSPACE_BYTES = 64 << 20 };

struct matmul {
    const struct gemm_problem *problem;
    struct guarded_tensor filled, w_scales, x_scales;
    const void *w;
    cublasLtHandle_t handle;
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t w_layout, x_layout, y_layout;
    void *workspace;
};

struct candidate {
    struct matmul *matmul;
    const cublasLtMatmulAlgo_t *algorithm;
};

static bool check(cublasStatus_t status, struct error *error) {
    bool refused = status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE ||
                   status == CUBLAS_STATUS_ARCH_MISMATCH;
    return status == CUBLAS_STATUS_SUCCESS || fail(error, refused ? BSK_UNSUPPORTED : BSK_SYSTEM,
                                                   "cuBLASLt: %s", cublasLtGetStatusString(status));
}

static bool launch(const void *context, struct error *error) {
    const struct candidate *candidate = context;
    struct matmul *m = candidate->matmul;
    const bsk_gemm *job = &m->problem->job;
    struct scalars scalars = scalars_of(job);
    return check(cublasLtMatmul(m->handle, &m->operation, &scalars.alpha, m->w, &m->w_layout,
                                job->x.data, &m->x_layout, &scalars.beta, job->y.data, &m->y_layout,
                                job->y.data, &m->y_layout, candidate->algorithm, m->workspace,
                                WORKSPACE_BYTES, NULL),
                 error);
}

static bool set(struct matmul *m, cublasLtMatmulDescAttributes_t attribute, const void *value,
                size_t bytes, struct error *error) {
    return check(cublasLtMatmulDescSetAttribute(&m->operation, attribute, value, bytes), error);
}

#if CUBLAS_VERSION >= 120900
/* cuBLASLt takes them only on the device, with no gaps. */
static bool gather_scales(const struct bench *bench, const struct guarded_tensor *scales,
                          int64_t rows, struct guarded_tensor *vector, struct error *error) {
    if (!guarded_create(bench->target, BSK_F32, 1, &rows, (struct placement){0}, vector, error))
        return false;
    for (int64_t row = 0; row < rows; row++)
        *(float *)guarded_at(vector, 0, 0, 0, row) = (float)guarded_get(scales, 0, 0, row, 0);
    return guarded_upload(vector, error);
}

static bool describe_row_scales(const struct bench *bench, struct matmul *m, struct error *error) {
    const struct gemm_problem *problem = m->problem;
    const int32_t mode = CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F;
    return gather_scales(bench, &problem->scales, problem->shape.features, &m->w_scales, error) &&
           gather_scales(bench, &problem->x_scales, problem->shape.tokens, &m->x_scales, error) &&
           set(m, CUBLASLT_MATMUL_DESC_A_SCALE_MODE, &mode, sizeof mode, error) &&
           set(m, CUBLASLT_MATMUL_DESC_B_SCALE_MODE, &mode, sizeof mode, error) &&
           set(m, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, (const void *)&m->w_scales.shared.data,
               sizeof(void *), error) &&
           set(m, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, (const void *)&m->x_scales.shared.data,
               sizeof(void *), error);
}
#else
static bool describe_row_scales(const struct bench *bench, struct matmul *m, struct error *error) {
    (void)bench;
    (void)m;
    return fail(error, BSK_UNSUPPORTED, "cuBLASLt takes a scale for each row from CUDA 12.9 on");
}
#endif

/* Of a row-major matrix. */
static bool describe_transpose(const bsk_tensor *matrix, cublasLtMatrixLayout_t layout,
                               struct error *error) {
    return check(cublasLtMatrixLayoutInit(layout, cuda_type(matrix->dtype),
                                          (uint64_t)matrix->shape[1], (uint64_t)matrix->shape[0],
                                          matrix->stride[0]),
                 error);
}

static bool describe(const struct bench *bench, struct matmul *m, struct error *error) {
    const struct gemm_problem *problem = m->problem;
    const bsk_gemm *job = &problem->job;
    const int32_t transpose = CUBLAS_OP_T;
    bsk_tensor w;
    if (!dense_weight(bench, problem, &m->filled, &w, error))
        return false;
    m->w = w.data;
    cudaDataType sums = scalars_of(job).type;
    return check(cublasLtMatmulDescInit(
                     &m->operation, sums == CUDA_R_32I ? CUBLAS_COMPUTE_32I : CUBLAS_COMPUTE_32F,
                     sums),
                 error) &&
           set(m, CUBLASLT_MATMUL_DESC_TRANSA, &transpose, sizeof transpose, error) &&
           (!problem->scales.bytes || describe_row_scales(bench, m, error)) &&
           describe_transpose(&w, &m->w_layout, error) &&
           describe_transpose(&job->x, &m->x_layout, error) &&
           describe_transpose(&job->y, &m->y_layout, error);
}

/* Partial sums may meet only in 32 bits, as the check demands. */
static bool propose(struct matmul *m, cublasLtMatmulHeuristicResult_t proposals[ALGORITHMS],
                    int *count, struct error *error) {
    const uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    const uint64_t workspace = WORKSPACE_BYTES;
    cublasLtMatmulPreferenceOpaque_t preference;
    return check(cublasLtMatmulPreferenceInit(&preference), error) &&
           check(cublasLtMatmulPreferenceSetAttribute(&preference,
                                                      CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                                      &reductions, sizeof reductions),
                 error) &&
           check(cublasLtMatmulPreferenceSetAttribute(&preference,
                                                      CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                      &workspace, sizeof workspace),
                 error) &&
           check(cublasLtMatmulAlgoGetHeuristic(m->handle, &m->operation, &m->w_layout,
                                                &m->x_layout, &m->y_layout, &m->y_layout,
                                                &preference, ALGORITHMS, proposals, count),
                 error);
}

static bool find_fastest(const struct bench *bench, struct matmul *m, cublasLtMatmulAlgo_t *fastest,
                         struct error *error) {
    cublasLtMatmulHeuristicResult_t proposals[ALGORITHMS];
    int count = 0;
    double best_us = INFINITY;
    struct bench quick = *bench;
    quick.rest_ns /= 4;
    quick.settings.repeats = min64(bench->settings.repeats, SEARCH_REPEATS);
    if (!propose(m, proposals, &count, error))
        return false;
    for (int i = 0; i < count; i++) {
        struct candidate candidate = {m, &proposals[i].algo};
        struct timing timing;
        if (!time_in_process(&quick, (struct action){launch, &candidate}, &timing, error)) {
            if (error->code != BSK_UNSUPPORTED)
                return false;
        } else if (timing.us < best_us) {
            best_us = timing.us;
            *fastest = proposals[i].algo;
        }
    }
    return isfinite(best_us) ||
           fail(error, BSK_UNSUPPORTED, "cuBLASLt has no kernel for this product");
}

/* y is poisoned again after the search, so that what it holds is the fastest one's work. */
bool cublaslt_time(const struct bench *bench, const struct gemm_problem *problem,
                   struct timing *timing, struct error *error) {
    struct matmul m = {problem};
    cublasLtMatmulAlgo_t fastest;
    bool ok = check(cublasLtCreate(&m.handle), error) &&
              check_cuda(cudaMalloc(&m.workspace, WORKSPACE_BYTES), error) &&
              describe(bench, &m, error) && find_fastest(bench, &m, &fastest, error) &&
              guarded_upload(&problem->y, error) &&
              time_in_process(bench, (struct action){launch, &(struct candidate){&m, &fastest}},
                              timing, error);
    cudaFree(m.workspace);
    if (m.handle)
        cublasLtDestroy(m.handle);
    guarded_destroy(&m.filled);
    guarded_destroy(&m.w_scales);
    guarded_destroy(&m.x_scales);
    return ok;
}
