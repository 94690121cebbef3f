/* A packed weight, as the host describes it. layout.h has its bytes. */
#pragma once

#include "kernels/common/limits.h"
#include "kernels/common/matrix.h"

/* The type of a weight's elements, whatever its form. */
struct weight_type {
    bsk_dtype dtype; /* chooses its format */
    bool two_of_four;
    bool block_scaled; /* it has an F32 scale for each square of SCALE_BLOCK */
    bool zero_points;
    int32_t group_size; /* the columns that share a scale, or BSK_WHOLE_ROW. 0 unless grouped */
};

static inline bool type_is_plain(struct weight_type type) {
    return dtype_is_half(type.dtype) && !type.two_of_four;
}

/* The forms that store single non-zeros. Each has a folder beside those of the formats. */
enum scattering { NOT_SCATTERED, BITMAP, TILED_COO, COO };

/* How a weight is packed (layout.h). */
struct form {
    char name[12];
    int32_t group_rows;
    int32_t strip_rows;
    bool dense;
    enum scattering scattered;
};

/* How its groups of rows are split into K chunks, which fill a card even with few tokens. */
struct split_k {
    int32_t k_chunks;
    int32_t split_groups, split_k_chunks; /* the groups with several K chunks, and their K chunks */
    int32_t splits; /* the K chunks of each group, if all have as many. Else 0 */
};

struct packed_weight {
    bsk_structure structure; /* as it was given */
    struct weight_type type;
    int64_t batch, rows, cols;
    struct form form;
    struct split_k split_k;
    int64_t k_tiles, longest_group; /* K tiles in all, and in the fullest group */
    int32_t tile_bytes;             /* 0 unless its tiles are whole */
    int32_t largest_k_tile;         /* in bytes; 0 unless it is scattered */
    bool paired_groups;             /* each even group has the same K tiles as the next */
    int64_t given, stored;          /* elements, without and with the zeros that packing added */
    uint64_t bytes;
    uint64_t k_tiles_at, scales_at; /* byte offsets of its tables, and of its scales */
    char *data;
    const char *tables; /* NULL, or a copy of the tables for kernels to read instead */
};

/* Each of its groups has every K tile, so kernels need no table to find them. */
static inline bool weight_is_regular(const struct packed_weight *weight) {
    return weight->form.dense || (weight->structure == BSK_DENSE && weight->tile_bytes);
}

/* Its codes become the type of x in a kernel's registers. */
static inline bool weight_widens(const struct packed_weight *weight) {
    return !dtype_is_half(weight->type.dtype) && !dtype_is_8_bit(weight->type.dtype);
}

/* Its zeros are put back in a kernel's registers (scattered_tile.h). */
static inline bool form_expands(const struct form *form) {
    return form->scattered == BITMAP || form->scattered == TILED_COO;
}

BEGIN_C_LINKAGE

/* A copy for another process. It has no addresses, and nothing in its padding. */
void weight_describe(const struct packed_weight *weight, struct packed_weight *description);

/* Its F32 scales: a column with one for each row, and one for each block. NULL data if absent. */
struct matrix row_scales_of(const struct packed_weight *weight);
struct matrix block_scales_of(const struct packed_weight *weight);
int64_t row_scale_count(const struct packed_weight *weight);
int64_t block_scale_count(const struct packed_weight *weight);

END_C_LINKAGE
