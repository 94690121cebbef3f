#include "kernels/ops/gemm/packed/coo.h"

#include "kernels/ops/gemm/packed/reduce.h"

/* What one launch of the kernel multiplies. */
struct coo_panel {
    const struct gemm *sources;
    int count;
    struct range batch, tokens; /* the sources' tokens are stacked */
    struct range items;         /* K chunks with split-K, and else parts */
};

static bool has_transposed_x(const struct coo_panel *panel) {
    const struct gemm *gemm = panel->sources;
    return panel->count == 1 && matrix_is_transposed(&gemm->x) && matrix_is_aligned(&gemm->x) &&
           gemm->out.tokens % 8 == 0;
}

/*
 * Where x lies, each token of an entry costs a sector of its own. A copy pays if it is read several
 * times over. Experts' tiles start at any token, so they would not be aligned in it.
 */
static int64_t copy_bytes(const struct coo_panel *panel) {
    const struct gemm *gemm = panel->sources;
    int64_t tokens = panel->tokens.end - panel->tokens.begin;
    int64_t bytes = 2 * (panel->batch.end - panel->batch.begin) * round_up(tokens, 8) * gemm->depth;
    bool pays = tokens > 2 && gemm->weight->stored > 2 * gemm->weight->batch * gemm->depth;
    return pays && !gemm->experts && !has_transposed_x(panel) && bytes <= COPIED_X_BYTES ? bytes
                                                                                         : 0;
}

static void use_copy(const struct coo_panel *panel, char *copy, struct coo_work *p) {
    p->first_batch = (int)panel->batch.begin;
    p->first_token = (int)panel->tokens.begin;
    p->copied_tokens = (int)(panel->tokens.end - panel->tokens.begin);
    int64_t line = round_up(p->copied_tokens, 8);
    p->transposed_x = (struct matrix){copy, panel->sources->x.dtype, line * p->depth, 1, line};
}

/* Scratch memory holds any partial sums, and then any copy of x. A grouped product needs none. */
static bool launch_panel(const struct gpu_context *context, const struct coo_panel *panel,
                         struct error *error) {
    const struct gemm *gemm = panel->sources;
    bool splits = gemm->variant->kind == VARIANT_SPLIT;
    int64_t tokens = panel->tokens.end - panel->tokens.begin;
    int64_t sums_bytes = splits ? partial_sum_bytes(gemm->weight, tokens) : 0;
    int64_t x_bytes = copy_bytes(panel);
    char *scratch = NULL;
    if ((splits || x_bytes) &&
        !context->scratch(context, (size_t)(sums_bytes + x_bytes), &scratch, error))
        return false;
    struct coo_work p = {.depth = gemm->depth,
                         .work = stream_work_of(gemm, panel->count, panel->items.begin,
                                                splits ? (float *)scratch : NULL)};
    if (x_bytes)
        use_copy(panel, scratch + sums_bytes, &p);
    else if (has_transposed_x(panel))
        p.transposed_x = gemm->x;
    p.tile = !p.transposed_x.data            ? COO_STRIDED_TILE
             : tokens <= 2 * COO_NARROW_TILE ? COO_NARROW_TILE
                                             : COO_WIDE_TILE;
    p.work.token_tiles = (int)ceil_div(tokens, p.tile);
    return (!x_bytes ||
            coo_transpose_x(context, &p, panel->batch.end - panel->batch.begin, error)) &&
           coo_multiply(context, &p, panel->items.end - panel->items.begin, error) &&
           stream_reduce_launch(context, &p.work, error);
}

static bool launch_rounds(const struct gpu_context *context, const struct gemm *gemms, int count,
                          struct range parts, struct error *error) {
    struct round round;
    bool ok = true;
    while (ok && parts.begin < parts.end) {
        round_take(gemms, count, &parts, &round);
        struct coo_panel panel = {round.sources,
                                  round.count,
                                  {0, round.sources->batch},
                                  {0, round_tokens(&round)},
                                  round.k_chunks};
        ok = launch_panel(context, &panel, error);
    }
    return ok;
}

/* The parts of each block of tokens are consecutive, and share a copy of x. */
static bool launch_parts(const struct gpu_context *context, const struct gemm *gemm,
                         struct range parts, struct error *error) {
    struct tile_schedule schedule = tile_schedule_for(gemm);
    bool ok = true;
    for (int64_t first = parts.begin, end; ok && first < parts.end; first = end) {
        int64_t batch = first / schedule.rows / schedule.token_blocks;
        int64_t token = first / schedule.rows % schedule.token_blocks * schedule.part_tokens;
        end = min64(round_up(first + 1, schedule.rows), parts.end);
        struct coo_panel panel = {gemm,
                                  1,
                                  {batch, batch + 1},
                                  {token, min64(token + schedule.part_tokens, gemm->out.tokens)},
                                  {first, end}};
        ok = launch_panel(context, &panel, error);
    }
    return ok;
}

bool coo_launch(const struct gpu_context *context, const struct gemm *gemms, int count,
                struct range parts, struct error *error) {
    if (gemms->experts)
        return launch_panel(
            context, &(struct coo_panel){gemms, 1, {0, 1}, {0, gemms->experts->tokens}, parts},
            error);
    return gemms->variant->kind == VARIANT_SPLIT
               ? launch_rounds(context, gemms, count, parts, error)
               : launch_parts(context, gemms, parts, error);
}
