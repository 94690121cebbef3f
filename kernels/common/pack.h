/* Each structure's packer. `packed` arrives with its shape and type set, and zeros elsewhere. */
#pragma once

#include "kernels/kernels.h"

bool bsr_pack(const struct weight_source *source, struct weight_sink *sink,
              struct packed_weight *packed, struct error *error);
bool dense_pack(const struct weight_source *source, struct weight_sink *sink,
                struct packed_weight *packed, struct error *error);

/* A rectangle of one matrix. It may overhang. */
struct window {
    int64_t matrix, top, left, rows, cols;
};

/* Copies a window's elements, row after row, with zeros for what overhangs. */
typedef bool window_copy(const void *from, struct window window, uint16_t *to, struct error *error);

/* Packs any matrix in the dense form. */
bool dense_write(window_copy *copy, const void *from, struct weight_sink *sink,
                 struct packed_weight *packed, struct error *error);

static inline void copy_strided(uint16_t *to, const uint16_t *from, int64_t stride, int64_t count) {
    if (stride == 1)
        memcpy(to, from, (size_t)count * sizeof *to);
    else
        for (int64_t i = 0; i < count; i++)
            to[i] = from[i * stride];
}
