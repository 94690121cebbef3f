#include "kernels/formats/tile.h"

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

int k_tile_bytes(struct weight_type type, int strip_rows, uint64_t strips) {
    int bytes = 0;
    for (; strips; strips >>= K_BLOCKS)
        bytes += tile_bytes(tile_of(type, strip_rows, strips));
    return bytes;
}

static void decode_strips(struct tile tile, const uint8_t *from, struct decoded_tile to) {
    const struct format *format = format_of(tile.type.dtype);
    int depth = k_tile_depth(tile.type.dtype);
    element elements[TILE_ELEMENTS];
    memset(elements, 0, (size_t)(tile.rows * depth) * sizeof *elements);
    (tile.type.two_of_four ? sparse24_read : strips_read)(tile, from, elements);
    for (int row = 0; row < to.rows; row++)
        format->decode(&elements[row * depth], depth, &to.values[row * to.stride]);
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
