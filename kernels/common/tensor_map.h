/* A batch of 8-bit or 16-bit matrices as TMA sees it: boxes of 128-byte rows, swizzled. */
#pragma once

#include "kernels/common/matrix.h"

#include <cuda.h>

BEGIN_C_LINKAGE

struct tensor_map {
    CUtensorMap map;
    bool transposed; /* the matrix's rows are the contiguous axis, so they run along a box's rows */
    bool repeats;    /* one matrix serves the whole batch */

#ifdef __CUDACC__
    __device__ int3 at(int batch, int row, int col) const {
        return {transposed ? row : col, transposed ? col : row, repeats ? 0 : batch};
    }
#endif
};

/* A box is 128 bytes of the contiguous axis by some lines of the other. */
struct box {
    int lines;
    bool with_neighbours; /* the boxes on either side are loaded at the same time */
};

bool tensor_map_init(struct tensor_map *map, const struct matrix *matrix, int64_t batch,
                     int64_t rows, int64_t cols, struct box box, struct error *error);

END_C_LINKAGE
