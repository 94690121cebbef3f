#include "kernels/formats/layout.h"

/* Then a kernel starts sooner, without the table of groups. */
static bool has_even_groups(const struct packed_weight *weight, const struct layout *layout) {
    return weight->longest_group == layout->dense_k_tiles &&
           weight->k_tiles == weight->batch * layout->group_count * weight->longest_group;
}

struct layout layout_of(const struct packed_weight *weight) {
    struct layout layout = {.strips = weight->data,
                            .group_rows = weight->form.group_rows,
                            .strip_rows = weight->form.strip_rows,
                            .group_count = (int32_t)ceil_div(weight->rows, weight->form.group_rows),
                            .dense_k_tiles =
                                (int32_t)ceil_div(weight->cols, k_tile_depth(weight->type.dtype)),
                            .split_k = weight->split_k};
    layout.tile_bytes = weight->tile_bytes;
    if (!weight_is_regular(weight)) {
        layout.k_tiles =
            (const void *)(weight->tables ? weight->tables : weight->data + weight->k_tiles_at);
        layout.k_chunks = (const void *)(layout.k_tiles + weight->k_tiles);
        if (!has_even_groups(weight, &layout))
            layout.groups = (const void *)(layout.k_chunks + weight->split_k.k_chunks);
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

double weight_token_flops(const struct packed_weight *weight) {
    enum { COO_ENTRY_COST = 140 }; /* it brings its own x from the L2 */
    if (form_expands(&weight->form))
        return 2.0 * (double)weight->k_tiles * COARSE_GROUP * K_TILE_COLS;
    return 2.0 * (double)weight->stored * (weight->form.scattered == COO ? COO_ENTRY_COST : 1);
}
