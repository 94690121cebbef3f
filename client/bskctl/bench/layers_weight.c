#include "client/bskctl/bench/layers_weight.h"

#include "verify/gemm_formats.h"

enum { CPU_BLOCK = 16 };

static bool create_dense(const struct bench *bench, uint64_t seed, struct gemm_problem *product,
                         struct error *error) {
    bsk_weight_spec spec = bsk_dense_spec(product->w.shared);
    return make_scales(product, &(struct random){seed}, &spec, error) &&
           succeeded(bsk_weight_create(bench->target.client, &spec, &product->job.weight), error);
}

/* The daemon takes the blocks' values from the shared copy, and the reference from the host's. */
static bool create_blocks(const struct bench *bench, double density, uint64_t seed,
                          struct gemm_problem *product, struct error *error) {
    struct gemm_problem dense = *product;
    void *host_values = dense.w.host.data;
    dense.w.host = dense.w.shared;
    bool ok = gemm_problem_thin(&dense, bench->on_cpu ? CPU_BLOCK : LAYER_BLOCK, density, seed,
                                product, error);
    product->w.host.data = host_values;
    return ok;
}

bool layer_weight_create(const struct bench *bench, const struct layer_format *format,
                         uint64_t seed, struct gemm_problem *product, double *bytes,
                         struct error *error) {
    bsk_client *client = bench->target.client;
    bsk_weight_info info = {sizeof info};
    product->shape.format = format->format;
    if (!(format->density > 0 ? create_blocks(bench, format->density, seed, product, error)
                              : create_dense(bench, seed, product, error)) ||
        !succeeded(bsk_weight_map(client, product->job.weight), error) ||
        !succeeded(bsk_weight_get_info(client, product->job.weight, &info), error))
        return false;
    *bytes += (double)info.bytes;
    return true;
}
