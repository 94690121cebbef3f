#include "kernels/formats/nvfp4/decode.h"

#include "kernels/formats/nvfp4/codec.h"

enum { HALF_WORDS = NVFP4_TILE_SCALES_AT / 2 }; /* of codes, in a tile */

/* Where unpack_codes() puts a code. The nth codes of all half-words lie together. */
static int unpacked_index(int row, int col) {
    int index = nvfp4_code_index(row, col);
    return index % 4 * HALF_WORDS + index / 4;
}

static void unpack_codes(const uint8_t *bytes, uint16_t *codes) {
    uint16_t halves[HALF_WORDS];
    memcpy(halves, bytes, sizeof halves);
#pragma GCC unroll 4
    for (int n = 0; n < 4; n++)
        for (int half = 0; half < HALF_WORDS; half++)
            codes[n * HALF_WORDS + half] = nvfp4_gather(halves[half], n);
}

void nvfp4_decode_with(int (*scale_byte)(int row, int col), const uint8_t *from,
                       struct decoded_tile to) {
    uint16_t codes[4 * HALF_WORDS];
    float value_of[16];
    unpack_codes(from, codes);
    for (size_t code = 0; code < COUNT_OF(value_of); code++)
        value_of[code] = e2m1_to_float((uint8_t)code);
    for (int row = 0; row < to.rows; row++) {
        for (int left = 0; left < K_TILE_COLS; left += NVFP4_BLOCK) {
            float scale = nvfp4_scale_value(from[scale_byte(row, left)]);
            const uint16_t *block = &codes[unpacked_index(row, left)];
            float *values = &to.values[row * to.stride + left];
#pragma GCC unroll 16
            for (int col = 0; col < NVFP4_BLOCK; col++)
                values[col] = value_of[block[unpacked_index(0, col)]] * scale;
        }
    }
}
