#include "kernels/ops/mla_decode/launch.h"

/* Merged jobs get this many times their share of the card, since only it knows their lengths. */
enum { MERGED_OVERSUBSCRIPTION = 2 };

/* ---- Scratch memory ---- */

/* With no `start`, it only counts. */
struct scratch {
    char *start;
    size_t used;
};

static void *take(struct scratch *scratch, int64_t count, size_t size) {
    char *taken = scratch->start ? scratch->start + scratch->used : NULL;
    scratch->used += (size_t)ceil_div(count * (int64_t)size, 256) * 256;
    return taken;
}

static int64_t most_chunks(const struct mla_decode *decode) {
    return (int64_t)decode->sequences * mla_most_chunks(decode->table.longest, mla_rows(decode));
}

static size_t lay_out(struct mla_works *works, int64_t blocks, struct scratch scratch) {
    float *rest_scales = take(&scratch, blocks * MLA_REST_SCALES, sizeof(float));
    for (struct mla_work *work = works->jobs; work < works->jobs + works->count; work++) {
        const struct mla_decode *decode = &work->decode;
        int64_t partials = decode->is_batch_invariant ? most_chunks(decode) : 2L * work->workers;
        work->schedule = take(&scratch, 1, sizeof *work->schedule);
        if (decode->is_batch_invariant)
            work->chunks = take(&scratch, partials, sizeof *work->chunks);
        else
            work->sequences = take(&scratch, decode->sequences, sizeof *work->sequences);
        work->partial_out = take(&scratch, partials * work->rows * MLA_LATENT, sizeof(float));
        work->partial_lse = take(&scratch, partials * work->rows, sizeof(float));
        work->rest_scales = rest_scales;
    }
    return scratch.used;
}

static bool find_scratch(const struct gpu_context *context, struct mla_works *works, int64_t blocks,
                         struct error *error) {
    char *start;
    if (!context->scratch(context, lay_out(works, blocks, (struct scratch){0}), &start, error))
        return false;
    lay_out(works, blocks, (struct scratch){start});
    return true;
}

/* ---- Tensor maps ---- */

static bool map_lines(struct tensor_map *map, const struct lines *lines, int64_t line_stride,
                      int64_t batch, int64_t rows, int64_t cols, struct box box,
                      struct error *error) {
    struct matrix matrix = {lines->data, BSK_F16, lines->stride[0] / 2, line_stride / 2, 1};
    return tensor_map_init(map, &matrix, batch, rows, cols, box, error);
}

/*
 * True if TMA can map these lines. A tensor map has no stride of 0, so neither a page's lines nor,
 * if there are several, the pages may be broadcast.
 */
static bool lines_map(const struct lines *lines, int64_t line_stride, int64_t pages) {
    return line_stride > 0 && (pages == 1 || (pages > 1 && lines->stride[0] > 0));
}

static bool cache_maps(const struct mla_cache *cache) {
    return cache->page_size % 16 == 0 &&
           lines_map(&cache->latent, cache->latent.stride[1], cache->pages) &&
           (cache->format != MLA_16BIT ||
            lines_map(&cache->rope, cache->rope.stride[1], cache->pages));
}

/* A quantised token lies whole in both maps, as if its bytes were 16-bit channels. */
static bool map_cache(struct mla_mapped_work *p, struct error *error) {
    const struct mla_cache *cache = &p->work.decode.cache;
    bool is_plain = cache->format == MLA_16BIT;
    const struct lines *rope = is_plain ? &cache->rope : &cache->latent;
    int bytes = mla_latent_bytes(cache->format);
    p->box_tokens = (int32_t)min64(cache->page_size & -cache->page_size, MLA_TILE);
    struct box box = {p->box_tokens, .with_neighbours = !p->cluster}; /* the narrow kernel */
    return map_lines(&p->cache.latent, &cache->latent, cache->latent.stride[1], cache->pages,
                     cache->page_size, bytes / 2, box, error) &&
           map_lines(&p->cache.rope, rope, rope->stride[1], cache->pages, cache->page_size,
                     is_plain ? MLA_ROPE : bytes / 2, box, error);
}

/* True if a sequence's rows, over all of its tokens, are evenly spaced. */
static bool rows_map(const struct mla_decode *decode, const struct lines *q) {
    return lines_map(q, q->stride[2], decode->sequences) &&
           (decode->tokens == 1 || q->stride[1] == decode->heads * q->stride[2]);
}

static bool map_queries(struct mla_mapped_work *p, struct error *error) {
    const struct mla_decode *decode = &p->work.decode;
    return map_lines(&p->q.latent, &decode->q, decode->q.stride[2], decode->sequences, p->work.rows,
                     MLA_LATENT, (struct box){MLA_WIDE_ROWS}, error) &&
           map_lines(&p->q.rope, &decode->q_rope, decode->q_rope.stride[2], decode->sequences,
                     p->work.rows, MLA_ROPE, (struct box){MLA_WIDE_ROWS}, error);
}

/* ---- The launch ---- */

/* A loader changes no bit of a result, and the rest depends neither on the batch nor on merging. */
static struct mla_kind kind_of(const struct gpu *gpu, const struct mla_works *works) {
    const struct mla_decode *decode = &works->jobs->decode;
    struct mla_kind kind = {decode->dtype, decode->cache.format, 16, .is_merged = works->count > 1};
    if (!gpu->hopper)
        return kind;
    int narrow_rows = kind.format == MLA_16BIT ? MLA_NARROW_ROWS : 16;
    /* The wide kernel multiplies FP8 codes by their scales, and F16 lacks the range for that. */
    bool is_wide =
        mla_rows(decode) > narrow_rows && (kind.dtype == BSK_BF16 || kind.format != MLA_FP8);
    if (mla_rows(decode) > 16)
        kind.rows = is_wide ? MLA_WIDE_ROWS : narrow_rows;
    kind.is_mapped = !kind.is_merged && !decode->is_sparse && cache_maps(&decode->cache) &&
                     (is_wide ? rows_map(decode, &decode->q) && rows_map(decode, &decode->q_rope)
                              : kind.format == MLA_16BIT);
    return kind;
}

static const struct kernel *kernel_for(const struct gpu *gpu, struct mla_kind kind) {
    const struct kernel_set *set = kind.rows == MLA_WIDE_ROWS ? &mla_wide_kernels
                                   : gpu->hopper              ? &mla_sm90_kernels
                                                              : &mla_sm80_kernels;
    for (const struct kernel *kernel = set->kernels; kernel < set->kernels + set->count; kernel++)
        if (kernel->key == mla_kernel_key(kind))
            return kernel;
    return NULL;
}

/* Returns the blocks of attention. */
static int64_t assign_workers(const struct gpu *gpu, struct mla_works *works,
                              struct mla_kind kind) {
    int32_t rows = mla_rows(&works->jobs->decode);
    int32_t groups = (int32_t)max64(ceil_div(rows, kind.rows), 1);
    int sharing = kind.rows == MLA_WIDE_ROWS ? 1 : mla_narrow_blocks(kind.format);
    int64_t filling = max64(min64(sharing * gpu->multiprocessors, MLA_MAX_WORKERS) / groups, 1);
    int64_t chunks = 0;
    int64_t blocks = 0;
    for (int i = 0; i < works->count; i++)
        chunks += most_chunks(&works->jobs[i].decode);
    for (struct mla_work *work = works->jobs; work < works->jobs + works->count; work++) {
        int64_t own = most_chunks(&work->decode);
        int64_t wanted = min64(own, ceil_div(MERGED_OVERSUBSCRIPTION * filling * own, chunks));
        work->rows = rows;
        work->groups = groups;
        work->workers =
            (int32_t)(work->decode.is_batch_invariant ? min64(wanted, filling) : filling);
        work->first_block = (int32_t)blocks;
        blocks += (int64_t)work->workers * groups;
    }
    return blocks;
}

static bool launch_works(const struct gpu_context *context, struct mla_works *works,
                         struct error *error) {
    struct mla_kind kind = kind_of(context->gpu, works);
    bool is_wide = kind.rows == MLA_WIDE_ROWS;
    struct grid grid = {assign_workers(context->gpu, works, kind), .overlaps = true};
    if (!find_scratch(context, works, grid.blocks, error))
        return false;
    if (is_wide)
        grid.cluster = kind.is_mapped ? 2 - works->jobs->groups % 2 : 1;
    struct mla_mapped_work mapped = {.work = works->jobs[0], .cluster = grid.cluster};
    return (!kind.is_mapped ||
            (map_cache(&mapped, error) && (!is_wide || map_queries(&mapped, error)))) &&
           mla_launch_schedule(context, works, error) &&
           gpu_launch(context, kernel_for(context->gpu, kind), grid,
                      kind.is_mapped ? (const void *)&mapped : works, error) &&
           mla_launch_reduce(context, works, error);
}

/* Unless the kernel stops early by itself, each part has a schedule of its own. */
bool mla_decode_launch(const struct gpu_context *context, const struct launch *launch,
                       struct kernel_status *statuses, struct error *error) {
    bool stops_early = launch->jobs[0]->stops_early;
    struct mla_works works = {launch->count};
    struct range parts = {.end = launch->parts.begin};
    while (parts.end < launch->parts.end) {
        parts = (struct range){parts.end, stops_early ? launch->parts.end : parts.end + 1};
        for (int i = 0; i < launch->count; i++)
            works.jobs[i] = (struct mla_work){
                mla_decode_of(launch->jobs[i], parts), .status = &statuses[i],
                .sequences_left = stops_early && !launch->whole ? &statuses[i].parts_left : NULL};
        if (!launch_works(context, &works, error))
            return false;
    }
    return true;
}
