#include "kernels/packing/sparse/mask.h"

#include <stdlib.h>

static uint64_t read_word(const struct matrix *values, const char *from, int64_t count) {
    element elements[MASK_WORD_COLS] = {0};
    uint8_t flags[MASK_WORD_COLS];
    uint64_t word = 0;
    load_elements(elements, from, values->dtype, values->col_stride, count);
    for (int i = 0; i < MASK_WORD_COLS; i++)
        flags[i] = is_non_zero(elements[i]);
    for (int i = 0; i < MASK_WORD_COLS; i += 8) {
        uint64_t eight;
        memcpy(&eight, &flags[i], sizeof eight);
        word |= eight * 0x0102040810204080 >> 56 << i; /* the product's top byte has each flag */
    }
    return word;
}

bool mask_read(const struct weight_source *source, struct mask *mask, struct error *error) {
    struct matrix values = matrix_of(&source->values);
    int64_t rows = source->batch * source->rows;
    mask->row_words = ceil_div(source->cols, MASK_WORD_COLS);
    mask->words = calloc((size_t)(rows * mask->row_words) + 1, sizeof *mask->words);
    if (!mask->words)
        return fail_no_memory(error);
    uint64_t *word = mask->words;
    for (int64_t row = 0; row < rows; row++)
        for (int64_t col = 0; col < source->cols; col += MASK_WORD_COLS)
            *word++ =
                read_word(&values, matrix_at(&values, row / source->rows, row % source->rows, col),
                          min64(source->cols - col, MASK_WORD_COLS));
    return true;
}

void mask_free(struct mask *mask) {
    free(mask->words);
}
