#include "kernels/formats/weight.h"

void weight_describe(const struct packed_weight *weight, struct packed_weight *description) {
    memset(description, 0, sizeof *description);
#define COPY(member) description->member = weight->member
    COPY(structure), COPY(type.dtype), COPY(type.two_of_four), COPY(type.block_scaled);
    COPY(type.zero_points), COPY(type.group_size);
    COPY(batch), COPY(rows), COPY(cols);
    memcpy(description->form.name, weight->form.name, sizeof weight->form.name);
    COPY(form.group_rows), COPY(form.strip_rows), COPY(form.dense), COPY(form.scattered);
    COPY(split_k), COPY(k_tiles), COPY(longest_group), COPY(tile_bytes), COPY(largest_k_tile);
    COPY(paired_groups), COPY(given), COPY(stored), COPY(bytes), COPY(k_tiles_at), COPY(scales_at);
}

int64_t row_scale_count(const struct packed_weight *weight) {
    return dtype_is_half(weight->type.dtype) ? 0 : weight->batch * weight->rows;
}

int64_t block_scale_count(const struct packed_weight *weight) {
    return weight->type.block_scaled ? weight->batch * ceil_div(weight->rows, SCALE_BLOCK) *
                                           ceil_div(weight->cols, SCALE_BLOCK)
                                     : 0;
}

struct matrix row_scales_of(const struct packed_weight *weight) {
    if (!row_scale_count(weight))
        return (struct matrix){0};
    return (struct matrix){weight->data + weight->scales_at, BSK_F32,
                           weight->batch > 1 ? weight->rows : 0, 1};
}

struct matrix block_scales_of(const struct packed_weight *weight) {
    if (!block_scale_count(weight))
        return (struct matrix){0};
    return (struct matrix){
        weight->data + weight->scales_at + row_scale_count(weight) * (int64_t)sizeof(float),
        BSK_F32, weight->batch > 1 ? block_scale_count(weight) / weight->batch : 0,
        ceil_div(weight->cols, SCALE_BLOCK), 1};
}
