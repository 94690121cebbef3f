/* The kernels for packed weights, and their parameters. */
#pragma once

#include "kernels/common/gpu.h"
#include "kernels/common/tensor_map.h"
#include "kernels/formats/tile.h"
#include "kernels/packed/plan.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The persistent kernels: Hopper's for many tokens. */
struct persistent_work {
    struct tensor_map x, y, w; /* the last only if the weight is dense */
    struct plan plan;
    struct epilogue out;
    struct matrix block_scales, group_scales;
    unsigned *claimed;
    uint32_t first_part, parts;
    int cluster_tokens, blocks; /* of a cluster: those along the tokens, and all */
    bool y_maps;                /* TMA can store y */
};

enum { STREAM_SOURCES = MERGED_JOBS + 1 }; /* one may be cut in two */

/* The most that a Hopper tile of so many tokens takes. */
FOLDABLE int tile_sources(int tokens) {
    return tokens < 64 ? tokens / 4 : STREAM_SOURCES;
}

struct stream_source {
    union {
        CUtensorMap x_map; /* on Hopper */
        struct matrix x;
    };
    struct epilogue out;
    struct matrix group_scales;
};

/* The streaming kernels. The tokens of several sources follow one another. */
struct stream_work {
    struct plan plan;
    int source_count, tokens;
    uint32_t first;  /* piece or part */
    int token_tiles; /* of each */
    float *partials; /* NULL unless it runs pieces */
    int cluster;     /* if not 0: so many blocks have a group, and add its pieces up themselves */
    bool integers;   /* the sums are, until the epilogue */
    struct matrix block_scales;
    struct stream_source sources[STREAM_SOURCES];
};

enum { MERGE_WARPS = 8, MERGE_TOKENS = 16 }; /* a block's, and a warp's */

struct stream_sm80_work {
    struct stream_work work;
    struct matrix w;
    int depth;
    bool x_aligned;
};

struct stream_sm90_work {
    CUtensorMap w;
    unsigned x_repeats;          /* a bit for each source whose one matrix serves the batch */
    int stages, x_bytes;         /* the second of one stage */
    int next_stage, first_stage; /* from a stage and from the last, in 16 bytes */
    struct stream_work work;     /* last, so that a kernel can do without its last sources */
};

extern const struct kernel_set coarse_kernels, fine_kernels, sparse24_kernels, quantised_kernels,
    stream_sm90_kernels, stream_sm80_kernels, stream_merge_kernels;

enum kernel_family { KERNEL_PERSISTENT = 1, KERNEL_STREAM_SM90, KERNEL_STREAM_SM80 };

/* What tells the kernels for one format apart. */
struct kernel_shape {
    enum kernel_family family;
    int rows;        /* of a strip; for the portable kernel, of a group */
    int tokens;      /* of a tile, if the family has several */
    bool transposed; /* x is */
};

FOLDABLE uint64_t kernel_key(bsk_dtype w, bool two_of_four, bsk_dtype x,
                             struct kernel_shape shape) {
    const int fields[] = {
        (int)w,       two_of_four,     (int)x, (int)shape.family, shape.rows / CELL_ROWS,
        shape.tokens, shape.transposed};
    uint64_t key = 0;
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        key = key << 8 | (uint64_t)fields[i];
    return key;
}

static inline const struct kernel *kernel_for(const struct gemm *gemm, struct kernel_shape shape) {
    struct format format = gemm->weight->format;
    return gpu_find_kernel(kernel_key(format.dtype, format.two_of_four, gemm->x.dtype, shape));
}

/* The shared memory for a step's weights. Those of E4M3 are followed by a scale for each token. */
FOLDABLE int step_room(bsk_dtype dtype, bool two_of_four) {
    if (two_of_four || dtype == BSK_NVFP4)
        return (2 * whole_tile_bytes(dtype) + 1023) / 1024 * 1024;
    return STEP_BYTES + (dtype == BSK_E4M3 ? 1024 : 0);
}

/* `tokens` is a tile's. */
bool stream_launch_sm90(const struct gpu *gpu, const struct gemm *sources,
                        const struct stream_work *work, int tokens, int64_t blocks,
                        struct error *error);

#ifdef __cplusplus
}
#endif
