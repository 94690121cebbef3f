#include "kernels/formats/bitmap/codec.h"

#include <assert.h>

static_assert(sizeof(struct bitmap_header) % 16 == 0, "a kernel's loads are aligned");

enum { CELLS = 2 * BITMAP_WARPS };

static int segment_at(int cell, int segment) {
    return cell * CELL_ROWS * K_TILE_COLS + segment * BITMAP_SEGMENT_COLS;
}

/* Appends its non-zeros to `values`, which has room for one more. Returns their count. */
static int write_segment(const element *first, int segment, uint32_t *bits, element *values) {
    int count = 0;
    for (int lane = 0; lane < BITMAP_LANES; lane++) {
        uint32_t mine = 0;
#pragma GCC unroll 4
        for (int i = 0; i < 4; i++) {
            element value = first[bitmap_place(lane, i)];
            bool is_stored = element_rank(value, BSK_F16) != 0; /* as it is in BF16 */
            values[count] = value;
            count += is_stored;
            mine |= (uint32_t)is_stored << 8 * i;
        }
        bits[lane] |= mine << segment;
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
        for (int segment = 0; segment < BITMAP_SEGMENTS; segment++) {
            header->starts[warp][segment] =
                (uint16_t)((char *)(headers + 2) - (char *)header + 2 * count);
            if (k_blocks >> segment * BITMAP_SEGMENT_COLS / STRIP_COLS & 1)
                count += write_segment(&elements[segment_at(cell, segment)], segment,
                                       &header->bits[warp * BITMAP_LANES], &values[count]);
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
    for (int i = 0; i < BITMAP_WARPS * BITMAP_SEGMENTS; i++) {
        int warp = i / BITMAP_SEGMENTS;
        int segment = i % BITMAP_SEGMENTS;
        element *first = &elements[segment_at(warp, segment)];
        unsigned before = 0;
        for (int lane = 0; lane < BITMAP_LANES; lane++) {
            unsigned at = bitmap_values_at(header->starts[warp][segment], before, room);
            const element *value = (const element *)((const uint8_t *)header + at);
            for (uint32_t rest = bitmap_four(header->bits[warp * BITMAP_LANES + lane], segment);
                 rest; rest &= rest - 1, before++)
                first[bitmap_place(lane, __builtin_ctz(rest) / 8)] = *value++;
        }
    }
}
