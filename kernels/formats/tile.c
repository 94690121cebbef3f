#include "kernels/formats/tile.h"

#include "kernels/formats/bitmap/codec.h"
#include "kernels/formats/coo/codec.h"
#include "kernels/formats/format.h"
#include "kernels/formats/sparse24/codec.h"

int whole_tile_bytes(struct weight_type type) {
    const struct format *format = format_of(type.dtype);
    return format_is_narrow(format) ? format->narrow.tile_bytes(type)
                                    : sparse24_tile_bytes(type.dtype);
}

int tile_bytes(struct tile tile) {
    if (type_needs_tiles(tile.type))
        return whole_tile_bytes(tile.type);
    return count_bits(tile.k_blocks) * tile.rows * STRIP_ROW_BYTES;
}

int k_tile_bytes(struct weight_type type, const struct form *form, uint64_t strips) {
    if (form->scattered)
        return sized_k_tile_bytes(strips);
    if (type_needs_tiles(type))
        return 2 * whole_tile_bytes(type);
    return k_tile_cells(strips, form->strip_rows) * CELL_BYTES;
}

int k_tile_elements(struct weight_type type, const struct form *form, uint64_t strips) {
    switch (form->scattered) {
    case BITMAP: return (sized_k_tile_bytes(strips) - 2 * (int)sizeof(struct bitmap_header)) / 2;
    case COO: return sized_k_tile_bytes(strips) / (int)sizeof(struct coo_k_block) * COO_ENTRIES;
    default:
        return k_tile_cells(strips, form->strip_rows) * CELL_ROWS * STRIP_COLS *
               column_elements(type.dtype);
    }
}

static void decode_rows(bsk_dtype dtype, const element *elements, struct decoded_tile to) {
    const struct format *format = format_of(dtype);
    int depth = k_tile_depth(dtype);
    for (int row = 0; row < to.rows; row++)
        format->decode(&elements[row * depth], depth, &to.values[row * to.stride]);
}

static void decode_strips(struct tile tile, const uint8_t *from, struct decoded_tile to) {
    element elements[TILE_ELEMENTS];
    memset(elements, 0, (size_t)(tile.rows * k_tile_depth(tile.type.dtype)) * sizeof *elements);
    (tile.type.two_of_four ? sparse24_read : strips_read)(tile, from, elements);
    decode_rows(tile.type.dtype, elements, to);
}

void tile_decode_bitmap(bsk_dtype dtype, const uint8_t *k_tile, int bytes, int tile,
                        struct decoded_tile to) {
    element elements[COARSE_STRIP * K_TILE_COLS];
    bitmap_read_tile(k_tile, bytes, tile, elements);
    decode_rows(dtype, elements, to);
}

void tile_decode(struct tile tile, const uint8_t *from, struct decoded_tile to) {
    const struct format *format = format_of(tile.type.dtype);
    if (!tile.k_blocks)
        for (int row = 0; row < to.rows; row++)
            memset(&to.values[row * to.stride], 0,
                   (size_t)k_tile_depth(tile.type.dtype) * sizeof(float));
    else if (format_is_narrow(format))
        format->narrow.decode_tile(tile.type, from, to);
    else
        decode_strips(tile, from, to);
}
