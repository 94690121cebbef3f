/* The parameters of a routing job. */
#pragma once

#include "kernels/ops/grouped_gemm/grouped.h"
#include "kernels/ops/rowwise.h"

#define ROUTE_LEAST_SUM 1e-20F /* as DeepSeek adds, in case every score underflows */

struct route {
    struct rowwise rows; /* x is the logits, and y the weights */
    struct routing routing;
    struct matrix bias;
    int32_t groups, top_groups, group_top_k;
    float scale;
    bool sigmoid, normalise;
};

/* Otherwise the logits give the same order, and keep apart those whose scores round alike. */
HOST_DEVICE bool route_ranks_scores(const struct route *route) {
    return route->bias.data || route->group_top_k > 1;
}

HOST_DEVICE void route_store_expert(const struct route *route, int64_t token, int32_t slot,
                                    int32_t expert) {
    const struct matrix *chosen = &route->routing.chosen;
    index_store(matrix_at(chosen, 0, token, slot), chosen->dtype, expert);
}

BEGIN_C_LINKAGE

void route_cpu(const struct launch *launch, struct kernel_status *statuses);

extern const struct kernel_set route_kernels;
bool route_launch(const struct gpu_context *context, const struct launch *launch,
                  struct kernel_status *status, struct error *error);

END_C_LINKAGE
