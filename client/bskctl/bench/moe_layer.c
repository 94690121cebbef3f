#include "client/bskctl/bench/moe_layer.h"

#include "client/bskctl/bench/layers_weight.h"
#include "client/bskctl/bench/moe_routing.h"

static bool add_weight(struct moe_layer *layer, const struct layer_format *format, int64_t rows,
                       int64_t cols, struct gemm_problem *product, struct error *error) {
    const struct moe_pools *pools = layer->pools;
    int64_t experts = layer->model->experts;
    double bytes = 0;
    *product = (struct gemm_problem){
        .shape = {WEIGHT_DENSE, 1, rows, cols, .in = BSK_BF16, .out = BSK_BF16, .batch = experts,
                  .format = format->format},
        .x.target = layer->bench->target,
        .borrows = true,
    };
    bool is_codes = values_dtype(&product->shape) == BSK_E4M3;
    product->w = pool_experts(is_codes ? &pools->codes : &pools->values, experts, rows, cols);
    if (!layer_weight_create(layer->bench, format, (uint64_t)rows, product, &bytes, error))
        return false;
    layer->expert_bytes += bytes / (double)experts;
    layer->expert_flops += gemm_problem_flops(product) / (double)experts;
    return true;
}

bool moe_layer_create(struct moe_layer *layer, const struct layer_format *format,
                      struct error *error) {
    const struct moe_model *model = layer->model;
    struct moe_sample sample = {&layer->gate_up, &layer->down, &layer->pools->x};
    routings_sample(model, sample.x->host.shape[0], layer->sampled_experts, &sample);
    return add_weight(layer, format, 2 * model->inner, model->hidden, &layer->gate_up, error) &&
           add_weight(layer, format, model->hidden, model->inner, &layer->down, error) &&
           moe_reference_create(&sample, &layer->reference, error);
}

/* A problem that borrows does not free its scales. The graphs hold the weights until a trim. */
void moe_layer_destroy(struct moe_layer *layer) {
    struct gemm_problem *products[] = {&layer->gate_up, &layer->down};
    moe_reference_destroy(&layer->reference);
    for (size_t i = 0; i < COUNT_OF(products); i++) {
        guarded_destroy(&products[i]->block_scales);
        gemm_problem_destroy(products[i]);
    }
    bsk_trim(layer->bench->target.client);
}
