/* A packed dense weight is row-major, with each row padded to 16 bytes. */
#include "kernels/common/pack.h"

enum { ROW_ALIGNMENT = 8, CHUNK = 4096 }; /* in elements */

struct matrix dense_matrix(const struct packed_weight *weight) {
    int64_t row_stride = round_up(weight->cols, ROW_ALIGNMENT);
    return (struct matrix){.data = weight->data,
                           .dtype = weight->dtype,
                           .batch_stride = weight->batch > 1 ? weight->rows * row_stride : 0,
                           .row_stride = row_stride,
                           .col_stride = 1};
}

static bool write_row(const uint16_t *row, int64_t cols, int64_t stride, struct weight_sink *sink,
                      struct error *error) {
    uint16_t chunk[CHUNK];
    for (int64_t first = 0; first < cols; first += CHUNK) {
        int64_t count = min64(CHUNK, cols - first);
        int64_t padded = round_up(count, ROW_ALIGNMENT);
        for (int64_t i = 0; i < padded; i++)
            chunk[i] = i < count ? row[(first + i) * stride] : 0;
        if (!sink->write(sink, chunk, (size_t)padded * sizeof *chunk, error))
            return false;
    }
    return true;
}

bool dense_pack(const struct weight_source *source, struct weight_sink *sink,
                struct packed_weight *packed, struct error *error) {
    const bsk_tensor *values = &source->values;
    const int64_t *stride = values->stride + values->rank - 2;
    int64_t batch_stride = values->rank == 3 ? values->stride[0] : 0;
    int64_t elements = source->batch * source->rows * round_up(source->cols, ROW_ALIGNMENT);
    packed->bytes = (uint64_t)elements * sizeof(uint16_t);
    if (!sink->reserve(sink, packed->bytes, error))
        return false;
    for (int64_t matrix = 0; elements && matrix < source->batch; matrix++) {
        const uint16_t *first = (const uint16_t *)values->data + matrix * batch_stride;
        for (int64_t row = 0; row < source->rows; row++)
            if (!write_row(first + row * stride[0], source->cols, stride[1], sink, error))
                return false;
    }
    return true;
}
