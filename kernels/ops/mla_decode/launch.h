/* Launches a decode's three kernels: schedule, attention (one of three kinds), and reduce. */
#pragma once

#include "kernels/common/gpu.h"
#include "kernels/common/tensor_map.h"
#include "kernels/ops/mla_decode/schedule.h"

BEGIN_C_LINKAGE

/* The parameters of all three. A row is a query token's head; a block takes one group of rows. */
struct mla_work {
    struct mla_decode decode;
    int32_t rows, groups, workers;
    struct mla_schedule *schedule;
    float *partial_lse; /* by partial index and row, in base 2 */
    float *partial_out; /* by partial index, row and channel */
    struct kernel_status *status;
    int32_t *sequences_left; /* NULL if it may not stop early */
};

/* For the kernels that load with TMA. */
struct mla_maps {
    struct tensor_map latent, rope;
};

struct mla_mapped_work {
    struct mla_maps cache, q; /* only the wide kernel has the second */
    struct mla_work work;
    int32_t box_tokens; /* a box never crosses a page */
    int32_t cluster;
    int32_t prefetched_bytes; /* of each run of box_tokens, by the wide kernel. It may be 0 */
};

enum { MLA_WIDE_ROWS = 64 };

/* How the narrow kernel is fed: by its own warps for an enum mla_format, or by TMA. */
enum { MLA_FEED_TMA = MLA_NVFP4 + 1 };

/* `rows` is 16 or 32. */
const struct kernel *mla_sm90_kernel(bsk_dtype dtype, int feed, int rows);
const struct kernel *mla_sm80_kernel(bsk_dtype dtype, enum mla_format format);
const struct kernel *mla_wide_kernel(bsk_dtype dtype);

bool mla_launch_schedule(const struct gpu_context *context, const struct mla_work *work,
                         struct error *error);
bool mla_launch_reduce(const struct gpu_context *context, const struct mla_work *work,
                       struct error *error);

END_C_LINKAGE
