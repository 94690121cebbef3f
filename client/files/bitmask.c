#include "client/files/bitmask.h"

#include <inttypes.h>
#include <stdlib.h>

struct bitmask_layer {
    bsk_tensor kept, mask, shape;
    bsk_tensor row_offsets; /* absent with 2:4 */
    int64_t rows, cols;
};

static bool is_index(const bsk_tensor *tensor) {
    return tensor->dtype == BSK_I64 || tensor->dtype == BSK_I32;
}

/* False unless the shape and the mask agree. */
static bool find_size(struct bitmask_layer *layer) {
    const bsk_tensor *mask = &layer->mask;
    if (!is_index(&layer->shape) || tensor_elements(&layer->shape) != 2 || mask->dtype != BSK_U8 ||
        mask->rank != 2 || array_get(&layer->shape, 0) != (double)mask->shape[0])
        return false;
    double cols = array_get(&layer->shape, 1);
    if (cols < 0 || cols > 8 * (double)mask->shape[1] || cols > 0x1p53)
        return false;
    layer->rows = mask->shape[0];
    layer->cols = (int64_t)cols;
    return mask->shape[1] == ceil_div(layer->cols, 8);
}

static bool check_2_4(struct bitmask_layer *layer, struct error *error) {
    const bsk_tensor *kept = &layer->kept;
    return (find_size(layer) && kept->rank == 2 && kept->shape[0] == layer->rows &&
            2 * kept->shape[1] == layer->cols) ||
           fail(error, BSK_INVALID,
                "compressed is %s and bitmask %s; 2:4 needs [rows, cols / 2], U8 [rows, cols / 8], "
                "and a shape that agrees",
                tensor_shape(kept).text, tensor_shape(&layer->mask).text);
}

/* The offsets lack the end of the last row. */
static double row_start(const struct bitmask_layer *layer, int64_t row) {
    if (!layer->row_offsets.rank)
        return (double)(row * layer->kept.shape[1]);
    return row < layer->rows ? array_get(&layer->row_offsets, row) : (double)layer->kept.shape[0];
}

static bool check_scattered(struct bitmask_layer *layer, struct error *error) {
    const bsk_tensor *offsets = &layer->row_offsets;
    if (!find_size(layer) || !is_index(offsets) || offsets->rank != 1 ||
        offsets->shape[0] != layer->rows)
        return fail(error, BSK_INVALID,
                    "bitmask is %s and row_offsets %s; they must be U8 [rows, cols / 8] and "
                    "integers [rows], with a shape that agrees",
                    tensor_shape(&layer->mask).text, tensor_shape(offsets).text);
    for (int64_t row = 0; row <= layer->rows; row++)
        if (row ? row_start(layer, row) < row_start(layer, row - 1) : row_start(layer, 0) != 0)
            return fail(error, BSK_INVALID,
                        "its row_offsets must rise from 0 to its %" PRId64
                        " values, but do not at row %" PRId64,
                        layer->kept.shape[0], row);
    return true;
}

static bool expand_row(const struct bitmask_layer *layer, int64_t row, const bsk_tensor *whole,
                       struct error *error) {
    size_t size = (size_t)file_dtype_size(whole->dtype);
    const uint8_t *bits = (const uint8_t *)layer->mask.data + row * layer->mask.shape[1];
    int64_t first = (int64_t)row_start(layer, row);
    int64_t count = (int64_t)row_start(layer, row + 1) - first;
    int64_t used = 0;
    for (int64_t col = 0; col < layer->cols; col++) {
        if (bits[col / 8] >> col % 8 & 1 && used++ < count)
            memcpy((char *)whole->data + (size_t)(row * layer->cols + col) * size,
                   (const char *)layer->kept.data + (size_t)(first + used - 1) * size, size);
    }
    return used == count ||
           fail(error, BSK_INVALID,
                "row %" PRId64 " of its bitmask has %" PRId64 " bits set, for %" PRId64 " values",
                row, used, count);
}

static bool expand(const struct layer *layer, bool is_scattered, bsk_weight_spec *spec,
                   struct error *error) {
    struct bitmask_layer parts = {spec->values};
    spec->values = (bsk_tensor){0};
    bool ok = layer_read_tensor(layer, "bitmask", &parts.mask, error) &&
              layer_read_tensor(layer, "shape", &parts.shape, error) &&
              (is_scattered ? layer_read_tensor(layer, "row_offsets", &parts.row_offsets, error) &&
                                  check_scattered(&parts, error)
                            : check_2_4(&parts, error)) &&
              array_create(parts.kept.dtype, 2, (int64_t[]){parts.rows, parts.cols}, &spec->values,
                           error);
    for (int64_t row = 0; ok && row < parts.rows; row++)
        ok = expand_row(&parts, row, &spec->values, error);
    free(parts.kept.data);
    free(parts.mask.data);
    free(parts.shape.data);
    free(parts.row_offsets.data);
    return ok;
}

bool bitmask_read_2_4(const struct layer *layer, bsk_weight_spec *spec, struct error *error) {
    spec->flags |= BSK_WEIGHT_2_4;
    return expand(layer, false, spec, error);
}

/* 8-bit values have no scattered form. */
bool bitmask_read_scattered(const struct layer *layer, bsk_weight_spec *spec, struct error *error) {
    spec->flags |= file_dtype_is_float(spec->values.dtype) ? BSK_WEIGHT_STORE_SPARSE : 0;
    return expand(layer, true, spec, error);
}
