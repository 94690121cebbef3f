/*
 * A tile of INT4, int8a16 or fp8a16: 64 rows by 64 columns, in the order of the threads.
 *
 * First come the codes; with 2:4, those that are kept and then their places. Then come the sets of
 * scales, and then any sets of zero points. A set has one for each row. Groups of 32 columns need
 * two sets, and a group of 128 is repeated in both of its tiles. If a group is a whole row, the
 * row's own scale serves, so there are no scales here, and one set of any zero points.
 *
 * An element is round((code - zero point) * round(scale)), both rounded to the type of x.
 */
#pragma once

#include "kernels/formats/strips.h"

enum {
    GROUPED_SCALE_SET_BYTES = COARSE_STRIP * 2,            /* of F16 */
    GROUPED_PLACES_BYTES = COARSE_STRIP * K_TILE_COLS / 8, /* as sparse24_nibble() has them */
    GROUPED_HALF_BYTES = COARSE_STRIP * K_TILE_COLS / 2,   /* two K blocks of 8-bit codes */
    GROUPED_SCALE_EXPONENT = 6, /* of a row's largest scale, which is from 64 to 128 */
};

/* Offsets count bytes from the start of the tile. */
struct grouped_layout {
    int bytes;
    int code_bits;
    int sets; /* of scales */
    int places_at, scales_at, zero_points_at;
    int zero_point_set_bytes; /* 0 without zero points */
};

FOLDABLE struct grouped_layout grouped_layout_of(struct weight_type type) {
    int bits = type.dtype == BSK_INT4 ? 4 : 8;
    int sets = type.group_size == BSK_WHOLE_ROW ? 0 : type.group_size < K_TILE_COLS ? 2 : 1;
    int places_at = COARSE_STRIP * K_TILE_COLS * bits / (type.two_of_four ? 16 : 8);
    int scales_at = places_at + (type.two_of_four ? GROUPED_PLACES_BYTES : 0);
    int zero_points_at = scales_at + sets * GROUPED_SCALE_SET_BYTES;
    int set_bytes = type.zero_points ? COARSE_STRIP * bits / 8 : 0;
    struct grouped_layout layout = {zero_points_at + (sets ? sets : 1) * set_bytes,
                                    bits,
                                    sets,
                                    places_at,
                                    scales_at,
                                    zero_points_at,
                                    set_bytes};
    return layout;
}

/*
 * With few tokens INT4 is bound by the instructions that widen it. So tiles with one set of scales,
 * which most checkpoints have, get kernels that know their layout.
 */
enum known_groups { ANY_GROUPS, SYMMETRIC_GROUPS, ASYMMETRIC_GROUPS };

FOLDABLE enum known_groups known_groups_for(struct weight_type type, int tile_tokens) {
    if (type.dtype != BSK_INT4 || tile_tokens > 32 || grouped_layout_of(type).sets != 1)
        return ANY_GROUPS;
    return type.zero_points ? ASYMMETRIC_GROUPS : SYMMETRIC_GROUPS;
}

/*
 * Which nibble has a 4-bit code. A thread has a word for each of `k_blocks`: four, or two of kept
 * columns. The two codes of its nth register are nibbles n and n + 4 of that word.
 */
HOST_DEVICE int grouped_code_nibble(int row, int col, int k_blocks) {
    int word = (tile_thread(row) + col % 8 / 2) * k_blocks + col / STRIP_COLS;
    return word * 8 + col % 2 * 4 + col / 8 % 2 * 2 + tile_is_second_row(row);
}

/*
 * Which byte has an 8-bit code. A thread has four words for each two K blocks. Bytes 0 and 2 of a
 * word are one register's codes, and bytes 1 and 3 the next one's.
 */
HOST_DEVICE int grouped_code_byte(int row, int col) {
    int word = (tile_thread(row) + col % 8 / 2) * 4 + col / 8 % 4;
    return col / 32 * GROUPED_HALF_BYTES + word * 4 + col % 2 * 2 + tile_is_second_row(row);
}

/*
 * A row's place among a tile's scales or zero points, for the group that has this column. In each
 * set, the two rows of a quad of threads are neighbours.
 */
HOST_DEVICE int grouped_scale_index(int sets, int row, int col) {
    return col * sets / K_TILE_COLS * COARSE_STRIP + tile_thread(row) / 2 + tile_is_second_row(row);
}
