#include "client/bskctl/bench/moe_pools.h"

#include "client/bskctl/bench/layers_pools.h"
#include "client/bskctl/bench/moe_routing.h"
#include "verify/number.h"

#include <math.h>

static const double CODE_DEVIATION = 128; /* as if each block's largest value had become 448 */

static bool create(const struct bench *bench, bsk_dtype dtype, int64_t rows, int64_t cols,
                   struct guarded_tensor *pool, struct error *error) {
    return guarded_create(bench->target, dtype, 2, (int64_t[]){rows, cols}, (struct placement){0},
                          pool, error);
}

/* From BF16, to BF16 or E4M3. A table makes it fast enough for a hundred million values. */
static void scale_values(const struct guarded_tensor *from, double factor,
                         const struct guarded_tensor *to) {
    static uint16_t table[1 << 16];
    const uint16_t *bits = from->host.data;
    bsk_dtype dtype = to->host.dtype;
    int64_t count = tensor_elements(&to->host);
    for (size_t i = 0; i < COUNT_OF(table); i++)
        number_store(&table[i], dtype, factor * number_table(BSK_BF16)[i]);
    for (int64_t i = 0; i < count; i++) {
        if (dtype == BSK_E4M3)
            ((uint8_t *)to->host.data)[i] = *(const uint8_t *)&table[bits[i]];
        else
            ((uint16_t *)to->host.data)[i] = table[bits[i]];
    }
}

/* x is so small that gates are about 1, where SiLU differs from other activations. */
static bool randomise(const struct moe_model *model, const struct moe_pools *pools,
                      struct error *error) {
    struct random random = {1};
    float *weights = pools->weights.host.data;
    guarded_randomise(&pools->values, &random);
    guarded_randomise(&pools->x, &random);
    scale_values(&pools->values, CODE_DEVIATION, &pools->codes);
    scale_values(&pools->x, 1 / sqrt((double)model->hidden), &pools->x);
    for (int64_t i = 0; i < tensor_elements(&pools->weights.host); i++)
        weights[i] = (float)(exp(random_normal(&random) / 2) / (double)model->top_k);
    return guarded_upload(&pools->values, error) && guarded_upload(&pools->codes, error) &&
           guarded_upload(&pools->x, error) && guarded_upload(&pools->weights, error);
}

bool moe_pools_create(const struct bench *bench, const struct moe_model *model, int64_t tokens,
                      struct moe_pools *pools, struct error *error) {
    int64_t k = model->top_k;
    int64_t length = 2 * model->inner * model->hidden + model->experts * VIEW_ALIGNMENT;
    *pools = (struct moe_pools){0};
    return create(bench, BSK_BF16, 1, length, &pools->values, error) &&
           create(bench, BSK_E4M3, 1, length, &pools->codes, error) &&
           create(bench, BSK_BF16, tokens, model->hidden, &pools->x, error) &&
           create(bench, BSK_F32, tokens, k, &pools->weights, error) &&
           create(bench, BSK_I32, MOST_ROUTINGS * tokens, k, &pools->experts, error) &&
           create(bench, BSK_BF16, tokens * k, model->inner, &pools->inner, error) &&
           create(bench, BSK_BF16, tokens, model->hidden, &pools->y, error) &&
           randomise(model, pools, error);
}

void moe_pools_destroy(struct moe_pools *pools) {
    struct guarded_tensor *all[] = {&pools->values,  &pools->codes, &pools->x, &pools->weights,
                                    &pools->experts, &pools->inner, &pools->y};
    for (size_t i = 0; i < COUNT_OF(all); i++)
        guarded_destroy(all[i]);
}

struct guarded_tensor pool_experts(const struct guarded_tensor *pool, int64_t experts, int64_t rows,
                                   int64_t cols) {
    struct guarded_tensor view = *pool;
    const int64_t shape[] = {experts, rows, cols};
    view.host = bsk_array(pool->host.data, pool->host.dtype, 3, shape);
    view.shared = bsk_array(pool->shared.data, pool->host.dtype, 3, shape);
    view.host.stride[0] = view.shared.stride[0] = VIEW_ALIGNMENT;
    return view;
}
