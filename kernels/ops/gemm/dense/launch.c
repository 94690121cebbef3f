/*
 * Dense GEMM. cuBLASLt runs a job whole if it can. Otherwise it leaves 32-bit sums in scratch
 * memory, a panel at a time, with a pass before it for operands that it cannot address and the
 * epilogue after it. Either way a result is rounded once.
 */
#include "kernels/ops/gemm/dense/launch.h"

#include "kernels/ops/gemm/dense/cublas.h"
#include "kernels/ops/gemm/dense/passes.h"
#include "kernels/ops/gemm/dense/plan.h"

#include <assert.h>

/* After cuBLASLt's workspace, scratch memory holds these three. */
enum { AREA_SUMS, AREA_X, AREA_W, AREAS };
enum { AREA_BYTES = 32 << 20, GATHERED_DEPTH = AREA_BYTES / DENSE_PANEL / 2 };
static_assert(CUBLAS_WORKSPACE_BYTES + AREAS * AREA_BYTES <= GPU_SCRATCH_BYTES, "areas fit");
static_assert(DENSE_PANEL * DENSE_PANEL * 4 <= AREA_BYTES, "a panel's sums fit");

static struct gemm crop(const struct gemm *whole, struct dense_box box) {
    struct gemm part = *whole;
    part.batch = (int32_t)box.batches;
    part.out = epilogue_from(&whole->out, box.batch, box.token, box.feature);
    part.out.tokens = (int32_t)box.tokens;
    part.out.features = (int32_t)box.features;
    part.x.data = matrix_at(&whole->x, box.batch, box.token, 0);
    part.w.data = matrix_at(&whole->w, box.batch, box.feature, 0);
    return part;
}

static int64_t padded_bytes(int64_t rows, int64_t cols, int element_bytes) {
    return round_up(rows, 8) * round_up(max64(cols, 1), 8) * element_bytes;
}

static struct matrix scratch_matrix(const struct gpu_context *context, int area, bsk_dtype dtype,
                                    int64_t rows, int64_t cols, bool transposed) {
    return (struct matrix){
        .data = context->scratch + CUBLAS_WORKSPACE_BYTES + (size_t)area * AREA_BYTES,
        .dtype = dtype,
        .batch_stride = padded_bytes(rows, cols, 1),
        .row_stride = transposed ? 1 : round_up(cols, 8),
        .col_stride = transposed ? round_up(rows, 8) : 1,
    };
}

/* Replaces `operand` with a copy in `area`. */
static bool gather(const struct gpu_context *context, struct matrix *operand, int area,
                   int64_t batch, int64_t rows, int64_t cols, struct error *error) {
    struct matrix from = *operand;
    *operand = scratch_matrix(context, area, from.dtype, rows, cols, false);
    return dense_gather(context, from, *operand, batch, rows, cols, error);
}

struct detour {
    bool gather_x, gather_w;
    int64_t depth_step;
    int64_t batch_step; /* matrices that fit in scratch memory together */
};

static struct detour plan_detour(const struct gemm *gemm) {
    const struct epilogue *out = &gemm->out;
    struct detour detour = {.gather_x = !cublas_addresses(&gemm->x, out->tokens, gemm->depth),
                            .gather_w = !cublas_addresses(&gemm->w, out->features, gemm->depth),
                            .depth_step = gemm->depth,
                            .batch_step = 1};
    if (detour.gather_x || detour.gather_w)
        detour.depth_step = min64(gemm->depth, GATHERED_DEPTH);
    if (dense_parts(gemm) == gemm->batch) {
        int64_t bytes = padded_bytes(out->tokens, out->features, 4);
        if (detour.gather_x || detour.gather_w)
            bytes =
                max64(bytes, padded_bytes(max64(out->tokens, out->features), detour.depth_step, 2));
        detour.batch_step = AREA_BYTES / bytes;
    }
    return detour;
}

static bool launch_detour(const struct gpu_context *context, const struct gemm *panel,
                          struct detour detour, struct error *error) {
    const struct epilogue *out = &panel->out;
    struct matrix sums = {0};
    for (int64_t depth = 0; depth < panel->depth; depth += detour.depth_step) {
        sums = scratch_matrix(context, AREA_SUMS, cublas_sum_type(panel->x.dtype), out->tokens,
                              out->features,
                              matrix_is_transposed(&out->y) && dtype_is_half(panel->x.dtype));
        struct gemm step = *panel;
        step.depth = (int32_t)min64(detour.depth_step, panel->depth - depth);
        step.x.data = matrix_at(&panel->x, 0, 0, depth);
        step.w.data = matrix_at(&panel->w, 0, 0, depth);
        step.out = (struct epilogue){.tokens = out->tokens,
                                     .features = out->features,
                                     .y = sums,
                                     .alpha = 1,
                                     .beta = depth ? 1 : 0};
        if ((detour.gather_x &&
             !gather(context, &step.x, AREA_X, step.batch, out->tokens, step.depth, error)) ||
            (detour.gather_w &&
             !gather(context, &step.w, AREA_W, step.batch, out->features, step.depth, error)))
            return false;
        cublasLtMatmulAlgo_t algorithm;
        if (!cublas_choose(context, &step, false, &algorithm))
            return fail(error, BSK_UNSUPPORTED, "cuBLASLt has no kernel for this product");
        if (!cublas_launch(context, &step, &algorithm, error))
            return false;
    }
    return dense_finish(context, sums, out, panel->batch, error);
}

bool dense_launch(const struct gpu_context *context, const struct gemm *gemm, struct range parts,
                  struct error *error) {
    cublasLtMatmulAlgo_t algorithm;
    bool direct = cublas_choose(context, gemm, dense_parts(gemm) > 1, &algorithm);
    struct detour detour = plan_detour(gemm);
    while (parts.begin < parts.end) {
        struct range next = parts;
        if (!direct)
            next.end = min64(parts.end, parts.begin + detour.batch_step);
        struct gemm box = crop(gemm, dense_next_box(gemm, &next));
        parts.begin = next.begin;
        if (direct ? !cublas_launch(context, &box, &algorithm, error)
                   : !launch_detour(context, &box, detour, error))
            return false;
    }
    return true;
}
