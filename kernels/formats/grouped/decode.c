#include "kernels/formats/grouped/decode.h"

#include "kernels/formats/grouped/codec.h"
#include "kernels/formats/sparse24/codec.h"

enum { SET_COLS = K_TILE_COLS / 2 }; /* the fewest columns that share a scale */

int grouped_tile_bytes(struct weight_type type) {
    return grouped_layout_of(type).bytes;
}

static inline void read_nibbles(const uint8_t *tile, int row, int k_blocks, uint8_t *codes) {
    const uint8_t *words = tile + grouped_code_nibble(row, 0, k_blocks) / 8 * 4;
    int shift = 4 * tile_is_second_row(row);
#pragma GCC unroll 64
    for (int col = 0; col < k_blocks * STRIP_COLS; col++)
        codes[col] = words[grouped_code_nibble(0, col, k_blocks) / 2];
    for (int col = 0; col < k_blocks * STRIP_COLS; col++)
        codes[col] = codes[col] >> shift & 15;
}

static void read_bytes(const uint8_t *tile, int row, uint8_t *codes) {
    const uint8_t *bytes = tile + grouped_code_byte(row, 0);
#pragma GCC unroll 64
    for (int col = 0; col < K_TILE_COLS; col++)
        codes[col] = bytes[grouped_code_byte(0, col)];
}

/* A column that is not kept gets the zero point. */
static void read_2_4(struct grouped_layout layout, const uint8_t *tile, int row, uint8_t *codes) {
    uint8_t kept[K_TILE_COLS / 2];
    read_nibbles(tile, row, K_BLOCKS / 2, kept);
    for (int left = 0; left < K_TILE_COLS; left += SET_COLS)
        memset(codes + left, grouped_zero_point_at(layout, tile, row, left), SET_COLS);
    const uint8_t *nibbles = tile + layout.places_at + sparse24_nibble(BSK_INT4, row, 0) / 2;
#pragma GCC unroll 16
    for (int four = 0; four < K_TILE_COLS / 4; four++) {
        unsigned places = nibble_get(nibbles, sparse24_nibble(BSK_INT4, 0, four));
        codes[4 * four + (int)places % 4] = kept[2 * four];
        codes[4 * four + (int)places / 4] = kept[2 * four + 1];
    }
}

/* To the nearest F16 or BF16, within its range. It has no branch, so that loops vectorise. */
static inline float round_to(bsk_dtype dtype, float value) {
    uint32_t bits = float_bits(value);
    if (dtype == BSK_BF16)
        return bits_float((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000);
    int32_t binade = (int32_t)(bits & 0x7F800000);
    int32_t least = (int32_t)float_bits(0x1p-14F);
    /* The last bit of a sum with this is the last that F16 keeps. */
    float magic = bits_float((uint32_t)(binade > least ? binade : least)) * 0x1.8p13F;
    return value + magic - magic;
}

static void scale_row(struct grouped_layout layout, const uint8_t *tile, int row, bsk_dtype x_dtype,
                      float *values) {
    for (int left = 0; layout.sets && left < K_TILE_COLS; left += SET_COLS) {
        float scale = round_to(x_dtype, grouped_scale_at(layout, tile, row, left));
        float *set = values + left;
        if (x_dtype == BSK_BF16)
            for (int i = 0; i < SET_COLS; i++)
                set[i] = round_to(BSK_BF16, set[i] * scale);
        else
            for (int i = 0; i < SET_COLS; i++)
                set[i] = round_to(BSK_F16, set[i] * scale);
    }
}

void grouped_decode_integers(struct weight_type type, const uint8_t *from, struct decoded_tile to) {
    struct grouped_layout layout = grouped_layout_of(type);
    for (int row = 0; row < to.rows; row++, to.values += to.stride) {
        uint8_t codes[K_TILE_COLS];
        if (type.two_of_four)
            read_2_4(layout, from, row, codes);
        else if (layout.code_bits == 4)
            read_nibbles(from, row, K_BLOCKS, codes);
        else
            read_bytes(from, row, codes);
        for (int left = 0; left < K_TILE_COLS; left += SET_COLS) {
            int zero_point = grouped_zero_point_at(layout, from, row, left);
            for (int i = 0; i < SET_COLS; i++)
                to.values[left + i] = (float)(codes[left + i] - zero_point);
        }
        scale_row(layout, from, row, to.x_dtype, to.values);
    }
}

void grouped_decode_e4m3(struct weight_type type, const uint8_t *from, struct decoded_tile to) {
    struct grouped_layout layout = grouped_layout_of(type);
    float value_of[256];
    for (size_t code = 0; code < COUNT_OF(value_of); code++)
        value_of[code] = e4m3_to_float((uint8_t)code);
    for (int row = 0; row < to.rows; row++, to.values += to.stride) {
        const uint8_t *bytes = from + grouped_code_byte(row, 0);
#pragma GCC unroll 64
        for (int col = 0; col < K_TILE_COLS; col++)
            to.values[col] = value_of[bytes[grouped_code_byte(0, col)]];
        scale_row(layout, from, row, to.x_dtype, to.values);
    }
}
