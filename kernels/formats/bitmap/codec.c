#include "kernels/formats/bitmap/codec.h"

#include <assert.h>

static_assert(sizeof(struct bitmap_header) % 16 == 0, "a kernel's loads are aligned");

enum { CELLS = 2 * BITMAP_WARPS };

/* Appends the non-zeros of a cell to `values`, which has room for one more. Returns their count. */
static int write_cell(const element *cell, int k_block, uint32_t *bits, element *values) {
    int count = 0;
    for (int lane = 0; lane < BITMAP_LANES; lane++) {
        unsigned mine = 0;
#pragma GCC unroll 8
        for (int bit = 0; bit < 8; bit++) {
            element value = cell[bitmap_row(lane, bit) * K_TILE_COLS + bitmap_col(lane, bit)];
            bool is_stored = element_rank(value, BSK_F16) != 0; /* as it is in BF16 */
            values[count] = value;
            count += is_stored;
            mine |= (unsigned)is_stored << bit;
        }
        bits[lane] |= mine << 8 * k_block;
    }
    return count;
}

bool bitmap_write(const element *elements, unsigned k_blocks, int bytes, uint8_t *to) {
    struct bitmap_header headers[2] = {0};
    element values[COARSE_GROUP * K_TILE_COLS + 1];
    int count = 0;
    for (int cell = 0; cell < CELLS; cell++) {
        struct bitmap_header *header = &headers[cell / BITMAP_WARPS];
        int warp = cell % BITMAP_WARPS;
        for (int k_block = 0; k_block < K_BLOCKS; k_block++) {
            header->starts[warp][k_block] =
                (uint16_t)((char *)(headers + 2) - (char *)header + 2 * count);
            if (k_blocks >> k_block & 1)
                count +=
                    write_cell(&elements[cell * CELL_ROWS * K_TILE_COLS + k_block * STRIP_COLS],
                               k_block, &header->bits[warp * BITMAP_LANES], &values[count]);
        }
    }
    if (bitmap_bytes(count) > bytes)
        return false;
    memset(to, 0, (size_t)bytes);
    memcpy(mempcpy(to, headers, sizeof headers), values, (size_t)count * sizeof *values);
    return true;
}

void bitmap_read_tile(const uint8_t *k_tile, int bytes, int tile, element *elements) {
    const struct bitmap_header *header = (const struct bitmap_header *)k_tile + tile;
    int room = bytes - tile * (int)sizeof *header;
    memset(elements, 0, sizeof(element[COARSE_STRIP][K_TILE_COLS]));
    for (int i = 0; i < BITMAP_WARPS * K_BLOCKS; i++) {
        int warp = i / K_BLOCKS;
        int k_block = i % K_BLOCKS;
        element *cell = &elements[warp * CELL_ROWS * K_TILE_COLS + k_block * STRIP_COLS];
        unsigned before = 0;
        for (int lane = 0; lane < BITMAP_LANES; lane++) {
            unsigned at = bitmap_values_at(header->starts[warp][k_block], before, room);
            const element *value = (const element *)((const uint8_t *)header + at);
            for (unsigned rest = header->bits[warp * BITMAP_LANES + lane] >> 8 * k_block & 0xFF;
                 rest; rest &= rest - 1, before++) {
                int bit = __builtin_ctz(rest);
                cell[bitmap_row(lane, bit) * K_TILE_COLS + bitmap_col(lane, bit)] = *value++;
            }
        }
    }
}
