#include "client/files/blocks.h"

#include "kernels/common/limits.h"
#include "kernels/formats/element.h"

#include <stdlib.h>

struct regrouping {
    const bsk_weight_spec *from;
    bsk_weight_spec to;
    int64_t block_rows, block_cols;
    int64_t *latest; /* for each block column, its last block so far, plus 1 */
    int64_t blocks;
    int64_t *row_offsets; /* of the current matrix */
};

/* Only counts blocks, until there is room for them. */
static void place(struct regrouping *r, int64_t row, int64_t col, const char *value) {
    bsk_dtype dtype = r->from->values.dtype;
    int64_t *latest = &r->latest[col / r->block_cols];
    if (!element_rank(element_load(value, dtype), dtype))
        return;
    if (*latest <= r->row_offsets[row / r->block_rows])
        *latest = ++r->blocks;
    if (!r->to.values.data)
        return;
    int64_t index =
        ((*latest - 1) * r->block_rows + row % r->block_rows) * r->block_cols + col % r->block_cols;
    ((int64_t *)r->to.columns.data)[*latest - 1] = col / r->block_cols;
    memcpy((char *)r->to.values.data + index * dtype_size(dtype), value, (size_t)dtype_size(dtype));
}

/* Only a dense source has more than one matrix. */
static void place_matrix(struct regrouping *r, int64_t matrix) {
    const int64_t *offsets = r->from->row_offsets.data;
    const int64_t *columns = r->from->columns.data;
    int64_t cols = r->to.cols;
    int64_t first = matrix * r->to.rows * cols;
    r->row_offsets =
        (int64_t *)r->to.row_offsets.data + matrix * ceil_div(r->to.rows, r->block_rows);
    for (int64_t row = 0; row < r->to.rows; row++) {
        int64_t end = offsets ? offsets[row + 1] : (row + 1) * cols;
        for (int64_t i = offsets ? offsets[row] : row * cols; i < end; i++)
            place(r, row, offsets ? columns[i] : i - row * cols,
                  (const char *)r->from->values.data +
                      (first + i) * dtype_size(r->from->values.dtype));
        r->row_offsets[row / r->block_rows + 1] = r->blocks;
    }
}

static void place_all(struct regrouping *r) {
    r->blocks = 0;
    memset(r->latest, 0, (size_t)ceil_div(r->to.cols, r->block_cols) * sizeof *r->latest);
    for (int64_t matrix = 0; matrix < r->to.batch; matrix++)
        place_matrix(r, matrix);
}

bool spec_regroup(bsk_weight_spec *spec, int64_t block_rows, int64_t block_cols,
                  struct error *error) {
    struct regrouping r = {spec, *spec, block_rows, block_cols};
    if (spec->values.dtype == BSK_U8)
        return fail(error, BSK_UNSUPPORTED,
                    "blocks are not offered for %s that is quantised already",
                    dtype_name(spec->dtype));
    r.to.batch = 1;
    if (spec->structure == BSK_DENSE) {
        r.to.batch = tensor_length(&spec->values, 3);
        r.to.rows = tensor_length(&spec->values, 2);
        r.to.cols = tensor_length(&spec->values, 1);
    }
    if (r.to.batch > GEMM_MAX_BATCH || max64(r.to.rows, r.to.cols) > GEMM_MAX_LENGTH)
        return fail(error, BSK_LIMIT,
                    "it is %s; the limits are %d matrices, of %d rows and columns",
                    tensor_shape(&spec->values).text, GEMM_MAX_BATCH, GEMM_MAX_LENGTH);
    r.to.structure = BSK_BSR;
    r.to.values = r.to.row_offsets = r.to.columns = (bsk_tensor){0};
    r.latest = calloc((size_t)ceil_div(r.to.cols, block_cols) + 1, sizeof *r.latest);
    bool ok = r.latest ? array_create(BSK_I64, 1,
                                      &(int64_t){r.to.batch * ceil_div(r.to.rows, block_rows) + 1},
                                      &r.to.row_offsets, error)
                       : fail_no_memory(error);
    if (ok)
        place_all(&r);
    ok = ok && array_create(BSK_I64, 1, &r.blocks, &r.to.columns, error) &&
         array_create(spec->values.dtype, 3, (int64_t[]){r.blocks, block_rows, block_cols},
                      &r.to.values, error);
    if (ok)
        place_all(&r);
    free(r.latest);
    spec->scales = spec->block_scales = (bsk_tensor){0};
    spec_free(spec);
    *spec = r.to;
    return ok;
}
