#include "kernels/formats/tile.h"

enum { LINE_BYTES = 16, LINES = STRIP_ROW_BYTES / LINE_BYTES }; /* a row of an 8x8 matrix */

int tile_bytes(struct tile tile) {
    if (format_needs_tiles(tile.format))
        return whole_tile_bytes(tile.format.dtype);
    return count_bits(tile.slices) * tile.rows * STRIP_ROW_BYTES;
}

int step_bytes(struct format format, int strip_rows, uint64_t strips) {
    int bytes = 0;
    for (; strips; strips >>= STEP_SLICES)
        bytes += tile_bytes(tile_of(format, strip_rows, strips));
    return bytes;
}

static unsigned nibble_get(const uint8_t *bytes, int index) {
    return (unsigned)bytes[index / 2] >> index % 2 * 4 & 15;
}

static void nibble_add(uint8_t *bytes, int index, unsigned value) {
    bytes[index / 2] |= (uint8_t)((value & 15) << index % 2 * 4);
}

/* Where a line of a row's slice lies, in its strip and among the elements. */
struct line {
    int byte, element;
};

static struct line line_of(struct tile tile, int slice, int row, int line) {
    int col = line * STRIP_COLS / LINES;
    return (struct line){2 * strip_index(row, col), (row * STEP_COLS + slice * STRIP_COLS + col) *
                                                        column_elements(tile.format.dtype)};
}

static void write_strips(struct tile tile, const element *elements, uint8_t *to) {
    for (unsigned rest = tile.slices; rest; rest &= rest - 1) {
        for (int i = 0; i < tile.rows * LINES; i++) {
            struct line line = line_of(tile, __builtin_ctz(rest), i / LINES, i % LINES);
            if (dtype_is_8_bit(tile.format.dtype))
                narrow_elements(to + line.byte, elements + line.element, LINE_BYTES);
            else
                memcpy(to + line.byte, elements + line.element, LINE_BYTES);
        }
        to += tile.rows * STRIP_ROW_BYTES;
    }
}

static void read_strips(struct tile tile, const uint8_t *from, element *elements) {
    bsk_dtype dtype = tile.format.dtype;
    for (unsigned rest = tile.slices; rest; rest &= rest - 1) {
        for (int i = 0; i < tile.rows * LINES; i++) {
            struct line line = line_of(tile, __builtin_ctz(rest), i / LINES, i % LINES);
            load_elements(elements + line.element, from + line.byte, dtype, 1,
                          STRIP_COLS / LINES * column_elements(dtype));
        }
        from += tile.rows * STRIP_ROW_BYTES;
    }
}

/* The kept elements make the left half of a plain tile. */
static struct tile kept_tile(struct tile tile) {
    return (struct tile){{tile.format.dtype}, tile.rows, 3};
}

static void write_sparse24(struct tile tile, const element *elements, uint8_t *to) {
    bsk_dtype dtype = tile.format.dtype;
    int depth = step_depth(dtype);
    element kept[TILE_ELEMENTS];
    for (int row = 0; row < tile.rows; row++) {
        for (int col = 0; col < depth; col += 4) {
            const element *four = &elements[row * depth + col];
            unsigned places = sparse24_places(four, dtype);
            kept[row * depth + col / 2] = four[places % 4];
            kept[row * depth + col / 2 + 1] = four[places / 4];
            nibble_add(to + SPARSE24_PLACES_AT, sparse24_nibble(dtype, row, col / 4), places);
        }
    }
    write_strips(kept_tile(tile), kept, to);
}

static void read_sparse24(struct tile tile, const uint8_t *from, element *elements) {
    bsk_dtype dtype = tile.format.dtype;
    int depth = step_depth(dtype);
    element kept[TILE_ELEMENTS] = {0};
    read_strips(kept_tile(tile), from, kept);
    for (int row = 0; row < tile.rows; row++) {
        for (int col = 0; col < depth; col += 4) {
            element *four = &elements[row * depth + col];
            unsigned places =
                nibble_get(from + SPARSE24_PLACES_AT, sparse24_nibble(dtype, row, col / 4));
            four[places % 4] = kept[row * depth + col / 2];
            four[places / 4] = kept[row * depth + col / 2 + 1];
        }
    }
}

/* Where each code of a half-word has its bits, from its lowest on. */
static const int code_bits[4][4] = {{6, 7, 8, 15}, {3, 4, 5, 12}, {0, 1, 2, 9}, {14, 10, 11, 13}};

static void code_add(uint8_t *bytes, int index, unsigned code) {
    for (int i = 0; i < 4; i++) {
        int bit = code_bits[index % 4][i];
        bytes[index / 4 * 2 + bit / 8] |= (uint8_t)((code >> i & 1) << bit % 8);
    }
}

static unsigned code_get(const uint8_t *bytes, int index) {
    unsigned code = 0;
    for (int i = 0; i < 4; i++) {
        int bit = code_bits[index % 4][i];
        code |= ((unsigned)bytes[index / 4 * 2 + bit / 8] >> bit % 8 & 1) << i;
    }
    return code;
}

enum { SCALE_SHIFT = 20, SCALE_BIAS = (127 + NVFP4_LEAST_EXPONENT) << 3 }; /* from an F32's bits */

static void write_nvfp4_block(const element *block, int row, int col, uint8_t *to) {
    float scale = e4m3_to_float((uint8_t)(block[0] >> 8));
    if (scale == 0)
        return;
    to[nvfp4_scale_byte(row, col)] = (uint8_t)((float_bits(scale) >> SCALE_SHIFT) - SCALE_BIAS);
    for (int i = 0; i < NVFP4_BLOCK; i++)
        code_add(to, nvfp4_code_index(row, col + i), block[i] ^ (scale < 0 ? 8U : 0));
}

static void write_nvfp4(const element *elements, uint8_t *to) {
    for (int row = 0; row < COARSE_STRIP; row++)
        for (int col = 0; col < STEP_COLS; col += NVFP4_BLOCK)
            write_nvfp4_block(&elements[row * STEP_COLS + col], row, col, to);
}

static void read_nvfp4(const uint8_t *from, element *elements) {
    for (int row = 0; row < COARSE_STRIP; row++) {
        for (int left = 0; left < STEP_COLS; left += NVFP4_BLOCK) {
            uint32_t stored = from[nvfp4_scale_byte(row, left)];
            uint8_t scale = float_to_e4m3(bits_float((stored + SCALE_BIAS) << SCALE_SHIFT));
            for (int col = left; col < left + NVFP4_BLOCK; col++)
                elements[row * STEP_COLS + col] =
                    nvfp4_element(scale, code_get(from, nvfp4_code_index(row, col)));
        }
    }
}

void tile_write(struct tile tile, const element *elements, uint8_t *to) {
    if (format_needs_tiles(tile.format))
        memset(to, 0, (size_t)tile_bytes(tile));
    if (tile.format.dtype == BSK_NVFP4)
        write_nvfp4(elements, to);
    else
        (tile.format.two_of_four ? write_sparse24 : write_strips)(tile, elements, to);
}

void tile_read(struct tile tile, const uint8_t *from, element *elements) {
    memset(elements, 0, (size_t)(tile.rows * step_depth(tile.format.dtype)) * sizeof *elements);
    if (tile.format.dtype == BSK_NVFP4)
        read_nvfp4(from, elements);
    else
        (tile.format.two_of_four ? read_sparse24 : read_strips)(tile, from, elements);
}
