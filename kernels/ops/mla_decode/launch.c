#include "kernels/ops/mla_decode/launch.h"

#include <assert.h>

enum { SCHEDULE_BYTES = 1 << 20, PARTIAL_ROW_BYTES = (MLA_LATENT + 1) * sizeof(float) };
static_assert(sizeof(struct mla_schedule) <= SCHEDULE_BYTES, "the schedule fits");
static_assert(SCHEDULE_BYTES + 2 * MLA_MAX_WORKERS * MLA_WIDE_ROWS * PARTIAL_ROW_BYTES <=
                  GPU_SCRATCH_BYTES,
              "partial results fit");

/* Scratch memory holds the schedule, and two partial results for each block. */
static bool find_scratch(const struct gpu_context *context, struct mla_work *work, int group_rows,
                         struct error *error) {
    size_t partial_rows = 2 * (size_t)work->workers * (size_t)(work->groups * group_rows);
    char *scratch;
    if (!context->scratch(context, SCHEDULE_BYTES + partial_rows * PARTIAL_ROW_BYTES, &scratch,
                          error))
        return false;
    work->schedule = (struct mla_schedule *)scratch;
    work->partial_out = (float *)(scratch + SCHEDULE_BYTES);
    work->partial_lse = work->partial_out + partial_rows * MLA_LATENT;
    return true;
}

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
    return cache->format == MLA_16BIT && cache->page_size % 16 == 0 &&
           lines_map(&cache->latent, cache->latent.stride[1], cache->pages) &&
           lines_map(&cache->rope, cache->rope.stride[1], cache->pages);
}

static bool map_cache(struct mla_mapped_work *p, struct error *error) {
    const struct mla_cache *cache = &p->work.decode.cache;
    p->box_tokens = (int32_t)min64(cache->page_size & -cache->page_size, MLA_TILE);
    struct box box = {p->box_tokens, .with_neighbours = !p->cluster}; /* the narrow kernel */
    int64_t stride = cache->latent.stride[1];
    if (p->work.groups == 1 && stride <= 2 * MLA_CHANNELS)
        p->prefetched_bytes = (int32_t)((p->box_tokens - 1) * stride + 2 * MLA_LATENT);
    return map_lines(&p->cache.latent, &cache->latent, cache->latent.stride[1], cache->pages,
                     cache->page_size, MLA_LATENT, box, error) &&
           map_lines(&p->cache.rope, &cache->rope, cache->rope.stride[1], cache->pages,
                     cache->page_size, MLA_ROPE, box, error);
}

/* True if a sequence's rows, over all of its tokens, are evenly spaced. */
static bool rows_map(const struct mla_decode *decode, const struct lines *q) {
    return lines_map(q, q->stride[2], decode->batch) &&
           (decode->tokens == 1 || q->stride[1] == decode->heads * q->stride[2]);
}

static bool map_queries(struct mla_mapped_work *p, struct error *error) {
    const struct mla_decode *decode = &p->work.decode;
    return map_lines(&p->q.latent, &decode->q, decode->q.stride[2], decode->batch, p->work.rows,
                     MLA_LATENT, (struct box){MLA_WIDE_ROWS}, error) &&
           map_lines(&p->q.rope, &decode->q_rope, decode->q_rope.stride[2], decode->batch,
                     p->work.rows, MLA_ROPE, (struct box){MLA_WIDE_ROWS}, error);
}

bool mla_decode_launch(const struct gpu_context *context, const struct launch *launch,
                       struct kernel_status *status, struct error *error) {
    const struct mla_decode rest = mla_decode_of(launch);
    const struct mla_decode *decode = &rest;
    int32_t rows = decode->tokens * decode->heads;
    bool tma = context->gpu->hopper && cache_maps(&decode->cache);
    bool wide =
        tma && rows > 32 && rows_map(decode, &decode->q) && rows_map(decode, &decode->q_rope);
    int group_rows = wide ? MLA_WIDE_ROWS : context->gpu->hopper && rows > 16 ? 32 : 16;
    int32_t groups = (int32_t)ceil_div(rows, group_rows);
    struct mla_mapped_work p = {
        .work = {.decode = *decode,
                 .rows = rows,
                 .groups = groups,
                 .workers = (int32_t)max64(
                     min64(context->gpu->multiprocessors, MLA_MAX_WORKERS) / groups, 1),
                 .status = status,
                 .sequences_left = launch->whole ? NULL : &status->parts_left},
        .cluster = wide ? 2 - groups % 2 : 0,
    };
    enum mla_format format = decode->cache.format;
    const struct kernel *kernel =
        wide ? mla_wide_kernel(decode->dtype)
        : context->gpu->hopper
            ? mla_sm90_kernel(decode->dtype, tma ? MLA_FEED_TMA : (int)format, group_rows)
            : mla_sm80_kernel(decode->dtype, format);
    struct grid grid = {(int64_t)p.work.workers * groups, p.cluster, true};
    return find_scratch(context, &p.work, group_rows, error) && (!tma || map_cache(&p, error)) &&
           (!wide || map_queries(&p, error)) && mla_launch_schedule(context, &p.work, error) &&
           gpu_launch(context, kernel, grid, &p, error) &&
           mla_launch_reduce(context, &p.work, error);
}
