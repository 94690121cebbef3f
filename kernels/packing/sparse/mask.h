/* A private record of where a dense 16-bit matrix has its non-zeros. */
#pragma once

#include "kernels/packing/source.h"

enum { MASK_WORD_COLS = 64 };

struct mask {
    uint64_t *words; /* for every row of every matrix. The lowest bit is the first column */
    int64_t row_words;
};

/* Reads each value once, so a source that changes meanwhile still gives one layout. */
bool mask_read(const struct weight_source *source, struct mask *mask, struct error *error);
void mask_free(struct mask *mask);

/* `row` is counted over all of the matrices. */
static inline const uint64_t *mask_row(const struct mask *mask, int64_t row) {
    return mask->words + row * mask->row_words;
}
