/* The parameters of a GEMM that has passed its checks. */
#pragma once

#include "kernels/common/epilogue.h"
#include "kernels/formats/weight.h"
#include "kernels/ops/job.h"

enum variant_kind {
    VARIANT_CUBLAS,
    VARIANT_SPLIT,     /* a block for each K chunk of a group */
    VARIANT_STREAM,    /* a block for each tile of y */
    VARIANT_PERSISTENT /* Hopper's clusters, which claim part after part */
};

/* A kernel, with its tile and its cluster. */
struct variant {
    const char *name;
    enum variant_kind kind;
    int32_t tokens; /* of a streaming tile, at most */
    int32_t cluster_groups, cluster_tokens;
};

struct gemm {
    int32_t batch, depth;
    struct matrix x;                    /* tokens x depth */
    struct matrix group_scales;         /* tokens x groups of SCALE_BLOCK, or NULL data */
    struct matrix w;                    /* features x depth, if it is dense */
    const struct packed_weight *weight; /* NULL if w is the client's own */
    const struct variant *variant;      /* what runs a packed weight. NULL: cuBLASLt runs w */
    int32_t tile_tokens, splits;        /* that the variant uses, except with few tokens */
    bool fast_accumulation;
    struct epilogue out;
    const struct expert_tiles *experts; /* NULL unless it is a grouped product, on a GPU */
};

/* Whether its kernel moves each K tile's FP8 sums into FP32. Only a persistent one may not. */
static inline bool gemm_promotes(const struct gemm *gemm) {
    struct weight_type type = gemm->weight->type;
    return type.dtype == BSK_E4M3 && (!gemm->fast_accumulation || type.block_scaled ||
                                      gemm->variant->kind != VARIANT_PERSISTENT);
}

/* About how many bytes x and y take together. */
static inline double gemm_token_bytes(const struct gemm *gemm) {
    return 2.0 * gemm->batch * gemm->out.tokens * ((double)gemm->depth + gemm->out.features);
}

/* Copies a launch's products, and returns their count. */
static inline int launch_gemms(const struct launch *launch, struct gemm gemms[MERGED_JOBS]) {
    int i = 0;
    do
        gemms[i] = *(const struct gemm *)job_parameters(launch->jobs[i]);
    while (++i < launch->count);
    return launch->count;
}
