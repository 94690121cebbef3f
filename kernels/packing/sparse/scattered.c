#include "kernels/packing/sparse/scattered.h"

#include "kernels/formats/coo/codec.h"
#include "kernels/formats/scattered_tile.h"
#include "kernels/packing/span.h"

/* ---- The forms that expand ---- */

__attribute__((flatten)) static void read_k_tile(const struct pack_pass *pass,
                                                 struct position corner, element *elements) {
    const struct codec none = {NULL};
    for (int row = 0; row < COARSE_GROUP; row++) {
        struct position first = {corner.matrix, corner.row + row, corner.col};
        struct span_reader reader = span_open(pass, first);
        for (int col = 0; col < K_TILE_COLS; col += QUANTISED_RUN)
            span_read(pass, &none, &reader, first, col, &elements[row * K_TILE_COLS + col]);
    }
}

static struct position corner_of(const struct pack_pass *pass, int64_t group, int32_t col) {
    return (struct position){(int32_t)(group / pass->matrix_groups),
                             (int32_t)(group % pass->matrix_groups * COARSE_GROUP), col};
}

static bool write_k_tiles(const struct scattered_codec *codec, const struct pack_pass *pass,
                          struct writer *writer, struct error *error) {
    element elements[COARSE_GROUP * K_TILE_COLS];
    for (int64_t i = 0; i < pass->parts; i++) {
        struct k_tile k_tile = pass->k_tiles[i];
        int bytes = sized_k_tile_bytes(k_tile.strips);
        uint8_t *to = writer_claim(writer, (size_t)bytes, error);
        if (!to)
            return false;
        read_k_tile(pass, corner_of(pass, pass->k_tile_groups[i], k_tile.column), elements);
        if (!codec->write(elements, (unsigned)k_tile.strips % (1U << K_BLOCKS), bytes, to))
            return fail(error, BSK_INVALID, "the values changed while they were being packed");
    }
    return true;
}

/* ---- COO ---- */

/* Gathers a group's entries into K blocks. After a failure it writes no more. */
struct coo_writer {
    struct writer *writer;
    struct error *error;
    bool ok;
    struct coo_k_block k_block;
    int64_t entries;
};

static void add_entry(struct coo_writer *out, int32_t row, int64_t col, element value) {
    out->k_block.places[out->entries % COO_ENTRIES] = coo_place(row % COARSE_GROUP, (int32_t)col);
    out->k_block.values[out->entries % COO_ENTRIES] = value;
    if (++out->entries % COO_ENTRIES == 0)
        out->ok =
            out->ok && writer_write(out->writer, &out->k_block, sizeof out->k_block, out->error);
}

static void pad(struct coo_writer *out, int32_t last_row, int k_blocks) {
    while (out->entries % (k_blocks * COO_ENTRIES))
        add_entry(out, last_row, COO_NO_COLUMN, 0);
}

static void add_row_of_mask(const struct pack_pass *pass, const struct mask *mask,
                            struct position at, struct coo_writer *out) {
    const uint64_t *words = mask_row(mask, (int64_t)at.matrix * pass->rows + at.row);
    for (int64_t i = 0; i < mask->row_words; i++) {
        for (uint64_t rest = words[i]; rest; rest &= rest - 1) {
            int64_t col = i * MASK_WORD_COLS + __builtin_ctzll(rest);
            add_entry(out, at.row, col,
                      *(const element *)matrix_at(&pass->values, at.matrix, at.row, col));
        }
    }
}

static void add_row_of_blocks(const struct pack_pass *pass, struct position at,
                              struct coo_writer *out) {
    const struct bsr_pattern *pattern = &pass->pattern;
    struct bsr_cursor cursor = bsr_seek(pattern, at);
    for (int64_t i = cursor.blocks.begin, repeats; i < cursor.blocks.end; i += repeats) {
        int64_t left = bsr_block_left(pattern, i);
        repeats = bsr_pattern_repeats(pattern, i, cursor.blocks.end);
        for (at.col = (int32_t)left; at.col < min64(left + pattern->block_width, pass->cols);
             at.col++)
            add_entry(out, at.row, at.col,
                      bsr_element(&pass->values, &pattern->blocks[i], repeats, cursor.row,
                                  at.col - left, at, pass->bad));
    }
}

static bool write_coo(const struct pack_plan *plan, const struct pack_pass *pass,
                      struct writer *writer, struct error *error) {
    struct coo_writer out = {writer, error, true};
    for (int64_t group = 0; out.ok && group < plan->layout.group_count; group++) {
        struct position at = corner_of(pass, group, 0);
        for (int32_t end = at.row + COARSE_GROUP; at.row < end; at.row++) {
            if (at.row < pass->rows && pass->is_bsr)
                add_row_of_blocks(pass, at, &out);
            else if (at.row < pass->rows)
                add_row_of_mask(pass, &plan->mask, at, &out);
            if ((at.row + 1) % CELL_ROWS == 0)
                pad(&out, at.row, at.row + 1 == end ? 2 : 1);
        }
    }
    return out.ok;
}

bool scattered_write(const struct pack_plan *plan, const struct pack_pass *pass,
                     struct writer *writer, struct error *error) {
    const struct form *form = &plan->packed.form;
    return form_expands(form) ? write_k_tiles(scattered_codec_of(form), pass, writer, error)
                              : write_coo(plan, pass, writer, error);
}
