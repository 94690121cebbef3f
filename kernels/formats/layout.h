/*
 * The memory layout of a packed weight.
 *
 * Its rows lie in groups of 128 or 256. A kernel goes through a group one K tile at a time. A K
 * tile spans 64 columns, which are four K blocks of 16. It is made of strips, each one K block wide
 * and 16, 32 or 64 rows high. Only the strips that a BSR block touches are stored, each just as the
 * tensor cores read it, so one copy loads a K tile. Strips of 32 rows come in pairs, as squares.
 * For split-K, a group's K tiles are divided into K chunks.
 *
 * A column is 16 bits of x, so an 8-bit weight has two elements in each. 2:4 weights and narrow
 * formats store whole tiles (tile.h) in place of strips. The scattered forms (bitmap/, tiled_coo/
 * and coo/) have K tiles of their own, each of which has its size in the table.
 *
 * In memory come the strips, then three tables: the K tiles, the K chunks, and each matrix's groups
 * with the fullest first. Any scales follow. The dense form is a plain matrix with no tables, in
 * which every group has every K tile.
 */
#pragma once

#include "kernels/formats/weight.h"

/*
 * A direct client compares this with the daemon's before it reads a weight. It must rise with any
 * change to a weight's bytes or to struct packed_weight.
 */
enum { LAYOUT_VERSION = 4 };

enum {
    STRIP_COLS = 16,
    K_BLOCKS = 4, /* strips across a K tile */
    K_TILE_COLS = K_BLOCKS * STRIP_COLS,
    K_TILE_BYTES = 16384, /* at most: if 64 columns hold more, they take two K tiles */
    K_TILE_UNIT = 64,     /* bytes. Every K tile's size is a multiple of it */
    CELL_ROWS = 16,       /* a cell is the smallest strip */
    CELL_BYTES = CELL_ROWS * STRIP_COLS * 2,
    PANEL_BYTES = 64 * K_TILE_COLS * 2, /* of x: 64 tokens of one K tile */
    COARSE_GROUP = 128,
    COARSE_STRIP = 64,
    GROUP_CELLS = COARSE_GROUP / CELL_ROWS, /* down a coarse group */
    FINE_GROUP = 256,
    WHOLE_K_TILE = 0xFF,     /* the `strips` of a full K tile of a coarse group */
    DENSE_ROW_ALIGNMENT = 8, /* in columns */
    MOST_GROUPS = 1 << 27,   /* and the most K tiles */
    MULTIPROCESSORS = 132,   /* of a large card. No result depends on the true number */
    MOST_SPLIT_K_CHUNKS = 3 * MULTIPROCESSORS,
    LARGEST_CLUSTER = 8, /* of thread blocks */
};

/*
 * About how many blocks run at once, one on each multiprocessor, in clusters of this size. A
 * cluster lies within one GPC, so large ones leave some multiprocessors of each GPC unused.
 */
FOLDABLE int clustered_blocks(int multiprocessors, int cluster) {
    return cluster <= 2 ? multiprocessors : multiprocessors * (26 - cluster) / 26 + 1;
}

/* A weight's elements in a column. */
FOLDABLE int column_elements(bsk_dtype dtype) {
    return dtype_is_8_bit(dtype) ? 2 : 1;
}

/* A weight's elements across a K tile. */
FOLDABLE int k_tile_depth(bsk_dtype dtype) {
    return K_TILE_COLS * column_elements(dtype);
}

/* A strip is made of 8x8 matrices: left, then right, for each eight rows. */
HOST_DEVICE int strip_index(int row, int col) {
    return row / 8 * 128 + col / 8 * 64 + row % 8 * 8 + col % 8;
}

struct __attribute__((aligned(16))) k_tile {
    uint64_t strips; /* bit 4r + s is K block s of strip row r. They are stored in that order */
    uint32_t offset; /* of the first, in K_TILE_UNITs from the start of the weight */
    int32_t column;
};

/* In bytes from the start of the weight. */
HOST_DEVICE uint64_t k_tile_at(struct k_tile k_tile) {
    return (uint64_t)k_tile.offset * K_TILE_UNIT;
}

/* A scattered K tile's `strips` has its size too, above the bits of a coarse group's strips. */
HOST_DEVICE uint64_t sized_strips(unsigned strips, int bytes) {
    return (uint64_t)(bytes / K_TILE_UNIT) << 8 | strips;
}

HOST_DEVICE int sized_k_tile_bytes(uint64_t strips) {
    return (int)(strips >> 8) * K_TILE_UNIT;
}

HOST_DEVICE int count_bits(uint64_t bits) {
#ifdef __CUDA_ARCH__
    return __popcll(bits);
#else
    return __builtin_popcountll(bits);
#endif
}

HOST_DEVICE int k_tile_cells(uint64_t strips, int strip_rows) {
    return count_bits(strips) * (strip_rows / CELL_ROWS);
}

struct group {
    int32_t index;        /* within its matrix */
    int32_t first, count; /* its K tiles */
};

/*
 * Consecutive K tiles of one group: one split of split-K, or the whole group if it is not split.
 * The table lists the first K chunk of each split group, then those groups' other K chunks, then
 * the whole groups. A split group's partial sums go to consecutive slots of scratch memory.
 */
struct __attribute__((aligned(16))) k_chunk {
    int32_t group; /* counted over all of the matrices */
    int32_t first, count;
    uint16_t slot, splits;
};

/* A weight as a kernel sees it. */
struct layout {
    const char *strips;
    const struct k_tile *k_tiles; /* these two are NULL if the weight is regular */
    const struct k_chunk *k_chunks;
    const struct group *groups; /* NULL if each has `dense_k_tiles` */
    int32_t group_rows, strip_rows;
    int32_t group_count;   /* of one matrix */
    int32_t dense_k_tiles; /* of one group */
    int32_t tile_bytes;    /* 0 unless its tiles are whole */
    struct split_k split_k;
};

BEGIN_C_LINKAGE

struct layout layout_of(const struct packed_weight *weight);

/* The dense form is row-major, with each row padded to 16 bytes. */
int64_t dense_row_length(const struct packed_weight *weight);
struct matrix dense_matrix(const struct packed_weight *weight);

/* The multiplications and additions of a dense weight that takes as long for each further token. */
double weight_token_flops(const struct packed_weight *weight);

END_C_LINKAGE

/* These three are for a weight with no table. */
HOST_DEVICE uint32_t dense_k_tile_units(const struct layout *layout) {
    return 2 * (uint32_t)layout->tile_bytes / K_TILE_UNIT;
}

/* Within one group. */
HOST_DEVICE struct k_tile dense_k_tile_after(const struct layout *layout, struct k_tile k_tile,
                                             int32_t count) {
    k_tile.offset += (uint32_t)count * dense_k_tile_units(layout);
    k_tile.column += count * K_TILE_COLS;
    return k_tile;
}

HOST_DEVICE struct k_tile dense_k_tile(const struct layout *layout, int32_t index) {
    struct k_tile dense = {WHOLE_K_TILE, (uint32_t)index * dense_k_tile_units(layout),
                           index % layout->dense_k_tiles * K_TILE_COLS};
    return dense;
}

HOST_DEVICE struct k_tile layout_k_tile(const struct layout *layout, int32_t index) {
    return layout->k_tiles ? layout->k_tiles[index] : dense_k_tile(layout, index);
}

/* The `place`th fullest group of a matrix. */
HOST_DEVICE struct group layout_group(const struct layout *layout, int32_t matrix, int32_t place) {
    int32_t index = matrix * layout->group_count + place;
    struct group dense = {place, index * layout->dense_k_tiles, layout->dense_k_tiles};
    return layout->groups ? layout->groups[index] : dense;
}

/* The `split`th of a group's `splits` near-equal K chunks. `slot` is that of the first. */
HOST_DEVICE struct k_chunk k_chunk_of(struct group group, int32_t split, int32_t splits,
                                      int32_t slot) {
    int32_t from = group.count * split / splits;
    int32_t to = group.count * (split + 1) / splits;
    struct k_chunk k_chunk = {group.index, group.first + from, to - from, (uint16_t)(slot + split),
                              (uint16_t)splits};
    return k_chunk;
}

HOST_DEVICE struct k_chunk layout_k_chunk(const struct layout *layout, int32_t index) {
    if (layout->k_chunks)
        return layout->k_chunks[index];
    int32_t groups =
        layout->split_k.split_groups ? layout->split_k.split_groups : layout->split_k.k_chunks;
    int32_t splits = layout->split_k.k_chunks / groups;
    struct group group = {index % groups, index % groups * layout->dense_k_tiles,
                          layout->dense_k_tiles};
    return k_chunk_of(group, index / groups, splits, group.index * splits);
}
