#include "kernels/packing/sparse/k_tiles.h"

#include "kernels/formats/coo/codec.h"
#include "kernels/formats/scattered_tile.h"

/* The group's strips in the next K block, as if that were a K tile's first. */
static uint64_t next_strips(const struct k_tile_iterator *k_tiles) {
    const struct form *form = &k_tiles->tiling.form;
    int strip_cells = form->strip_rows / CELL_ROWS;
    unsigned cells = k_tiles->band->across[k_tiles->band->k_blocks[k_tiles->next]].cells;
    uint64_t strips = 0;
    cells >>= k_tiles->top / CELL_ROWS;
    for (int row = 0; row * form->strip_rows < form->group_rows; row++, cells >>= strip_cells)
        strips |= (uint64_t)(cells % (1U << strip_cells) != 0) << K_BLOCKS * row;
    return strips;
}

static void gather_k_tile(struct k_tile_iterator *k_tiles) {
    const struct band *band = k_tiles->band;
    struct k_tile *k_tile = &k_tiles->pending;
    for (; k_tiles->next < band->count; k_tiles->next++) {
        int32_t k_block = band->k_blocks[k_tiles->next];
        if (!k_tile->strips)
            k_tile->column = (k_block - k_block % k_tiles->tiling.alignment) * STRIP_COLS;
        if (k_block - k_tile->column / STRIP_COLS >= K_BLOCKS)
            return;
        k_tile->strips |= next_strips(k_tiles) << (k_block - k_tile->column / STRIP_COLS);
    }
}

static bool next_of_strips(struct k_tile_iterator *k_tiles, struct k_tile *k_tile) {
    const uint64_t lefts = 0x5555555555555555;
    uint64_t *strips = &k_tiles->pending.strips;
    if (!*strips)
        gather_k_tile(k_tiles);
    if (k_tiles->tiling.form.strip_rows == 2 * STRIP_COLS)
        *strips = ((*strips | *strips >> 1) & lefts) * 3;
    if (*strips && type_needs_tiles(k_tiles->band->source->type))
        *strips = WHOLE_K_TILE;
    *k_tile = k_tiles->pending;
    for (int bytes = 0; bytes < K_TILE_BYTES;
         bytes += k_tiles->tiling.form.strip_rows * STRIP_COLS * 2)
        *strips &= *strips - 1;
    k_tile->strips ^= *strips;
    return k_tile->strips != 0;
}

/* It takes K blocks for as long as their values fit. */
static bool next_to_expand(struct k_tile_iterator *k_tiles, struct k_tile *k_tile) {
    const struct scattered_codec *codec = scattered_codec_of(&k_tiles->tiling.form);
    const unsigned both_tiles = 1 | 1 << K_BLOCKS;
    const struct band *band = k_tiles->band;
    unsigned strips = 0;
    int values = 0;
    for (; k_tiles->next < band->count; k_tiles->next++) {
        int32_t k_block = band->k_blocks[k_tiles->next];
        int32_t column = k_block / K_BLOCKS * K_TILE_COLS;
        int more = band->across[k_block].elements[k_tiles->top / COARSE_GROUP];
        if (values && (column != k_tile->column || codec->bytes(values + more) > codec->most_bytes))
            break;
        k_tile->column = column;
        strips |= more ? both_tiles << k_block % K_BLOCKS : 0;
        values += more;
    }
    k_tile->strips = sized_strips(strips, codec->bytes(values));
    return values > 0;
}

static bool next_of_coo(struct k_tile_iterator *k_tiles, struct k_tile *k_tile) {
    const int64_t *elements = &k_tiles->band->elements[k_tiles->top / CELL_ROWS];
    int64_t k_blocks = 0;
    for (int cell = 0; cell < GROUP_CELLS; cell++)
        k_blocks += ceil_div(elements[cell], COO_ENTRIES);
    int taken = (int)min64(round_up(k_blocks, 2) - k_tiles->next, COO_K_BLOCKS);
    k_tiles->next += taken;
    *k_tile = (struct k_tile){sized_strips(0, taken * (int)sizeof(struct coo_k_block))};
    return taken > 0;
}

bool k_tile_next(struct k_tile_iterator *k_tiles, struct k_tile *k_tile) {
    switch (k_tiles->tiling.form.scattered) {
    case BITMAP:
    case TILED_COO: return next_to_expand(k_tiles, k_tile);
    case COO: return next_of_coo(k_tiles, k_tile);
    default: return next_of_strips(k_tiles, k_tile);
    }
}
