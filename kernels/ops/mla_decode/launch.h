/* Launches a decode's three kernels: schedule, attention (narrow or wide), and reduce. */
#pragma once

#include "kernels/common/gpu.h"
#include "kernels/common/tensor_map.h"
#include "kernels/ops/mla_decode/schedule.h"

BEGIN_C_LINKAGE

/* A job's parameters for all three. A block of attention takes one group of a sequence's rows. */
struct mla_work {
    struct mla_decode decode;
    int32_t rows, groups, workers;
    int32_t first_block; /* of attention */
    struct mla_schedule *schedule;
    struct mla_sequence *sequences; /* of a balanced schedule */
    struct mla_segment *chunks;     /* of a batch-invariant one */
    float *partial_lse;             /* by partial index and row, in base 2 */
    float *partial_out;             /* by partial index, row and channel */
    float *rest_scales;             /* MLA_REST_SCALES for each block of the launch */
    struct kernel_status *status;
    int32_t *sequences_left; /* NULL if it may not stop early */
};

/* A kernel for a lone job takes only the first of them. */
struct mla_works {
    int32_t count;
    struct mla_work jobs[MERGED_JOBS];
};

/* For the kernels that load with TMA, which take one job. */
struct mla_maps {
    struct tensor_map latent, rope;
};

struct mla_mapped_work {
    struct mla_maps cache, q; /* only the wide kernel has the second */
    struct mla_work work;
    int32_t box_tokens; /* a box never crosses a page */
    int32_t cluster;
};

/* What the wide kernel has no shared memory for: four scales for each token of three tiles. */
enum { MLA_REST_SCALES = 3 * MLA_TILE * 4 };

/* The blocks of a narrow kernel that share a multiprocessor. */
FOLDABLE int mla_narrow_blocks(enum mla_format format) {
    return format == MLA_16BIT ? 1 : 2;
}

/* An attention kernel's kind. */
struct mla_kind {
    bsk_dtype dtype;
    enum mla_format format;
    int32_t rows;   /* of a group: 16, MLA_NARROW_ROWS or MLA_WIDE_ROWS */
    bool is_mapped; /* it loads with TMA, and takes an mla_mapped_work */
    bool is_merged;
};

FOLDABLE uint64_t mla_kernel_key(struct mla_kind kind) {
    return (uint64_t)kind.dtype << 24 | (uint64_t)kind.format << 16 | (uint64_t)kind.rows << 8 |
           (uint64_t)kind.is_mapped << 1 | kind.is_merged;
}

bool mla_launch_schedule(const struct gpu_context *context, const struct mla_works *works,
                         struct error *error);
bool mla_launch_reduce(const struct gpu_context *context, const struct mla_works *works,
                       struct error *error);

END_C_LINKAGE
