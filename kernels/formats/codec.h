/*
 * What packing and the reading of rows need of a format. Most of its functions take a run:
 * QUANTISED_RUN elements of one row. They are HOST_DEVICE, and index a run only with constants, so
 * that a kernel keeps it in registers.
 */
#pragma once

#include "kernels/formats/element.h"
#include "kernels/formats/weight.h"

enum { QUANTISED_RUN = 16 }; /* the columns that are quantised together */

/* Of an element, in a batch of matrices. */
struct position {
    int32_t matrix, row, col;
};

/* The largest magnitudes on either side of zero. */
struct extent {
    float above, below;
};

HOST_DEVICE float extent_largest(struct extent extent) {
    return extent.above > extent.below ? extent.above : extent.below;
}

/* Rounds a magnitude up to so many significant bits, and to a normal number. */
HOST_DEVICE float scale_rounded_up(float scale, int bits) {
    uint32_t dropped = (1U << (24 - bits)) - 1;
    return scale < 0x1p-126F ? 0x1p-126F : bits_float((float_bits(scale) + dropped) & ~dropped);
}

/* Of the columns of a row that are scaled together. The row's own scale is divided out. */
struct group_scale {
    float scale;
    int zero_point;
};

/*
 * Of a format whose groups of columns are longer than a run. An element is its code less the zero
 * point, modulo 256, so 0 always stands for zero.
 */
struct group_codec {
    int code_bits;
    int zero_point;          /* of a weight that has no zero points */
    int scale_exponent;      /* of a row's largest scale, as it is stored */
    bool skips_empty_groups; /* a group of zeros does not count towards that largest */
    float (*scale_for)(struct extent group, bool zero_points);
    float (*round_scale)(float scale);              /* to one that a tile can hold */
    element (*encode)(float value, int zero_point); /* the value is divided by its scales */

    /* As a narrow format's. The scale need not be rounded. */
    void (*write_run)(struct weight_type type, const element *run, struct group_scale group,
                      int row, int col, uint8_t *tile);
};

HOST_DEVICE int group_largest_code(const struct group_codec *codec) {
    return (1 << codec->code_bits) - 1;
}

struct codec {
    /* The values are already divided by their row's scale. NULL if nothing is quantised to it. */
    void (*encode)(const float *values, element *run);

    /* These two are for a narrow format. This reads `count` codes, and fails at a NaN scale. */
    bool (*read_run)(const struct matrix *codes, const struct matrix *block_scales,
                     struct position first, int count, element *run);

    /* The tile starts as zeros. Other threads write its other runs meanwhile: see word_or(). */
    void (*write_run)(const element *run, int row, int col, uint8_t *tile);

    struct group_codec groups; /* a grouped format has this in place of those three */

    /* Of a narrow format: eight values from a multiple of 8 on, in FP32, less their row's scale. */
    void (*decode_eight)(struct weight_type type, const uint8_t *tile, int row, int col,
                         float *values);
};

HOST_DEVICE bool codec_is_grouped(const struct codec *codec) {
    return codec->groups.code_bits > 0;
}

/* Sets bits in a word of a tile that other runs have bits in. */
HOST_DEVICE void word_or(uint8_t *tile, int word, uint32_t bits) {
#ifdef __CUDA_ARCH__
    atomicOr((uint32_t *)tile + word, bits);
#else
    uint32_t before;
    memcpy(&before, tile + 4 * word, sizeof bits);
    bits |= before;
    memcpy(tile + 4 * word, &bits, sizeof bits);
#endif
}
