#include "kernels/ops/gemm/packed/launch.h"

#include "kernels/formats/scattered_tile.h"
#include "kernels/ops/gemm/dense/passes.h"
#include "kernels/ops/gemm/packed/coo.h"
#include "kernels/ops/gemm/packed/kernel_table.h"
#include "kernels/ops/gemm/packed/reduce.h"
#include "kernels/ops/gemm/packed/work.h"

#include <assert.h>

enum { RESERVED_BYTES = 1024 }; /* of shared memory, by CUDA, for each block */

static_assert(SPLIT_SCRATCH_BYTES + COPIED_X_BYTES <= GPU_SCRATCH_BYTES, "partial sums fit");
static_assert(MOST_SPLIT_K_CHUNKS * FINE_GROUP * GEMM_FEW_TOKENS * 4 <= SPLIT_SCRATCH_BYTES,
              "those of few tokens always do");

/*
 * A grouped product's tile must not store past its last token, which only the device knows. So its
 * map is ragged: matrix n is the MOST_TILE_TOKENS rows of y before row n, and TMA clips at its end.
 */
static bool map_y(struct tensor_map *map, const struct gemm *gemm, int lines, struct error *error) {
    const struct epilogue *out = &gemm->out;
    struct box box = {lines};
    if (!gemm->experts)
        return tensor_map_init(map, &out->y, gemm->batch, out->tokens, out->features, box, error);
    struct matrix ragged = matrix_from(out->y, 0, -MOST_TILE_TOKENS, 0);
    ragged.batch_stride = ragged.row_stride;
    return tensor_map_init(map, &ragged, out->tokens + 1, MOST_TILE_TOKENS, out->features, box,
                           error);
}

static bool map_operands(struct persistent_work *p, const struct gemm *gemm, struct error *error) {
    const struct epilogue *out = &gemm->out;
    const struct variant *variant = gemm->variant;
    int x_lines =
        matrix_is_transposed(&gemm->x) ? K_TILE_COLS : gemm->tile_tokens / variant->cluster_groups;
    int rest = gemm->tile_tokens % OUT_BOX;
    return tensor_map_init(&p->x, &gemm->x, gemm->batch, out->tokens, gemm->depth,
                           (struct box){x_lines}, error) &&
           (!p->y_maps || map_y(&p->y, gemm, OUT_BOX, error)) &&
           (!p->y_maps || !rest || map_y(&p->y_rest, gemm, rest, error)) &&
           (!gemm->weight->form.dense ||
            tensor_map_init(&p->w, &gemm->w, gemm->batch, out->features, gemm->depth,
                            (struct box){COARSE_GROUP / variant->cluster_tokens}, error));
}

static bool persistent_launch(const struct gpu_context *context, const struct gemm *gemm,
                              struct range parts, struct error *error) {
    const struct epilogue *out = &gemm->out;
    const struct variant *variant = gemm->variant;
    const struct packed_weight *weight = gemm->weight;
    struct persistent_work p = {
        .schedule = tile_schedule_for(gemm),
        .shape = tile_shape_of(weight),
        .out = *out,
        .block_scales = block_scales_of(weight),
        .group_scales = gemm->group_scales,
        .claimed = context->counters,
        .first_part = (uint32_t)parts.begin,
        .parts = (uint32_t)(parts.end - parts.begin),
        .cluster_tokens = variant->cluster_tokens,
        .blocks = variant->cluster_groups * variant->cluster_tokens,
        /* A TMA store clips at whole 16 bytes, so it would overrun a line of any other length. */
        .y_maps = dtype_is_half(out->y.dtype) && matrix_is_aligned(&out->y) &&
                  (gemm->experts || /* whose lines are padded */
                   (matrix_is_transposed(&out->y) ? out->tokens : out->features) % 8 == 0),
    };
    const struct kernel *kernel =
        kernel_for(gemm, (struct kernel_shape){KERNEL_PERSISTENT, weight->form.strip_rows,
                                               gemm->tile_tokens, matrix_is_transposed(&gemm->x)});
    int64_t clusters = min64(p.parts, p.blocks == 4 ? context->gpu->clusters_of_four
                                                    : context->gpu->multiprocessors / p.blocks);
    return map_operands(&p, gemm, error) &&
           gpu_launch(context, kernel,
                      (struct grid){clusters * p.blocks, p.blocks, .overlaps = true}, &p, error);
}

/*
 * The blocks that share a multiprocessor. Each takes its whole share of the shared memory, so that
 * the card cannot stack blocks on some multiprocessors while others stand idle.
 */
static int stream_sharing(const struct gpu_context *context, const struct packed_weight *weight,
                          int tokens, int64_t blocks) {
    if (weight->form.group_rows == FINE_GROUP)
        return 1;
    int64_t waves = ceil_div(blocks, context->gpu->multiprocessors);
    bool widens = weight_widens(weight);
    int sharing = (int)min64(waves, stream_blocks(tokens, widens, weight->type.dtype == BSK_E4M3,
                                                  form_expands(&weight->form)));
    if (waves == 3 && sharing == 2 && !widens) /* the last block would run alone, with half */
        return 1;
    return sharing;
}

/* Of those that it has room for. More bytes in flight would make the blocks end unevenly. */
static int stages_in_use(const struct packed_weight *weight, int sharing, int stages) {
    enum { FINE_BYTES = 6 * K_TILE_BYTES, WIDENING_STAGES = 8 };
    if (weight->form.group_rows == FINE_GROUP) {
        int64_t k_tile_bytes = (int64_t)weight->k_tiles_at / max64(weight->k_tiles, 1);
        return (int)min64(stages, FINE_BYTES / max64(k_tile_bytes, 1));
    }
    return weight_widens(weight) && sharing > 1 ? (int)min64(stages, WIDENING_STAGES) : stages;
}

static bool map_streamed_operands(struct stream_sm90_work *p, const struct gemm *gemm,
                                  int tile_tokens, struct error *error) {
    struct tensor_map w = {0};
    struct tensor_map x = {0};
    bool ok = (!gemm->weight->form.dense ||
               tensor_map_init(&w, &gemm->w, gemm->batch, gemm->out.features, gemm->depth,
                               (struct box){COARSE_GROUP}, error)) &&
              (p->work.source_count > 1 ||
               tensor_map_init(&x, &gemm->x, gemm->batch, gemm->out.tokens, gemm->depth,
                               (struct box){(int)min64(gemm->out.tokens, tile_tokens)}, error));
    p->w = w.map;
    p->x = x.map;
    p->x_batch_step = !x.repeats;
    return ok;
}

/* Lays out the ring of stages, and returns the size of all of a block's shared memory. */
static int plan_stages(struct stream_sm90_work *p, const struct packed_weight *weight,
                       struct kernel_shape shape, int sharing) {
    bool expands = form_expands(&weight->form);
    int sets = 1 + shape.two_sets;
    int first_stage = HEADER_BYTES + sets * GROUP_CELLS * zeros_bytes(weight->form.scattered);
    int room = (SM90_SHARED_BYTES + RESERVED_BYTES) / sharing - RESERVED_BYTES - first_stage;
    int tile_bytes = expands ? weight->largest_k_tile / 2 : weight->tile_bytes;
    p->x_bytes = (int)round_up(min64(p->work.tokens, shape.tokens), 8) * 128;
    p->stage_bytes = p->x_bytes + k_tile_room(weight->type.dtype, tile_bytes);
    /* wgmma reads a whole tile of x, even from the last stage. */
    int overhang = (int)max64(shape.tokens * 128 - p->stage_bytes, 0);
    int stages = (int)min64((room - overhang) / p->stage_bytes, STREAM_MOST_STAGES);
    p->stages = stages_in_use(weight, sharing, stages);
    p->stages -= stream_takes_pairs(expands, shape.tokens) ? p->stages % 2 : 0;
    /* The sums take the stages' place. */
    int sums_bytes = sets * shape.tokens * (weight->form.group_rows + SUMS_PADDING) * 4;
    return first_stage + (int)max64(stages * p->stage_bytes + overhang, sums_bytes);
}

static bool stream_launch_sm90(const struct gpu_context *context, const struct gemm *sources,
                               const struct stream_work *work, int tokens, int64_t blocks,
                               struct error *error) {
    const struct packed_weight *weight = sources->weight;
    int sharing = stream_sharing(context, weight, tokens, blocks);
    struct kernel_shape shape = {KERNEL_STREAM_SM90,
                                 weight->form.strip_rows,
                                 tokens,
                                 .all_sources = work->source_count > tile_sources(tokens),
                                 .two_sets = form_expands(&weight->form) &&
                                             tokens == MERGED_TILE_TOKENS && sharing == 1,
                                 .groups = known_groups_for(weight->type, tokens)};
    struct stream_sm90_work p = {.depth = sources->depth, .work = *work};
    struct grid grid = {blocks, work->cluster > 1 ? work->cluster : 0, true,
                        plan_stages(&p, weight, shape, sharing)};
    return map_streamed_operands(&p, sources, tokens, error) &&
           gpu_launch(context, kernel_for(sources, shape), grid, &p, error);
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

/* With few tokens, the narrowest tile that holds them all. */
static int hopper_tile_tokens(const struct stream_work *work, const struct gemm *gemm) {
    static const int widths[] = {STREAM_WIDTHS(WIDTH_ALONE, )};
    if (work->schedule.layout.group_rows == FINE_GROUP)
        return stream_tokens(gemm->weight);
    if (gemm->variant->kind == VARIANT_STREAM)
        return gemm->tile_tokens;
    if (work->tokens <= MERGED_TILE_TOKENS)
        return MERGED_TILE_TOKENS;
    size_t i = 0;
    while (i + 1 < COUNT_OF(widths) &&
           (work->tokens > widths[i] || work->source_count > tile_sources(widths[i])))
        i++;
    /* Such a weight was split for blocks that share a multiprocessor, as its widest tile cannot. */
    struct split_k split_k = work->schedule.layout.split_k;
    if (weight_widens(gemm->weight) && widths[i] == GEMM_FEW_TOKENS &&
        split_k.split_k_chunks > MULTIPROCESSORS)
        return widths[i] / 2;
    return widths[i];
}

/* True if a cluster can reduce each group's K chunks, so that reduce.cu is not needed. */
static bool splits_fit_a_cluster(const struct layout *layout) {
    return layout->group_rows == COARSE_GROUP && layout->split_k.splits > 1 &&
           layout->split_k.splits <= LARGEST_CLUSTER;
}

/*
 * The portable kernel sums in another order than the Hopper kernel. So for few tokens the weight
 * alone must choose between them: an x that the Hopper kernel cannot read is copied, and if the
 * weight is too deep for that copy, every x gets the portable kernel.
 */
static bool has_hopper_kernel(const struct gpu_context *context, const struct gemm *gemm) {
    return context->gpu->hopper && gemm->depth > 0 &&
           (gemm->variant->kind != VARIANT_SPLIT ||
            aligned_x_bytes(gemm, GEMM_FEW_TOKENS) <= COPIED_X_BYTES);
}

static bool should_align_x(const struct gpu_context *context, const struct gemm *gemm) {
    return has_hopper_kernel(context, gemm) && !matrix_has_aligned_rows(&gemm->x) &&
           x_can_be_copied(gemm);
}

/* Replaces x with a copy at `to`. */
static bool align_x(const struct gpu_context *context, struct gemm *gemm, char *to,
                    struct error *error) {
    struct matrix given = gemm->x;
    int64_t row_stride = round_up(gemm->depth, 16);
    gemm->x = (struct matrix){to, given.dtype, gemm->out.tokens * row_stride, row_stride, 1};
    return dense_gather(context, given, gemm->x, gemm->batch, gemm->out.tokens, gemm->depth, error);
}

/* With split-K it runs a range of K chunks, and else a range of parts. */
static bool launch_items(const struct gpu_context *context, const struct gemm *sources, int count,
                         struct range range, float *partials, struct error *error) {
    bool split = sources->variant->kind == VARIANT_SPLIT;
    struct stream_work work = stream_work_of(sources, count, range.begin, partials);
    bool hopper = has_hopper_kernel(context, sources) && matrix_has_aligned_rows(&sources->x);
    int tile = hopper ? hopper_tile_tokens(&work, sources)
                      : persistent_tokens(work.schedule.layout.group_rows) / 2;
    work.token_tiles =
        (int)ceil_div(split ? work.tokens : min64(work.tokens, work.schedule.part_tokens), tile);
    int64_t blocks = (range.end - range.begin) * work.token_tiles;
    if (hopper && !split) {
        work.cluster = sources->splits;
        blocks *= work.cluster;
    } else if (hopper && splits_fit_a_cluster(&work.schedule.layout)) {
        work.items = ITEMS_ARE_GROUPS;
        work.cluster = work.schedule.layout.split_k.splits;
    }
    return (hopper ? stream_launch_sm90(context, sources, &work, tile, blocks, error)
                   : stream_launch_sm80(context, sources, &work, blocks, error)) &&
           stream_reduce_launch(context, &work, error);
}

/* Scratch memory holds any partial sums, and then any copy of x, which has just one source. */
static bool launch_streaming(const struct gpu_context *context, struct gemm *sources, int count,
                             struct range range, int64_t sums_bytes, struct error *error) {
    bool aligns_x = should_align_x(context, sources);
    int64_t bytes = sums_bytes + (aligns_x ? whole_x_bytes(sources) : 0);
    char *scratch = NULL;
    return (!bytes || context->scratch(context, (size_t)bytes, &scratch, error)) &&
           (!aligns_x || align_x(context, sources, scratch + sums_bytes, error)) &&
           launch_items(context, sources, count, range, (float *)scratch, error);
}

bool packed_launch(const struct gpu_context *context, const struct gemm *gemms, int count,
                   struct range parts, struct error *error) {
    if (gemms->weight->form.scattered == COO)
        return coo_launch(context, gemms, count, parts, error);
    if (gemms->variant->kind == VARIANT_PERSISTENT)
        return persistent_launch(context, gemms, parts, error);
    if (gemms->variant->kind == VARIANT_STREAM)
        return launch_streaming(context, (struct gemm[]){*gemms}, 1, parts, 0, error);
    struct round round;
    bool ok = true;
    while (ok && parts.begin < parts.end) {
        round_take(gemms, count, &parts, &round);
        ok = launch_streaming(context, round.sources, round.count, round.k_chunks,
                              partial_sum_bytes(gemms->weight, round_tokens(&round)), error);
    }
    return ok;
}

bool packed_start(struct gpu *gpu, struct error *error) {
    const struct kernel *large = kernel_with_key(kernel_key(
        BSK_F16, false, BSK_F16, (struct kernel_shape){KERNEL_PERSISTENT, COARSE_STRIP, 256}));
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
