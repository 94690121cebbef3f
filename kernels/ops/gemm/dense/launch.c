/*
 * Dense GEMM. cuBLASLt runs a job whole if it can. Otherwise it leaves 32-bit sums in scratch
 * memory, a panel at a time, with a pass before it for operands that it cannot address and the
 * epilogue after it. Either way a result is rounded once.
 */
#include "kernels/ops/gemm/dense/launch.h"

#include "kernels/ops/gemm/dense/cublas.h"
#include "kernels/ops/gemm/dense/panels.h"
#include "kernels/ops/gemm/dense/passes.h"

#include <assert.h>

/* With two passes, scratch memory holds these three, and then cuBLASLt's workspace. */
enum { AREA_SUMS, AREA_X, AREA_W, AREAS };
enum { AREA_BYTES = 32 << 20 }; /* at most */
static_assert(CUBLAS_WORKSPACE_BYTES + AREAS * AREA_BYTES <= GPU_SCRATCH_BYTES, "areas fit");
static_assert(DENSE_PANEL * (DENSE_PANEL + 4 * 8) * 4 <= AREA_BYTES, "a panel's sums fit");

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

static struct matrix scratch_matrix(char *area, bsk_dtype dtype, int64_t rows, int64_t cols,
                                    bool transposed) {
    return (struct matrix){
        .data = area,
        .dtype = dtype,
        .batch_stride = padded_bytes(rows, cols, 1),
        .row_stride = transposed ? 1 : round_up(cols, 8),
        .col_stride = transposed ? round_up(rows, 8) : 1,
    };
}

/* Replaces `operand` with a copy in `area`. */
static bool gather(const struct gpu_context *context, struct matrix *operand, char *area,
                   int64_t batch, int64_t rows, int64_t cols, struct error *error) {
    struct matrix from = *operand;
    *operand = scratch_matrix(area, from.dtype, rows, cols, false);
    return dense_gather(context, from, *operand, batch, rows, cols, error);
}

struct two_pass {
    bool gather_x, gather_w;
    int64_t depth_at_once;
    int64_t batch_at_once; /* matrices that fit in scratch memory together */
};

static struct two_pass two_pass_for(const struct gemm *gemm) {
    const struct epilogue *out = &gemm->out;
    struct two_pass two_pass = {.gather_x = !cublas_addresses(&gemm->x, out->tokens, gemm->depth),
                                .gather_w = !cublas_addresses(&gemm->w, out->features, gemm->depth),
                                .depth_at_once = gemm->depth,
                                .batch_at_once = 1};
    if (two_pass.gather_x || two_pass.gather_w)
        two_pass.depth_at_once =
            min64(gemm->depth, AREA_BYTES / 2 / dense_panel_features(gemm) / 8 * 8);
    if (dense_parts(gemm) == gemm->batch) {
        int64_t bytes = padded_bytes(out->tokens, out->features, 4);
        if (two_pass.gather_x || two_pass.gather_w)
            bytes = max64(
                bytes, padded_bytes(max64(out->tokens, out->features), two_pass.depth_at_once, 2));
        two_pass.batch_at_once = AREA_BYTES / bytes;
    }
    return two_pass;
}

/* The last place is the workspace's. */
static bool find_areas(const struct gpu_context *context, const struct gemm *panel,
                       struct two_pass two_pass, char *areas[AREAS + 1], struct error *error) {
    const struct epilogue *out = &panel->out;
    const int64_t matrix_bytes[AREAS] = {
        [AREA_SUMS] = padded_bytes(out->tokens, out->features, 4),
        [AREA_X] = two_pass.gather_x ? padded_bytes(out->tokens, two_pass.depth_at_once, 2) : 0,
        [AREA_W] = two_pass.gather_w ? padded_bytes(out->features, two_pass.depth_at_once, 2) : 0};
    int64_t offsets[AREAS + 1] = {0};
    for (int area = 0; area < AREAS; area++)
        offsets[area + 1] = offsets[area] + round_up(panel->batch * matrix_bytes[area], 256);
    if (!context->scratch(context, (size_t)offsets[AREAS] + CUBLAS_WORKSPACE_BYTES, areas, error))
        return false;
    for (int area = 1; area <= AREAS; area++)
        areas[area] = areas[0] + offsets[area];
    return true;
}

static bool launch_two_pass(const struct gpu_context *context, const struct gemm *panel,
                            struct two_pass two_pass, struct error *error) {
    const struct epilogue *out = &panel->out;
    struct matrix sums = {0};
    char *areas[AREAS + 1];
    if (!find_areas(context, panel, two_pass, areas, error))
        return false;
    for (int64_t depth = 0; depth < panel->depth; depth += two_pass.depth_at_once) {
        sums = scratch_matrix(areas[AREA_SUMS], cublas_sum_type(panel->x.dtype), out->tokens,
                              out->features,
                              matrix_is_transposed(&out->y) && dtype_is_half(panel->x.dtype));
        struct gemm product = *panel;
        product.depth = (int32_t)min64(two_pass.depth_at_once, panel->depth - depth);
        product.x.data = matrix_at(&panel->x, 0, 0, depth);
        product.w.data = matrix_at(&panel->w, 0, 0, depth);
        product.out = (struct epilogue){.tokens = out->tokens,
                                        .features = out->features,
                                        .y = sums,
                                        .alpha = 1,
                                        .beta = depth ? 1 : 0};
        if ((two_pass.gather_x && !gather(context, &product.x, areas[AREA_X], product.batch,
                                          out->tokens, product.depth, error)) ||
            (two_pass.gather_w && !gather(context, &product.w, areas[AREA_W], product.batch,
                                          out->features, product.depth, error)))
            return false;
        cublasLtMatmulHeuristicResult_t choice;
        if (!cublas_choose(context, &product, false, &choice))
            return fail(error, BSK_UNSUPPORTED, "cuBLASLt has no kernel for this product");
        if (!cublas_launch(context, &product, &choice, areas[AREAS], error))
            return false;
    }
    return dense_finish(context, sums, out, panel->batch, error);
}

bool dense_launch(const struct gpu_context *context, const struct gemm *gemm, struct range parts,
                  bool whole, struct error *error) {
    /* Few tokens get the same bits whether or not their job could be cut into slices. */
    bool divisible = dense_parts(gemm) > 1 && (!whole || gemm->out.tokens <= GEMM_FEW_TOKENS);
    cublasLtMatmulHeuristicResult_t choice;
    bool one_pass = cublas_choose(context, gemm, divisible, &choice);
    struct two_pass two_pass = two_pass_for(gemm);
    char *workspace = NULL;
    if (one_pass && !context->scratch(context, choice.workspaceSize, &workspace, error))
        return false;
    while (parts.begin < parts.end) {
        struct range next = parts;
        if (!one_pass)
            next.end = min64(parts.end, parts.begin + two_pass.batch_at_once);
        struct gemm box = crop(gemm, dense_next_box(gemm, &next));
        parts.begin = next.begin;
        if (one_pass ? !cublas_launch(context, &box, &choice, workspace, error)
                     : !launch_two_pass(context, &box, two_pass, error))
            return false;
    }
    return true;
}
