#include "kernels/formats/tile.h"

#include "kernels/formats/coo/codec.h"
#include "kernels/formats/format.h"
#include "kernels/formats/scattered_tile.h"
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
    if (form_expands(form))
        return scattered_codec_of(form)->values(sized_k_tile_bytes(strips));
    if (form->scattered == COO)
        return sized_k_tile_bytes(strips) / (int)sizeof(struct coo_k_block) * COO_ENTRIES;
    return k_tile_cells(strips, form->strip_rows) * CELL_ROWS * STRIP_COLS *
           column_elements(type.dtype);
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

void tile_decode_scattered(const struct packed_weight *weight, struct k_tile k_tile, int top,
                           struct decoded_tile to) {
    element elements[COARSE_STRIP * K_TILE_COLS] = {0};
    for (int row = 0; row < to.rows; row += CELL_ROWS)
        scattered_codec_of(&weight->form)
            ->read_cells((const uint8_t *)weight->data + k_tile_at(k_tile),
                         sized_k_tile_bytes(k_tile.strips), (top + row) / CELL_ROWS,
                         &elements[row * K_TILE_COLS]);
    decode_rows(weight->type.dtype, elements, to);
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
