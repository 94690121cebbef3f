#include "client/bskctl/bench/layers_pools.h"

/* Each weight of a sequence starts one alignment after the one before, so no two are alike. */
void pool_sizes_include(struct pool_sizes *sizes, struct layer layer, int64_t tokens,
                        int64_t outputs) {
    int64_t whole_blocks =
        round_up(layer.features, LAYER_BLOCK) * round_up(layer.depth, LAYER_BLOCK);
    sizes->w = max64(sizes->w, whole_blocks + (int64_t)MOST_WEIGHTS * VIEW_ALIGNMENT);
    sizes->x = max64(sizes->x, tokens * layer.depth);
    sizes->y = max64(sizes->y, outputs * round_up(tokens * layer.features, VIEW_ALIGNMENT));
    sizes->tokens = max64(sizes->tokens, tokens);
}

static bool create(const struct bench *bench, bsk_dtype dtype, int64_t length,
                   struct guarded_tensor *pool, struct error *error) {
    return guarded_create(bench->target, dtype, 1, &length, (struct placement){0}, pool, error);
}

bool pools_create(const struct bench *bench, struct pool_sizes sizes, struct pools *pools,
                  struct error *error) {
    struct random random = {1};
    *pools = (struct pools){0};
    if (!create(bench, BSK_BF16, sizes.w, &pools->w, error) ||
        !create(bench, BSK_BF16, sizes.x, &pools->x, error) ||
        !create(bench, BSK_BF16, sizes.y, &pools->y, error) ||
        (bench->peers && !create(bench, BSK_BF16, sizes.y, &pools->peer_y, error)) ||
        !create(bench, BSK_I8, sizes.x, &pools->q, error) ||
        !create(bench, BSK_F32, sizes.tokens, &pools->x_scales, error))
        return false;
    guarded_randomise(&pools->w, &random);
    guarded_randomise(&pools->x, &random);
    return guarded_upload(&pools->w, error) && guarded_upload(&pools->x, error);
}

void pools_destroy(struct pools *pools) {
    struct guarded_tensor *all[] = {&pools->w,      &pools->x, &pools->y,
                                    &pools->peer_y, &pools->q, &pools->x_scales};
    for (size_t i = 0; i < COUNT_OF(all); i++)
        guarded_destroy(all[i]);
}

struct guarded_tensor pool_matrix(const struct guarded_tensor *pool, int64_t first, int64_t rows,
                                  int64_t cols) {
    struct guarded_tensor view = *pool;
    bsk_dtype dtype = pool->host.dtype;
    int64_t offset = first * dtype_size(dtype);
    view.host = bsk_matrix((char *)pool->host.data + offset, dtype, rows, cols);
    view.shared = bsk_matrix((char *)pool->shared.data + offset, dtype, rows, cols);
    return guarded_rows(&view, 0, rows);
}
