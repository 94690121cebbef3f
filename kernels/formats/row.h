/* Reads a single row of any packed weight, eight columns at a time, on the host or the device. */
#pragma once

#include "kernels/formats/bitmap/codec.h"
#include "kernels/formats/coo/codec.h"
#include "kernels/formats/sparse24/codec.h"
#include "kernels/formats/tiled_coo/codec.h"

/* All that it takes to read a weight's rows. */
struct row_reader {
    struct weight_type type;
    struct layout layout;
    struct matrix dense; /* no data unless that is its form */
    struct matrix row_scales, block_scales;
    enum scattering scattered;
};

static inline struct row_reader row_reader_of(const struct packed_weight *weight) {
    struct row_reader reader = {
        weight->type,          layout_of(weight),       {NULL},
        row_scales_of(weight), block_scales_of(weight), weight->form.scattered};
    if (weight->form.dense)
        reader.dense = dense_matrix(weight);
    return reader;
}

struct weight_row {
    int32_t matrix, row;
    struct group group; /* that has it */
};

/*
 * Sets the row's group. The table has the fullest group first, so this is a search. `searchers`
 * callers may share it, and one of them writes the result.
 */
HOST_DEVICE void row_find_group(const struct layout *layout, int searcher, int searchers,
                                struct weight_row *row) {
    int32_t index = row->row / layout->group_rows;
    int32_t end = layout->groups ? layout->group_count : index + 1;
    for (int32_t place = (layout->groups ? 0 : index) + searcher; place < end; place += searchers) {
        struct group group = layout_group(layout, row->matrix, place);
        if (group.index == index)
            row->group = group;
    }
}

/* The last of a group's K tiles that starts at or before this column, or else the one before it. */
HOST_DEVICE int32_t last_k_tile_up_to(const struct layout *layout, struct group group,
                                      int32_t column) {
    if (!layout->k_tiles)
        return group.first + column / K_TILE_COLS;
    int32_t low = group.first;
    for (int32_t high = low + group.count; low < high;) {
        int32_t middle = low + (high - low) / 2;
        if (layout->k_tiles[middle].column <= column)
            low = middle + 1;
        else
            high = middle;
    }
    return low - 1;
}

/* Where an element lies. */
struct tile_place {
    const uint8_t *bytes; /* of its tile, or NULL if it is not stored */
    struct tile tile;
    int row, col;
    int k_tile_bytes; /* only in a scattered form, where `bytes` and `row` are the K tile's */
};

/* Two K tiles can have the same columns, and then either may have the strip. */
HOST_DEVICE struct tile_place row_locate(const struct row_reader *reader,
                                         const struct weight_row *row, int32_t col) {
    const struct layout *layout = &reader->layout;
    int32_t column = col >> dtype_is_8_bit(reader->type.dtype);
    int in_group = row->row & (layout->group_rows - 1); /* both heights are powers of two */
    int index = in_group >> count_bits((uint64_t)layout->strip_rows - 1);
    struct tile_place place = {NULL};
    for (int32_t i = last_k_tile_up_to(layout, row->group, column); i >= row->group.first; i--) {
        struct k_tile k_tile = layout_k_tile(layout, i);
        int32_t k_block = (column - k_tile.column) / STRIP_COLS;
        if (k_block >= K_BLOCKS)
            break;
        place.tile = tile_of(reader->type, layout->strip_rows, k_tile.strips >> index * K_BLOCKS);
        if (place.tile.k_blocks >> k_block & 1) {
            int above = reader->scattered ? 0 : index;
            place.bytes =
                (const uint8_t *)layout->strips + k_tile_at(k_tile) +
                first_tiles_bytes(layout->tile_bytes, layout->strip_rows, k_tile.strips, above);
            place.k_tile_bytes = reader->scattered ? sized_k_tile_bytes(k_tile.strips) : 0;
            place.row = in_group - above * layout->strip_rows;
            place.col = col - k_tile.column * column_elements(reader->type.dtype);
            break;
        }
    }
    return place;
}

/* Unless the format is narrow: the eight elements from `col`, a multiple of 8, as they are stored.
 */
HOST_DEVICE void row_read_elements(const struct row_reader *reader, const struct weight_row *row,
                                   int32_t col, element *to) {
    bsk_dtype dtype = reader->type.dtype;
    if (reader->dense.data) {
        load_eight(to, matrix_at(&reader->dense, row->matrix, row->row, col), dtype);
        return;
    }
    if (reader->scattered == COO) {
        coo_read_eight(coo_list_of(&reader->layout, row->group.first, row->group.count),
                       row->row % COARSE_GROUP, col, to);
        return;
    }
    struct tile_place at = row_locate(reader, row, col);
    if (!at.bytes)
        for (int i = 0; i < 8; i++)
            to[i] = 0;
    else if (reader->scattered == BITMAP)
        bitmap_read_eight(at.bytes, at.k_tile_bytes, at.row, at.col, to);
    else if (reader->scattered == TILED_COO)
        tiled_coo_read_eight(at.bytes, at.k_tile_bytes, at.row, at.col, to);
    else if (reader->type.two_of_four)
        sparse24_read_eight(at.tile, at.bytes, at.row, at.col, to);
    else
        load_eight(to, at.bytes + strips_byte(at.tile, at.row, at.col), dtype);
}

/* For any format: the numbers that those eight elements stand for. */
HOST_DEVICE void row_read_values(const struct row_reader *reader, const struct codec *codec,
                                 const struct weight_row *row, int32_t col, float *values) {
    float row_scale = scale_at(&reader->row_scales, row->matrix, row->row, 0);
    float block_scale =
        scale_at(&reader->block_scales, row->matrix, row->row / SCALE_BLOCK, col / SCALE_BLOCK);
    if (codec->decode_eight) {
        struct tile_place at = row_locate(reader, row, col);
        for (int i = 0; i < 8; i++)
            values[i] = 0;
        if (at.bytes)
            codec->decode_eight(reader->type, at.bytes, at.row, at.col, values);
    } else {
        element elements[8];
        row_read_elements(reader, row, col, elements);
        for (int i = 0; i < 8; i++)
            values[i] = element_value(elements[i], reader->type.dtype);
    }
    for (int i = 0; i < 8; i++)
        values[i] = values[i] * block_scale * row_scale;
}
