#include "kernels/ops/gemm/packed/launch.h"

#include "kernels/ops/gemm/dense/passes.h"
#include "kernels/ops/gemm/packed/kernel_table.h"
#include "kernels/ops/gemm/packed/launch_sm90.h"

#include <assert.h>

enum { ALIGNED_X_BYTES = GPU_SCRATCH_BYTES - SPLIT_SCRATCH_BYTES };

static_assert(ALIGNED_X_BYTES > 0, "partial sums fit");
static_assert(MOST_SPLIT_K_CHUNKS * FINE_GROUP * GEMM_FEW_TOKENS * 4 <= SPLIT_SCRATCH_BYTES,
              "those of few tokens always do");

static bool persistent_launch(const struct gpu_context *context, const struct gemm *gemm,
                              struct range parts, struct error *error) {
    const struct epilogue *out = &gemm->out;
    const struct variant *variant = gemm->variant;
    const struct packed_weight *weight = gemm->weight;
    struct persistent_work p = {
        .schedule = tile_schedule_for(gemm),
        .out = *out,
        .block_scales = block_scales_of(weight),
        .group_scales = gemm->group_scales,
        .claimed = gpu_counters(context),
        .first_part = (uint32_t)parts.begin,
        .parts = (uint32_t)(parts.end - parts.begin),
        .cluster_tokens = variant->cluster_tokens,
        .blocks = variant->cluster_groups * variant->cluster_tokens,
        /* A TMA store clips at whole 16 bytes, so it would overrun a line of any other length. */
        .y_maps = dtype_is_half(out->y.dtype) && matrix_is_aligned(&out->y) &&
                  (matrix_is_transposed(&out->y) ? out->tokens : out->features) % 8 == 0,
    };
    int x_lines = matrix_is_transposed(&gemm->x)
                      ? K_TILE_COLS
                      : persistent_tokens(weight->form.group_rows) / variant->cluster_groups;
    if (!tensor_map_init(&p.x, &gemm->x, gemm->batch, out->tokens, gemm->depth,
                         (struct box){x_lines}, error) ||
        (p.y_maps && !tensor_map_init(&p.y, &out->y, gemm->batch, out->tokens, out->features,
                                      (struct box){OUT_BOX}, error)) ||
        (weight->form.dense &&
         !tensor_map_init(&p.w, &gemm->w, gemm->batch, out->features, gemm->depth,
                          (struct box){COARSE_GROUP / variant->cluster_tokens}, error)))
        return false;
    struct kernel_shape shape = {KERNEL_PERSISTENT, weight->form.strip_rows, 0, p.x.transposed};
    int64_t clusters = min64(p.parts, p.blocks == 4 ? context->gpu->clusters_of_four
                                                    : context->gpu->multiprocessors / p.blocks);
    return gpu_launch(context, kernel_for(gemm, shape),
                      (struct grid){clusters * p.blocks, p.blocks}, &p, error);
}

static bool stream_launch_sm80(const struct gpu_context *context, const struct gemm *sources,
                               const struct stream_work *work, int64_t blocks,
                               struct error *error) {
    struct stream_sm80_work p = {*work, .w = sources->w, sources->depth,
                                 matrix_is_aligned(&sources->x)};

    struct kernel_shape shape = {KERNEL_STREAM_SM80, work->schedule.layout.group_rows, 0,
                                 matrix_is_transposed(&sources->x)};
    return gpu_launch(context, kernel_for(sources, shape), (struct grid){blocks}, &p, error);
}

static bool launch_reduce(const struct gpu_context *context, const struct stream_work *work,
                          struct error *error) {
    const struct layout *layout = &work->schedule.layout;
    int64_t warps = (int64_t)layout->split_k.split_groups * (layout->group_rows / CELL_ROWS) *
                    ceil_div(work->tokens, REDUCE_TOKENS);
    return !warps || gpu_launch(context, stream_reduce_kernels.kernels,
                                (struct grid){warps / REDUCE_WARPS, .overlaps = true}, work, error);
}

static int hopper_tile_tokens(const struct stream_work *work, const struct gemm *gemm) {
    const struct layout *layout = &work->schedule.layout;
    const struct variant *variant = gemm->variant;
    int widest = stream_tokens(gemm->weight);
    if (layout->group_rows == FINE_GROUP)
        return widest;
    /* Two blocks on a multiprocessor finish sooner than one. */
    bool has_room = work->source_count == 1 && work->tokens <= GEMM_FEW_TOKENS &&
                    layout->split_k.k_chunks <= MULTIPROCESSORS;
    int tokens = (int)min64(has_room ? variant->tokens / 2 : variant->tokens, widest);
    while (tokens > 16 && work->tokens <= tokens / 2 &&
           work->source_count <= tile_sources(tokens / 2))
        tokens /= 2;
    return tokens;
}

/*
 * The size of the clusters that each reduce one group's K chunks, or 0 to use reduce.cu. With more
 * blocks than multiprocessors, clusters would be placed unevenly.
 */
static int cluster_for(const struct layout *layout, int64_t blocks) {
    enum { LARGEST_CLUSTER = 8 };
    bool fits = layout->group_rows == COARSE_GROUP && blocks <= MULTIPROCESSORS;
    return fits && layout->split_k.splits > 1 && layout->split_k.splits <= LARGEST_CLUSTER
               ? layout->split_k.splits
               : 0;
}

static int64_t aligned_x_bytes(const struct gemm *gemm, int64_t tokens) {
    return tokens * round_up(gemm->depth, 16) * dtype_size(gemm->x.dtype);
}

/*
 * The portable kernel sums in another order than the Hopper kernel. So for few tokens the weight
 * alone must choose between them: an x that the Hopper kernel cannot read is copied, and if the
 * weight is too deep for that copy, every x gets the portable kernel.
 */
static bool has_hopper_kernel(const struct gpu_context *context, const struct gemm *gemm) {
    return context->gpu->hopper && gemm->depth > 0 &&
           (gemm->variant->kind != VARIANT_SPLIT ||
            aligned_x_bytes(gemm, GEMM_FEW_TOKENS) <= ALIGNED_X_BYTES);
}

static bool should_align_x(const struct gpu_context *context, const struct gemm *gemm) {
    return has_hopper_kernel(context, gemm) && !matrix_has_aligned_rows(&gemm->x) &&
           aligned_x_bytes(gemm, (int64_t)gemm->batch * gemm->out.tokens) <= ALIGNED_X_BYTES;
}

/* Replaces x with a copy, after the partial sums in scratch memory. */
static bool align_x(const struct gpu_context *context, struct gemm *gemm, struct error *error) {
    struct matrix given = gemm->x;
    int64_t row_stride = round_up(gemm->depth, 16);
    gemm->x = (struct matrix){context->scratch + SPLIT_SCRATCH_BYTES, given.dtype,
                              gemm->out.tokens * row_stride, row_stride, 1};
    return dense_gather(context, given, gemm->x, gemm->batch, gemm->out.tokens, gemm->depth, error);
}

/* Runs a range of K chunks for VARIANT_SPLIT, or else a range of parts. */
static bool stream_launch(const struct gpu_context *context, const struct gemm *sources, int count,
                          struct range range, struct error *error) {
    bool split = sources->variant->kind == VARIANT_SPLIT;
    struct stream_work work = {tile_schedule_for(sources),
                               .source_count = count,
                               .first = (uint32_t)range.begin,
                               .partials = split ? (float *)context->scratch : NULL,
                               .integers = sources->x.dtype == BSK_I8,
                               .block_scales = block_scales_of(sources->weight)};
    for (int i = 0; i < count; i++) {
        work.sources[i] =
            (struct stream_source){.x = sources[i].x, sources[i].out, sources[i].group_scales};
        work.tokens += sources[i].out.tokens;
    }

    bool hopper = has_hopper_kernel(context, sources) && matrix_has_aligned_rows(&sources->x);
    int tile = hopper ? hopper_tile_tokens(&work, sources)
                      : persistent_tokens(work.schedule.layout.group_rows) / 2;
    work.token_tiles =
        (int)ceil_div(split ? work.tokens : min64(work.tokens, STREAM_PART_TOKENS), tile);
    int64_t blocks = (range.end - range.begin) * work.token_tiles;
    work.cluster = hopper && split ? cluster_for(&work.schedule.layout, blocks) : 0;
    return (hopper ? stream_launch_sm90(context, sources, &work, tile, blocks, error)
                   : stream_launch_sm80(context, sources, &work, blocks, error)) &&
           (!split || range.begin || work.cluster || launch_reduce(context, &work, error));
}

/* Launches one round. A source that would straddle two tiles of tokens is divided in two. */
static bool launch_round(const struct gpu_context *context, const struct gemm *gemms, int count,
                         struct range k_chunks, struct error *error) {
    if (count < 2)
        return stream_launch(context, gemms, 1, k_chunks, error);
    struct gemm sources[STREAM_SOURCES];
    int used = 0;
    int32_t room = stream_tokens(gemms->weight);
    for (int i = 0; i < count; room -= gemms[i++].out.tokens) {
        const struct gemm *gemm = &gemms[i];
        sources[used++] = *gemm;
        if (room > 0 && room < gemm->out.tokens) {
            sources[used - 1].out.tokens = room;
            sources[used++] = gemm_from(gemm, 0, room);
        }
    }
    return stream_launch(context, sources, used, k_chunks, error);
}

bool packed_launch(const struct gpu_context *context, const struct gemm *gemms, int count,
                   struct range parts, struct error *error) {
    if (gemms->variant->kind == VARIANT_PERSISTENT)
        return persistent_launch(context, gemms, parts, error);
    if (gemms->variant->kind == VARIANT_STREAM)
        return stream_launch(context, gemms, 1, parts, error);
    struct round round;
    bool ok = true;
    while (ok && parts.begin < parts.end) {
        round_take(gemms, count, &parts, &round);
        ok = (!should_align_x(context, round.sources) || align_x(context, round.sources, error)) &&
             launch_round(context, round.sources, round.count, round.k_chunks, error);
    }
    return ok;
}

bool packed_start(struct gpu *gpu, struct error *error) {
    const struct kernel *large = kernel_with_key(kernel_key(
        BSK_F16, false, BSK_F16, (struct kernel_shape){KERNEL_PERSISTENT, COARSE_STRIP}));
    cudaLaunchAttribute cluster = {.id = cudaLaunchAttributeClusterDimension,
                                   .val.clusterDim = {4, 1, 1}};
    cudaLaunchConfig_t config = {.gridDim = {4, 1, 1},
                                 .blockDim = {(unsigned)large->threads, 1, 1},
                                 .dynamicSmemBytes = (size_t)large->shared_bytes,
                                 .attrs = &cluster,
                                 .numAttrs = 1};
    return !gpu->hopper || gpu_check(cudaOccupancyMaxActiveClusters(&gpu->clusters_of_four,
                                                                    large->function, &config),
                                     "count the clusters that fit", error);
}
