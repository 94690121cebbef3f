#include "kernels/formats/layout.h"

struct layout layout_of(const struct packed_weight *weight) {
    struct layout layout = {.strips = weight->data,
                            .group_rows = weight->form.group_rows,
                            .strip_rows = weight->form.strip_rows,
                            .group_count = (int32_t)ceil_div(weight->rows, weight->form.group_rows),
                            .dense_steps =
                                (int32_t)ceil_div(weight->cols, step_depth(weight->type.dtype)),
                            .cut = weight->cut};
    if (!weight->form.dense) {
        layout.steps = (const void *)(weight->data + weight->steps_at);
        layout.pieces = (const void *)(layout.steps + weight->steps);
        layout.groups = (const void *)(layout.pieces + weight->cut.pieces);
    }
    return layout;
}

int64_t dense_row_length(const struct packed_weight *weight) {
    return round_up(weight->cols,
                    (int64_t)DENSE_ROW_ALIGNMENT * column_elements(weight->type.dtype));
}

struct matrix dense_matrix(const struct packed_weight *weight) {
    return (struct matrix){.data = weight->data,
                           .dtype = weight->type.dtype,
                           .batch_stride =
                               weight->batch > 1 ? weight->rows * dense_row_length(weight) : 0,
                           .row_stride = dense_row_length(weight),
                           .col_stride = 1};
}
