/* NVFP4 weights. An element has its code in the low byte, and its block's scale in the high one. */
#include "kernels/formats/format.h"
#include "kernels/formats/nvfp4/codec.h"

#include <assert.h>
#include <inttypes.h>

static_assert(+NVFP4_BLOCK == QUANTISED_RUN, "a run is quantised with one scale");

static element nvfp4_element(uint8_t scale, unsigned code) {
    return (element)((unsigned)scale << 8 | (code & 15));
}

static void encode(const float *values, element *to) {
    float largest = 0;
    for (int i = 0; i < NVFP4_BLOCK; i++)
        largest = fmaxf(largest, fabsf(values[i]));
    uint8_t scale = e2m1_scale_for(largest);
    for (int i = 0; i < NVFP4_BLOCK; i++)
        to[i] = nvfp4_element(scale, float_to_e2m1(values[i] / e4m3_to_float(scale)));
}

static void decode(const element *from, int count, float *values) {
    for (int left = 0; left < count; left += NVFP4_BLOCK) {
        float scale = e4m3_to_float((uint8_t)(from[left] >> 8));
        for (int i = 0; i < NVFP4_BLOCK; i++)
            values[left + i] = e2m1_to_float(from[left + i] & 15) * scale;
    }
}

static bool read_codes(const struct matrix *codes, const struct matrix *scales,
                       struct row_span span, element *to, struct error *error) {
    for (int64_t col = span.cols.begin; col < span.cols.end; col++) {
        uint8_t pair = *(const uint8_t *)matrix_at(codes, span.matrix, span.row, col / 2);
        uint8_t scale =
            *(const uint8_t *)matrix_at(scales, span.matrix, span.row, col / NVFP4_BLOCK);
        if (isnan(e4m3_to_float(scale)))
            return fail(error, BSK_INVALID,
                        "block_scales has a NaN at row %" PRId64 ", column %" PRId64, span.row,
                        col / NVFP4_BLOCK);
        *to++ = nvfp4_element(scale, col % 2 ? pair / 16U : pair);
    }
    return true;
}

enum { HALF_WORDS = NVFP4_TILE_SCALES_AT / 2 }; /* of codes, in a tile */

/* Where each code of a half-word has its bits, from its lowest on. */
static const int code_bits[4][4] = {{6, 7, 8, 15}, {3, 4, 5, 12}, {0, 1, 2, 9}, {14, 10, 11, 13}};

static void code_add(uint8_t *bytes, int index, unsigned code) {
    for (int i = 0; i < 4; i++) {
        int bit = code_bits[index % 4][i];
        bytes[index / 4 * 2 + bit / 8] |= (uint8_t)((code >> i & 1) << bit % 8);
    }
}

/* Where unpack_codes() puts a code. The nth codes of all half-words lie together. */
static int unpacked_index(int row, int col) {
    int index = nvfp4_code_index(row, col);
    return index % 4 * HALF_WORDS + index / 4;
}

static void unpack_codes(const uint8_t *bytes, uint16_t *codes) {
    uint16_t halves[HALF_WORDS];
    memcpy(halves, bytes, sizeof halves);
#pragma GCC unroll 4
    for (int n = 0; n < 4; n++) {
        for (int half = 0; half < HALF_WORDS; half++) {
            codes[n * HALF_WORDS + half] = 0;
#pragma GCC unroll 4
            for (int i = 0; i < 4; i++)
                codes[n * HALF_WORDS + half] |=
                    (uint16_t)((halves[half] >> code_bits[n][i] & 1) << i);
        }
    }
}

enum { SCALE_SHIFT = 20, SCALE_BIAS = (127 + NVFP4_LEAST_EXPONENT) << 3 }; /* from an F32's bits */

static void write_block(const element *block, int row, int col, uint8_t *to) {
    float scale = e4m3_to_float((uint8_t)(block[0] >> 8));
    if (scale == 0)
        return;
    to[nvfp4_scale_byte(row, col)] = (uint8_t)((float_bits(scale) >> SCALE_SHIFT) - SCALE_BIAS);
    for (int i = 0; i < NVFP4_BLOCK; i++)
        code_add(to, nvfp4_code_index(row, col + i), block[i] ^ (scale < 0 ? 8U : 0));
}

static void write_tile(const element *elements, uint8_t *to) {
    for (int row = 0; row < COARSE_STRIP; row++)
        for (int col = 0; col < K_TILE_COLS; col += NVFP4_BLOCK)
            write_block(&elements[row * K_TILE_COLS + col], row, col, to);
}

static void read_tile(const uint8_t *from, element *elements) {
    uint16_t codes[4 * HALF_WORDS];
    unpack_codes(from, codes);
    for (int row = 0; row < COARSE_STRIP; row++) {
        for (int left = 0; left < K_TILE_COLS; left += NVFP4_BLOCK) {
            uint32_t stored = from[nvfp4_scale_byte(row, left)];
            uint8_t scale = float_to_e4m3(bits_float((stored + SCALE_BIAS) << SCALE_SHIFT));
            const uint16_t *block = &codes[unpacked_index(row, left)];
#pragma GCC unroll 16
            for (int col = 0; col < NVFP4_BLOCK; col++)
                elements[row * K_TILE_COLS + left + col] =
                    nvfp4_element(scale, block[unpacked_index(0, col)]);
        }
    }
}

const struct format nvfp4_format = {
    .dtype = BSK_NVFP4,
    .capability = "weight.nvfp4",
    .x_dtypes = DTYPES_HALF,
    .largest_code = E2M1_LARGEST * E4M3_LARGEST,
    .block_scales = {DTYPE(BSK_E4M3) | DTYPE(BSK_U8), 1, NVFP4_BLOCK},
    .encode = encode,
    .decode = decode,
    .narrow = {2, read_codes, NVFP4_TILE_BYTES, write_tile, read_tile},
};
