#include "kernels/formats/strips.h"

enum { LINE_BYTES = 16, LINES = STRIP_ROW_BYTES / LINE_BYTES }; /* a row of an 8x8 matrix */

/* Where a line of a row's K block lies, in its strip and among the elements. */
struct line {
    int byte, element;
};

static struct line line_of(struct tile tile, int k_block, int row, int line) {
    int col = line * STRIP_COLS / LINES;
    return (struct line){2 * strip_index(row, col),
                         (row * K_TILE_COLS + k_block * STRIP_COLS + col) *
                             column_elements(tile.type.dtype)};
}

void strips_read(struct tile tile, const uint8_t *from, element *elements) {
    bsk_dtype dtype = tile.type.dtype;
    for (unsigned rest = tile.k_blocks; rest; rest &= rest - 1) {
        for (int i = 0; i < tile.rows * LINES; i++) {
            struct line line = line_of(tile, __builtin_ctz(rest), i / LINES, i % LINES);
            load_elements(elements + line.element, from + line.byte, dtype, 1,
                          STRIP_COLS / LINES * column_elements(dtype));
        }
        from += tile.rows * STRIP_ROW_BYTES;
    }
}
