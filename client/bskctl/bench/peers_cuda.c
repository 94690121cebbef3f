#include "client/bskctl/bench/peers_cuda.h"

#include "verify/cuda.h"

static cublasHandle_t cublas;

/* Partial sums stay in FP32, as bsk's do and as the check demands. */
bool cublas_open(cublasHandle_t *handle, struct error *error) {
    return (!cublasCreate(handle) &&
            !cublasSetMathMode(*handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION)) ||
           fail(error, BSK_SYSTEM, "cannot start cuBLAS");
}

bool cublas_open_default(struct error *error) {
    return cublas_open(&cublas, error);
}

/* cuBLAS is column-major, so its first operand is the one along y's contiguous axis. */
bool cublas_gemm(cublasHandle_t handle, const bsk_gemm *gemm, struct error *error) {
    const bsk_tensor *a = is_row_major(&gemm->y) ? &gemm->w : &gemm->x;
    const bsk_tensor *b = is_row_major(&gemm->y) ? &gemm->x : &gemm->w;
    cublasStatus_t status =
        cublasGemmEx(handle, is_row_major(a) ? CUBLAS_OP_T : CUBLAS_OP_N,
                     is_row_major(b) ? CUBLAS_OP_N : CUBLAS_OP_T, (int)a->shape[0],
                     (int)b->shape[0], (int)a->shape[1], &gemm->alpha, a->data, cuda_type(a->dtype),
                     (int)leading_dimension(a), b->data, cuda_type(b->dtype),
                     (int)leading_dimension(b), &gemm->beta, gemm->y.data, cuda_type(gemm->y.dtype),
                     (int)leading_dimension(&gemm->y), CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
    return status == CUBLAS_STATUS_SUCCESS ||
           fail(error, BSK_SYSTEM, "cuBLAS: %s", cublasGetStatusString(status));
}

bool cublas_launch(const void *gemm, struct error *error) {
    return cublas_gemm(cublas, gemm, error);
}

bool cublas_launch_and_wait(const void *gemm, struct error *error) {
    return cublas_launch(gemm, error) && check_cuda(cudaStreamSynchronize(NULL), error);
}

bool time_in_process(const struct bench *bench, struct action launch, struct timing *timing,
                     struct error *error) {
    static cudaEvent_t events[MOST_REPEATS][2];
    double seconds[MOST_REPEATS];
    size_t repeats = (size_t)bench->settings.repeats;
    bool ok = launch.run(launch.context, error) && cublas_launch_and_wait(&bench->l2_flush, error);
    for (size_t i = 0; ok && i < repeats; i++)
        ok = events[i][1] || (check_cuda(cudaEventCreate(&events[i][0]), error) &&
                              check_cuda(cudaEventCreate(&events[i][1]), error));
    clock_sleep(bench->rest_ns);
    for (size_t i = 0; ok && i < repeats; i++)
        ok = cublas_launch(&bench->l2_flush, error) &&
             check_cuda(cudaEventRecord(events[i][0], NULL), error) &&
             launch.run(launch.context, error) &&
             check_cuda(cudaEventRecord(events[i][1], NULL), error);
    ok = ok && check_cuda(cudaStreamSynchronize(NULL), error);
    for (size_t i = 0; ok && i < repeats; i++) {
        float ms = 0;
        ok = check_cuda(cudaEventElapsedTime(&ms, events[i][0], events[i][1]), error);
        seconds[i] = ms / 1e3;
    }
    if (ok)
        *timing = timing_of(seconds, repeats);
    return ok;
}

static bool fill_out(const struct bench *bench, const struct gemm_problem *problem,
                     struct guarded_tensor *dense, struct error *error) {
    const struct gemm_case *shape = &problem->shape;
    const int64_t size[] = {shape->features, shape->depth};
    bsk_dtype dtype = problem->w.host.dtype;
    if (!guarded_create(bench->target, dtype, 2, size, (struct placement){0}, dense, error))
        return false;
    memset(dense->host.data, 0, (size_t)(size[0] * size[1] * dtype_size(dtype)));
    for (int64_t row = 0; row < shape->features; row++) {
        struct block_range blocks = gemm_problem_blocks(problem, row / shape->block_rows);
        for (int64_t block = blocks.first; block < blocks.end; block++) {
            int64_t left = gemm_problem_column(problem, block) * shape->block_cols;
            memcpy(guarded_at(dense, 0, 0, row, left),
                   guarded_at(&problem->w, 0, block, row % shape->block_rows, 0),
                   (size_t)(min64(shape->block_cols, shape->depth - left) * dtype_size(dtype)));
        }
    }
    return guarded_upload(dense, error);
}

bool dense_weight(const struct bench *bench, const struct gemm_problem *problem,
                  struct guarded_tensor *filled, bsk_tensor *w, struct error *error) {
    bool sparse = problem->shape.weight == WEIGHT_BSR;
    if (sparse && !fill_out(bench, problem, filled, error))
        return false;
    *w = sparse ? filled->shared : problem->w.shared;
    return true;
}
