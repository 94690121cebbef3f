/* The kernels for packed weights, and their parameters. */
#pragma once

#include "kernels/common/gpu.h"
#include "kernels/common/tensor_map.h"
#include "kernels/packed/plan.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The persistent kernels: Hopper's for many tokens. */
struct persistent_work {
    struct tensor_map x, y, w; /* the last only if the weight is dense */
    struct plan plan;
    struct epilogue out;
    unsigned *claimed;
    uint32_t first_part, parts;
    int cluster_tokens, blocks; /* of a cluster: those along the tokens, and all */
    bool y_maps;                /* TMA can store y */
};

/* The streaming kernels. The tokens of several sources follow one another. */
struct stream_work {
    struct plan plan;
    struct epilogue out[STREAM_SOURCES];
    int sources, tokens;
    uint32_t first;  /* piece or part */
    int token_tiles; /* of each */
    float *partials; /* NULL unless it runs pieces */
};

enum { MERGE_WARPS = 8, MERGE_TOKENS = 16 }; /* a block's, and a warp's */

struct stream_sm80_work {
    struct stream_work work;
    struct matrix x[STREAM_SOURCES], w;
    int depth;
    bool x_aligned;
};

struct stream_sm90_work {
    CUtensorMap x[STREAM_SOURCES], w;
    struct stream_work work;
    unsigned x_repeats;  /* a bit for each source whose one matrix serves the batch */
    int stages, x_bytes; /* the second of one stage */
};

extern const struct kernel_set coarse_kernels, fine_kernels, stream_sm90_kernels,
    stream_sm80_kernels, stream_merge_kernels;

/* A set starts with F16 then BF16, each with x plain then transposed. */
static inline size_t kernel_for_x(const struct matrix *x) {
    return (x->dtype == BSK_BF16 ? 2U : 0U) + (matrix_is_transposed(x) ? 1U : 0U);
}

/*
 * Runs some pieces or parts, as the variant has it. Several sources have one weight, aligned rows
 * of x, and in all no more than stream_tokens().
 */
bool stream_launch(const struct gpu *gpu, const struct gemm *sources, int count, struct range range,
                   struct error *error);

/* For stream_launch(). `tokens` is a tile's. */
bool stream_launch_sm90(const struct gpu *gpu, const struct gemm *sources,
                        const struct stream_work *work, int tokens, int64_t blocks,
                        struct error *error);

#ifdef __cplusplus
}
#endif
