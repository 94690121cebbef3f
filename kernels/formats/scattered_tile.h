/* What the scattered forms share whose K tiles are expanded into whole ones: all but COO. */
#pragma once

#include "kernels/formats/strips.h"

struct scattered_codec {
    int most_bytes; /* of a K tile. Any one K block fits */

    /* The size of a K tile with this many non-zeros, and the most that one of this size has. */
    int (*bytes)(int values);
    int (*values)(int bytes);

    /*
     * Writes the K blocks in the mask `k_blocks` as a K tile of `bytes`. False if their non-zeros
     * do not fit. `elements` are its 128 rows of 64.
     */
    bool (*write)(const element *elements, unsigned k_blocks, int bytes, uint8_t *to);

    /* Puts the non-zeros of one of its rows of cells among `elements`, which are 16 rows of 64. */
    void (*read_cells)(const uint8_t *k_tile, int bytes, int cell_row, element *elements);
};

/* The zeros in shared memory that a warp needs, to expand a K tile among. */
FOLDABLE int zeros_bytes(enum scattering scattered) {
    return scattered == TILED_COO ? K_BLOCKS * CELL_BYTES : 0;
}

BEGIN_C_LINKAGE

extern const struct scattered_codec bitmap_codec, tiled_coo_codec;

END_C_LINKAGE

static inline const struct scattered_codec *scattered_codec_of(const struct form *form) {
    return form->scattered == BITMAP ? &bitmap_codec : &tiled_coo_codec;
}
