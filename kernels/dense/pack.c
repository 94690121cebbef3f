/* A packed dense weight is row-major, with each row padded to 16 bytes. */
#include "kernels/common/pack.h"
#include "kernels/packed/cut.h"

enum { ROW_ALIGNMENT = 8, CHUNK = 4096 }; /* in elements */

struct matrix dense_matrix(const struct packed_weight *weight) {
    int64_t row_stride = round_up(weight->cols, ROW_ALIGNMENT);
    return (struct matrix){.data = weight->data,
                           .dtype = weight->dtype,
                           .batch_stride = weight->batch > 1 ? weight->rows * row_stride : 0,
                           .row_stride = row_stride,
                           .col_stride = 1};
}

bool dense_write(window_copy *copy, const void *from, struct weight_sink *sink,
                 struct packed_weight *packed, struct error *error) {
    int64_t groups = ceil_div(packed->rows, COARSE_GROUP);
    int64_t width = round_up(packed->cols, ROW_ALIGNMENT);
    packed->form = (struct form){"dense", COARSE_GROUP, COARSE_STRIP, true};
    packed->longest_group = ceil_div(packed->cols, STEP_COLS);
    packed->steps = packed->batch * groups * packed->longest_group;
    packed->twins = groups % 2 == 0;
    packed->cut = cut_groups(packed, NULL, NULL);
    packed->stored = packed->batch * packed->rows * width;
    packed->bytes = (uint64_t)packed->stored * sizeof(uint16_t);
    if (!sink->reserve(sink, packed->bytes, error))
        return false;
    uint16_t chunk[CHUNK];
    for (int64_t row = 0; width && row < packed->batch * packed->rows; row++) {
        for (int64_t left = 0; left < width; left += CHUNK) {
            struct window window = {row / packed->rows, row % packed->rows, left, 1,
                                    min64(CHUNK, width - left)};
            if (!copy(from, window, chunk, error) ||
                !sink->write(sink, chunk, (size_t)window.cols * sizeof *chunk, error))
                return false;
        }
    }
    return true;
}

/* dense_write() asks for one row at a time. */
static bool copy_row(const void *from, struct window window, uint16_t *to, struct error *error) {
    (void)error;
    const bsk_tensor *values = from;
    const int64_t *stride = values->stride + values->rank - 2;
    int64_t inside = min64(window.cols, values->shape[values->rank - 1] - window.left);
    int64_t first = (values->rank == 3 ? window.matrix * values->stride[0] : 0) +
                    window.top * stride[0] + window.left * stride[1];
    copy_strided(to, (const uint16_t *)values->data + first, stride[1], inside);
    memset(to + inside, 0, (size_t)(window.cols - inside) * sizeof *to);
    return true;
}

bool dense_pack(const struct weight_source *source, struct weight_sink *sink,
                struct packed_weight *packed, struct error *error) {
    packed->given = source->batch * source->rows * source->cols;
    return dense_write(copy_row, &source->values, sink, packed, error);
}
