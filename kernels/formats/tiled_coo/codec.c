#include "kernels/formats/tiled_coo/codec.h"

enum { BANKS = 32, BANK_PLACES = TILED_COO_PLACES / BANKS }; /* of shared memory */

static int bytes_for(int values) {
    return (int)round_up((int)sizeof(struct tiled_coo_header) +
                             ceil_div((int64_t)values * TILED_COO_ENTRY_BITS, 8) + 4,
                         K_TILE_UNIT);
}

/* The reverse of tiled_coo_place(), in rows of K_TILE_COLS. */
static unsigned element_at(unsigned place) {
    unsigned row = place / 32 % 8 + place / 2 % 2 * 8;
    unsigned col = place / 256 * STRIP_COLS + place / 4 % 2 * 8 + place / 8 % 4 * 2 + place % 2;
    return row * K_TILE_COLS + col;
}

/* Lists a row of cells' entries by the bank of their place. `entries` has room for one more. */
static int list_by_bank(const element *elements, unsigned k_blocks, uint32_t *entries) {
    int count = 0;
    for (unsigned bank = 0; bank < BANKS; bank++) {
        const element *first = &elements[element_at(2 * bank)];
#pragma GCC unroll 32
        for (unsigned i = 0; i < BANK_PLACES; i++) {
            unsigned place = i / 2 * 2 * BANKS + i % 2;
            element value = first[element_at(place)];
            entries[count] = (2 * bank + place) << 16 | value;
            count += is_non_zero(value) & (int)(k_blocks >> place / 256);
        }
    }
    return count;
}

static void put_entry(uint8_t *k_tile, int index, uint32_t entry) {
    uint32_t *words = (uint32_t *)tiled_coo_words(k_tile, (unsigned)index);
    uint64_t bits = (uint64_t)entry << index * TILED_COO_ENTRY_BITS % 32;
    words[0] |= (uint32_t)bits;
    words[1] |= (uint32_t)(bits >> 32);
}

/* Each list is dealt out to the passes in turn, so that few of a pass's entries share a bank. */
static bool write_k_tile(const element *elements, unsigned k_blocks, int bytes, uint8_t *to) {
    int first = 0;
    memset(to, 0, (size_t)bytes);
    for (int cell_row = 0; cell_row < GROUP_CELLS; cell_row++) {
        uint32_t entries[TILED_COO_PLACES + 1];
        const uint32_t *next = entries;
        int end = first + list_by_bank(&elements[cell_row * TILED_COO_PLACES], k_blocks, entries);
        if (end > tiled_coo_entries(bytes))
            return false;
        for (int lane = 0; lane < TILED_COO_LANES; lane++)
            for (int index = first + lane; index < end; index += TILED_COO_LANES)
                put_entry(to, index, *next++);
        ((struct tiled_coo_header *)to)->lists[cell_row] =
            (struct tiled_coo_list){(uint16_t)first, (uint16_t)end};
        first = end;
    }
    return true;
}

static void read_cells(const uint8_t *k_tile, int bytes, int cell_row, element *elements) {
    struct tiled_coo_list list = tiled_coo_list_of(k_tile, bytes, (unsigned)cell_row);
    for (unsigned index = list.first; index < list.end; index++) {
        uint32_t entry = tiled_coo_entry(tiled_coo_words(k_tile, index), index);
        elements[element_at(tiled_coo_entry_place(entry))] = (element)entry;
    }
}

const struct scattered_codec tiled_coo_codec = {TILED_COO_MOST_BYTES, bytes_for, tiled_coo_entries,
                                                write_k_tile, read_cells};
