/* What the readers of integer codes with a scale for each group of columns share. */
#pragma once

#include "client/files/layer_tensors.h"

enum { WORD_BITS = 32 }; /* checkpoints pack codes into I32 words, from the lowest bits up */

static inline int64_t words_for(int64_t codes, int bits) {
    return ceil_div(codes * bits, WORD_BITS);
}

static inline uint8_t word_code(uint32_t word, int bits, int index) {
    return (uint8_t)(word >> index * bits & ((1U << bits) - 1));
}

static inline bool is_matrix_of(const bsk_tensor *tensor, bsk_dtype dtype, int64_t rows,
                                int64_t cols) {
    return tensor->dtype == dtype && tensor->rank == 2 && tensor->shape[0] == rows &&
           tensor->shape[1] == cols;
}

/* Reads the layer's scale tensor as the spec's block_scales. */
bool groups_read_scales(const struct layer *layer, bsk_weight_spec *spec, struct error *error);

/* Sets the group size, for block_scales that are [rows, groups] and values with `cols` columns. */
bool groups_find_size(const struct layer *layer, int64_t cols, bsk_weight_spec *spec,
                      struct error *error);

/* Makes values that are [rows, words] the codes of INT4 or int8a16. It moves no data. */
void groups_view_as_codes(bsk_weight_spec *spec, int bits, int64_t cols);

/* Fails if the layer has a tensor of this name, and that puts a column in another's group. */
bool groups_check_order(const struct layer *layer, const char *tensor, int64_t cols,
                        int64_t group_size, struct error *error);

/* Drops the zero points if all are the middle code, which is what no zero points stand for. */
void groups_drop_symmetric_zero_points(bsk_weight_spec *spec, int bits);
