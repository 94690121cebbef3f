#include "kernels/ops/gemm/dense/cublas.h"

#include "kernels/ops/gemm/dense/panels.h"

/*
 * cuBLASLt computes D = A * B with D column-major. So A is the operand whose rows run along y's
 * contiguous axis: usually the weight, and x if y is transposed.
 */
struct call {
    const struct matrix *a, *b;
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t a_layout, b_layout, d_layout;
};

static cudaDataType cuda_type(bsk_dtype dtype) {
    switch (dtype) {
    case BSK_F16: return CUDA_R_16F;
    case BSK_BF16: return CUDA_R_16BF;
    case BSK_E4M3: return CUDA_R_8F_E4M3;
    case BSK_I8: return CUDA_R_8I;
    case BSK_I32: return CUDA_R_32I;
    default: return CUDA_R_32F;
    }
}

bool cublas_addresses(const struct matrix *matrix, int64_t rows, int64_t cols) {
    int64_t line = matrix_line_stride(matrix);
    return (matrix->col_stride == 1 || matrix->row_stride == 1) && line <= INT32_MAX &&
           line >= (matrix_is_transposed(matrix) ? rows : cols);
}

static void describe_matrix(cublasLtMatrixLayout_t layout, const struct matrix *matrix,
                            int32_t batch, int32_t rows, int32_t cols) {
    bool transposed = matrix_is_transposed(matrix);
    cublasLtMatrixLayoutInit(layout, cuda_type(matrix->dtype), (uint64_t)(transposed ? rows : cols),
                             (uint64_t)(transposed ? cols : rows), matrix_line_stride(matrix));
    cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch,
                                     sizeof batch);
    cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                     &matrix->batch_stride, sizeof matrix->batch_stride);
}

static void describe(struct call *call, const struct gemm *gemm) {
    const struct epilogue *out = &gemm->out;
    bool swap = matrix_is_transposed(&out->y);
    call->a = swap ? &gemm->x : &gemm->w;
    call->b = swap ? &gemm->w : &gemm->x;
    describe_matrix(&call->a_layout, call->a, gemm->batch, swap ? out->tokens : out->features,
                    gemm->depth);
    describe_matrix(&call->b_layout, call->b, gemm->batch, swap ? out->features : out->tokens,
                    gemm->depth);
    describe_matrix(&call->d_layout, &out->y, gemm->batch, out->tokens, out->features);

    cublasLtMatmulDesc_t operation = &call->operation;
    int32_t a_op = matrix_is_transposed(call->a) ? CUBLAS_OP_N : CUBLAS_OP_T;
    int32_t b_op = matrix_is_transposed(call->b) ? CUBLAS_OP_T : CUBLAS_OP_N;
    bool integers = gemm->x.dtype == BSK_I8;
    cublasLtMatmulDescInit(operation, integers ? CUBLAS_COMPUTE_32I : CUBLAS_COMPUTE_32F,
                           integers ? CUDA_R_32I : CUDA_R_32F);
    cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSA, &a_op, sizeof a_op);
    cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSB, &b_op, sizeof b_op);
}

static bool can_describe(const struct gemm *gemm) {
    const struct epilogue *out = &gemm->out;
    /* Some of its kernels round to 16 bits before they add a bias or beta * y, and again after. */
    bool rounds_once = !out->bias.data && (dtype_size(out->y.dtype) == 4 ||
                                           (out->y.dtype == gemm->x.dtype && out->beta == 0));
    return gemm->depth > 0 && !out->feature_scales.data && out->activation == BSK_IDENTITY &&
           rounds_once && cublas_addresses(&gemm->x, out->tokens, gemm->depth) &&
           cublas_addresses(&gemm->w, out->features, gemm->depth) &&
           cublas_addresses(&out->y, out->tokens, out->features);
}

/* The heuristic assumes 256 bytes unless told, and a wrong guess is a fault. */
static void set_alignment(cublasLtMatmulPreference_t preference,
                          cublasLtMatmulPreferenceAttributes_t which, const struct matrix *matrix) {
    int64_t strides =
        (matrix_line_stride(matrix) | matrix->batch_stride) * dtype_size(matrix->dtype);
    uint32_t bytes = 1U << __builtin_ctzll((uintptr_t)matrix->data | (uint64_t)strides | 256);
    cublasLtMatmulPreferenceSetAttribute(preference, which, &bytes, sizeof bytes);
}

static bool ask_heuristic(const struct gpu_context *context, const struct gemm *gemm,
                          bool divisible, cublasLtMatmulHeuristicResult_t *choice) {
    struct call call;
    describe(&call, gemm);

    /* Split-K may reduce only in FP32, and is ruled out if the split could vary with the box. */
    bool may_split = !divisible && dense_may_split(gemm);
    uint32_t reductions = may_split ? CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE : 0;
    uint64_t workspace = CUBLAS_WORKSPACE_BYTES;
    cublasLtMatmulPreferenceOpaque_t preference;
    cublasLtMatmulPreferenceInit(&preference);
    cublasLtMatmulPreferenceSetAttribute(&preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                         &reductions, sizeof reductions);
    cublasLtMatmulPreferenceSetAttribute(&preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                         &workspace, sizeof workspace);
    set_alignment(&preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, call.a);
    set_alignment(&preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, call.b);
    set_alignment(&preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, &gemm->out.y);
    set_alignment(&preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, &gemm->out.y);

    int found = 0;
    cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        context->gpu->cublas, &call.operation, &call.a_layout, &call.b_layout, &call.d_layout,
        &call.d_layout, &preference, 1, choice, &found);
    return status == CUBLAS_STATUS_SUCCESS && found;
}

/* All that the heuristic is told. */
struct question {
    int64_t handle, divisible, batch, tokens, features, depth;
    int64_t matrices[3][5];
};

static struct question question_of(const struct gpu_context *context, const struct gemm *gemm,
                                   bool divisible) {
    const struct matrix *matrices[] = {&gemm->x, &gemm->w, &gemm->out.y};
    struct question question = {(intptr_t)context->gpu->cublas,
                                divisible,
                                gemm->batch,
                                gemm->out.tokens,
                                gemm->out.features,
                                gemm->depth};
    for (size_t i = 0; i < COUNT_OF(matrices); i++) {
        const struct matrix *m = matrices[i];
        const int64_t facts[] = {(intptr_t)m->data % 256, m->dtype, m->batch_stride, m->row_stride,
                                 m->col_stride};
        memcpy(question.matrices[i], facts, sizeof facts);
    }
    return question;
}

/* The heuristic takes as long as a launch, so each thread remembers its last few answers. */
bool cublas_choose(const struct gpu_context *context, const struct gemm *gemm, bool divisible,
                   cublasLtMatmulHeuristicResult_t *choice) {
    static _Thread_local struct answer {
        struct question question;
        cublasLtMatmulHeuristicResult_t choice;
    } answers[16];
    static _Thread_local size_t oldest;
    if (!can_describe(gemm))
        return false;
    struct question question = question_of(context, gemm, divisible);
    for (const struct answer *answer = answers; answer < answers + COUNT_OF(answers); answer++) {
        if (!memcmp(&answer->question, &question, sizeof question)) {
            *choice = answer->choice;
            return true;
        }
    }
    if (!ask_heuristic(context, gemm, divisible, choice))
        return false;
    answers[oldest++ % COUNT_OF(answers)] = (struct answer){question, *choice};
    return true;
}

static bool check(cublasStatus_t status, struct error *error) {
    return status == CUBLAS_STATUS_SUCCESS ||
           (gpu_check(cudaGetLastError(), "run cuBLASLt", error) &&
            fail(error, status == CUBLAS_STATUS_ALLOC_FAILED ? BSK_NO_MEMORY : BSK_SYSTEM,
                 "cuBLASLt failed: %s", cublasLtGetStatusString(status)));
}

bool cublas_launch(const struct gpu_context *context, const struct gemm *gemm,
                   const cublasLtMatmulHeuristicResult_t *choice, char *workspace,
                   struct error *error) {
    const struct epilogue *out = &gemm->out;
    struct call call;
    describe(&call, gemm);
    const void *alpha = gemm->x.dtype == BSK_I8 ? (const void *)&(int32_t){1} : &out->alpha;
    return check(cublasLtMatmul(context->gpu->cublas, &call.operation, alpha, call.a->data,
                                &call.a_layout, call.b->data, &call.b_layout, &out->beta,
                                out->y.data, &call.d_layout, out->y.data, &call.d_layout,
                                &choice->algo, workspace, choice->workspaceSize, context->stream),
                 error);
}

static bool warm(const struct gpu_context *context, bsk_dtype dtype, int32_t tokens,
                 struct error *error) {
    enum { SIZE = 4096, BYTES = SIZE * SIZE * 2 };
    char *workspace;
    if (!context->scratch(context, CUBLAS_WORKSPACE_BYTES + 2 * BYTES, &workspace, error))
        return false;
    char *operands = workspace + CUBLAS_WORKSPACE_BYTES;
    struct matrix input = {operands, dtype, 0, SIZE, 1};
    struct matrix y = {operands + BYTES, dtype_is_8_bit(dtype) ? cublas_sum_type(dtype) : dtype, 0,
                       SIZE, 1};
    struct gemm gemm = {.batch = 1,
                        .depth = SIZE,
                        .x = input,
                        .w = input,
                        .out = {.tokens = tokens, .features = SIZE, .y = y, .alpha = 1}};
    cublasLtMatmulHeuristicResult_t choice;
    if (!cublas_choose(context, &gemm, false, &choice))
        return fail(error, BSK_SYSTEM, "cuBLASLt has no %s kernel for this card",
                    dtype_name(dtype));
    return cublas_launch(context, &gemm, &choice, workspace, error);
}

bool cublas_start(struct gpu *gpu, struct error *error) {
    return check(cublasLtCreate(&gpu->cublas), error);
}

bool cublas_warm(const struct gpu_context *context, struct error *error) {
    for (int32_t tokens = 1; tokens <= 4096; tokens *= 4)
        if (!warm(context, BSK_F16, tokens, error) || !warm(context, BSK_BF16, tokens, error))
            return false;
    return warm(context, BSK_I8, 2048, error) &&
           (!context->gpu->fp8 || warm(context, BSK_E4M3, 2048, error));
}

void cublas_stop(struct gpu *gpu) {
    if (gpu->cublas)
        cublasLtDestroy(gpu->cublas);
}
