#include "kernels/formats/tile.h"

#include "kernels/formats/format.h"
#include "kernels/formats/sparse24/codec.h"

int whole_tile_bytes(struct weight_type type) {
    return type.two_of_four ? sparse24_tile_bytes(type.dtype)
                            : format_of(type.dtype)->narrow.tile_bytes;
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

void tile_write(struct tile tile, const element *elements, uint8_t *to) {
    const struct format *format = format_of(tile.type.dtype);
    if (type_needs_tiles(tile.type))
        memset(to, 0, (size_t)tile_bytes(tile));
    if (format_is_narrow(format))
        format->narrow.write_tile(elements, to);
    else
        (tile.type.two_of_four ? sparse24_write : strips_write)(tile, elements, to);
}

void tile_read(struct tile tile, const uint8_t *from, element *elements) {
    const struct format *format = format_of(tile.type.dtype);
    memset(elements, 0, (size_t)(tile.rows * k_tile_depth(tile.type.dtype)) * sizeof *elements);
    if (format_is_narrow(format))
        format->narrow.read_tile(from, elements);
    else
        (tile.type.two_of_four ? sparse24_read : strips_read)(tile, from, elements);
}
