#include "kernels/packing/dense.h"

#include "kernels/packing/split_k.h"

enum { CHUNK = 4096 }; /* elements */

bool dense_pack(const struct converter *converter, struct weight_sink *sink,
                struct packed_weight *packed, struct error *error) {
    bsk_dtype dtype = packed->type.dtype;
    int64_t groups = ceil_div(packed->rows, COARSE_GROUP);
    int64_t width = dense_row_length(packed);
    packed->form = (struct form){"dense", COARSE_GROUP, COARSE_STRIP, true};
    packed->longest_group = ceil_div(packed->cols, k_tile_depth(dtype));
    packed->k_tiles = packed->batch * groups * packed->longest_group;
    packed->paired_groups = groups % 2 == 0;
    packed->split_k = split_k_for(packed, NULL, NULL);
    packed->stored = packed->batch * packed->rows * width;
    packed->k_tiles_at = (uint64_t)(packed->stored * dtype_size(dtype));
    if (!sink_reserve(sink, 0, packed, error))
        return false;
    element chunk[CHUNK];
    for (int64_t row = 0; width && row < packed->batch * packed->rows; row++) {
        for (int64_t left = 0; left < width; left += CHUNK) {
            struct window window = {row / packed->rows, row % packed->rows, left, 1,
                                    min64(CHUNK, width - left)};
            if (!converter_copy(converter, window, chunk, error))
                return false;
            if (dtype_is_8_bit(dtype))
                narrow_elements((uint8_t *)chunk, chunk, window.cols);
            if (!sink->write(sink, chunk, (size_t)(window.cols * dtype_size(dtype)), error))
                return false;
        }
    }
    return true;
}
