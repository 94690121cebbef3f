/* Products with a weight in the COO form, on a GPU. */
#pragma once

#include "kernels/common/gpu.h"
#include "kernels/ops/gemm/packed/work.h"

enum { COO_STRIDED_TILE = 8, COO_NARROW_TILE = 16, COO_WIDE_TILE = 64 }; /* in tokens */

struct coo_work {
    struct matrix transposed_x;   /* or no data. It is aligned to eight tokens */
    int first_batch, first_token; /* that it has */
    int copied_tokens;            /* 0 if it is the job's own x */
    int depth, tile;
    struct stream_work work;
};

BEGIN_C_LINKAGE

extern const struct kernel_set coo_kernels;

/* Takes what packed_launch() takes. */
bool coo_launch(const struct gpu_context *context, const struct gemm *gemms, int count,
                struct range parts, struct error *error);

/* Its two kernels. */
bool coo_transpose_x(const struct gpu_context *context, const struct coo_work *work, int64_t batch,
                     struct error *error);
bool coo_multiply(const struct gpu_context *context, const struct coo_work *work, int64_t items,
                  struct error *error);

END_C_LINKAGE
