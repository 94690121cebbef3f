#include "kernels/formats/bitmap/codec.h"

#include <assert.h>

static_assert(sizeof(struct bitmap_header) % 16 == 0, "a kernel's loads are aligned");

static int bytes_for(int values) {
    return (int)round_up((int)sizeof(struct bitmap_header) + 2 * values + BITMAP_PADDING,
                         K_TILE_UNIT);
}

static int values_in(int bytes) {
    return (bytes - (int)sizeof(struct bitmap_header) - BITMAP_PADDING) / 2;
}

/* Where a lane's `index`th element lies in a segment, if its rows are K_TILE_COLS apart. */
static int place_of(int lane, int index) {
    return (lane / 4 + index / 2 * 8) * K_TILE_COLS + lane % 4 * 2 + index % 2;
}

/* Appends its non-zeros to `values`, which has room for one more. Returns their count. */
static int write_segment(const element *first, int segment, uint32_t *bits, element *values) {
    int count = 0;
    for (int lane = 0; lane < BITMAP_LANES; lane++) {
        uint32_t mine = 0;
#pragma GCC unroll 4
        for (int i = 0; i < 4; i++) {
            element value = first[place_of(lane, i)];
            values[count] = value;
            count += is_non_zero(value);
            mine |= (uint32_t)is_non_zero(value) << 8 * i;
        }
        bits[lane] |= mine << segment;
    }
    return count;
}

static bool write_k_tile(const element *elements, unsigned k_blocks, int bytes, uint8_t *to) {
    struct bitmap_header header = {0};
    element values[COARSE_GROUP * K_TILE_COLS + 1];
    int count = 0;
    for (int warp = 0; warp < GROUP_CELLS; warp++) {
        for (int segment = 0; segment < BITMAP_SEGMENTS; segment++) {
            int col = segment * BITMAP_SEGMENT_COLS;
            header.starts[warp][segment] = (uint16_t)((int)sizeof header + 2 * count);
            if (k_blocks >> col / STRIP_COLS & 1)
                count += write_segment(&elements[warp * CELL_ROWS * K_TILE_COLS + col], segment,
                                       &header.bits[warp * BITMAP_LANES], &values[count]);
        }
    }
    if (count > values_in(bytes))
        return false;
    memset(to, 0, (size_t)bytes);
    memcpy(mempcpy(to, &header, sizeof header), values, (size_t)count * sizeof *values);
    return true;
}

static void read_cells(const uint8_t *k_tile, int bytes, int cell_row, element *elements) {
    const struct bitmap_header *header = (const struct bitmap_header *)k_tile;
    const uint32_t *bits = &header->bits[cell_row * BITMAP_LANES];
    for (int segment = 0; segment < BITMAP_SEGMENTS; segment++, elements += BITMAP_SEGMENT_COLS) {
        unsigned before = 0;
        for (int lane = 0; lane < BITMAP_LANES; lane++) {
            const element *value =
                bitmap_values(k_tile, bytes, header->starts[cell_row][segment], before);
            for (uint32_t rest = bitmap_four(bits[lane], segment); rest; rest &= rest - 1, before++)
                elements[place_of(lane, __builtin_ctz(rest) / 8)] = *value++;
        }
    }
}

const struct scattered_codec bitmap_codec = {K_TILE_BYTES, bytes_for, values_in, write_k_tile,
                                             read_cells};
