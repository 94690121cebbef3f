/* The embedding lookup, for host and device: y[t] = row ids[t] of a weight. */
#pragma once

#include "kernels/common/status.h"
#include "kernels/formats/row.h"
#include "kernels/ops/job.h"

struct embedding {
    struct row_reader weight;
    int32_t rows, all_rows, cols; /* the rows of one matrix, and of the batch */
    int32_t tokens;
    struct matrix ids, y;
};

enum { NO_ROW = -1 };

BEGIN_C_LINKAGE

extern const struct kernel_set embedding_kernels;
bool embedding_launch(const struct gpu_context *context, const struct launch *launch,
                      struct kernel_status *status, struct error *error);

END_C_LINKAGE

/* Sets all of `row` but its group. A bad id is reported, and gives NO_ROW. */
HOST_DEVICE void embedding_read_id(const struct embedding *lookup, int32_t token,
                                   struct kernel_status *status, struct weight_row *row) {
    int64_t id =
        read_index_once(matrix_at(&lookup->ids, 0, 0, token), lookup->ids.dtype == BSK_I64);
    bool is_good = id >= 0 && id < lookup->all_rows;
    row->matrix = is_good ? (int32_t)id / lookup->rows : 0;
    row->row = is_good ? (int32_t)id % lookup->rows : NO_ROW;
    if (!is_good)
        fault_report(status, FAULT_ID, token, id, lookup->all_rows);
}

/* Stores as many of eight elements as y has columns for. Each has `size` bytes. */
HOST_DEVICE void embedding_store(const struct embedding *lookup, int32_t token, int32_t col,
                                 const void *eight, size_t size) {
    char *to = matrix_at(&lookup->y, 0, token, col);
    if (col + 8 <= lookup->cols && lookup->y.col_stride == 1 && is_wide_aligned(to)) {
        memcpy(__builtin_assume_aligned(to, WIDE_ALIGNMENT(16)), eight, 8 * size);
        return;
    }
    for (size_t i = 0; i < 8; i++)
        if (col + (int32_t)i < lookup->cols)
            memcpy(to + i * (size_t)lookup->y.col_stride * size, (const char *)eight + i * size,
                   size);
}

/* Writes a token's eight columns from `col` on. In its own type, a weight is copied bit for bit. */
HOST_DEVICE void embedding_write_eight(const struct embedding *lookup, const struct codec *codec,
                                       const struct weight_row *row, int32_t token, int32_t col) {
    bsk_dtype dtype = lookup->y.dtype;
    bool copies = !codec->decode_eight && dtype == lookup->weight.type.dtype;
    float values[8] = {0};
    element halves[8] = {0};
    if (row->row != NO_ROW && copies)
        row_read_elements(&lookup->weight, row, col, halves);
    else if (row->row != NO_ROW)
        row_read_values(&lookup->weight, codec, row, col, values);
    if (dtype == BSK_F32) {
        embedding_store(lookup, token, col, values, sizeof *values);
        return;
    }
    if (!copies)
        for (int i = 0; i < 8; i++)
            halves[i] = float_to_half(values[i], dtype);
    embedding_store(lookup, token, col, halves, sizeof *halves);
}
