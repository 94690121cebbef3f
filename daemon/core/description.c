#include "daemon/core/description.h"

#include "daemon/core/operand.h"

#include <inttypes.h>

/* What a tensor must be. */
struct expected {
    const char *name;
    unsigned dtypes;
    int least_rank, most_rank;
};

/* `message` may be NULL, for an absent tensor. */
static bool read_tensor(struct description *description, const Wire__Tensor *message,
                        struct expected expected, bsk_tensor *tensor, uint64_t *offset,
                        struct error *error) {
    struct operand operand;
    uint64_t end;
    if (!message)
        return true;
    if (message->buffer)
        return fail(error, BSK_UNSUPPORTED, "%s must lie in the request's memfd", expected.name);
    if (!operand_read(expected.name, message, &operand, &end, error) ||
        !operand_expect(&operand, expected.dtypes, expected.least_rank, expected.most_rank, error))
        return false;
    if (end > description->file_bytes)
        description->file_bytes = end;
    *tensor = operand.tensor;
    *offset = message->offset;
    return true;
}

static bool read_blocks(const Wire__Blocks *blocks, struct description *description,
                        struct error *error) {
    struct weight_source *source = &description->source;
    source->batch = blocks->batch;
    source->rows = blocks->rows;
    source->cols = blocks->cols;
    for (; source->values.rank < 3; source->values.rank++) /* CSR */
        source->values.shape[source->values.rank] = 1;
    const int64_t *block = source->values.shape + 1;
    if (min64(block[0], block[1]) < 1 || max64(block[0], block[1]) > GEMM_MAX_LENGTH)
        return fail(error, BSK_INVALID, "values is %s; a block has 1 to %d rows and columns",
                    tensor_shape(&source->values).text, GEMM_MAX_LENGTH);
    return read_tensor(description, blocks->row_offsets,
                       (struct expected){"row_offsets", DTYPES_INDEX, 1, 1}, &source->row_offsets,
                       &description->offsets.row_offsets, error) &&
           read_tensor(description, blocks->columns,
                       (struct expected){"columns", DTYPES_INDEX, 1, 1}, &source->columns,
                       &description->offsets.columns, error);
}

static bool read_values(const Wire__CreateWeight *message, struct description *description,
                        struct error *error) {
    struct weight_source *source = &description->source;
    bool sparse = source->structure == BSK_BSR;
    if (sparse != (message->blocks != NULL))
        return fail(error, BSK_INVALID, "a BSR weight has block indices, and a dense one has none");
    bool csr = sparse && message->values->n_shape == 1;
    bool nvfp4 = message->has_dtype && message->dtype == WIRE__DTYPE__NVFP4;
    struct expected values = {"values", DTYPES_HALF | (nvfp4 ? DTYPE(BSK_U8) : DTYPES_8_BIT),
                              csr ? 1 : 2 + sparse, 3};
    if (!read_tensor(description, message->values, values, &source->values,
                     &description->offsets.values, error))
        return false;
    if (sparse)
        return read_blocks(message->blocks, description, error);
    source->batch = tensor_length(&source->values, 3);
    source->rows = tensor_length(&source->values, 2);
    source->cols = tensor_length(&source->values, 1) * (source->values.dtype == BSK_U8 ? 2 : 1);
    return true;
}

static bool check_size(const struct weight_source *source, struct error *error) {
    bool too_small = source->batch < 1 || min64(source->rows, source->cols) < 0;
    if (too_small || source->batch > GEMM_MAX_BATCH ||
        max64(source->rows, source->cols) > GEMM_MAX_LENGTH)
        return fail(error, too_small ? BSK_INVALID : BSK_LIMIT,
                    "a weight is 1 to %d matrices of 0 to %d rows and columns, not %" PRId64
                    " of %" PRId64 "x%" PRId64,
                    GEMM_MAX_BATCH, GEMM_MAX_LENGTH, source->batch, source->rows, source->cols);
    if (source->format.dtype == BSK_I8 && source->cols > I8_MAX_DEPTH)
        return fail(error, BSK_LIMIT,
                    "an i8 weight has at most %d columns, so that its sums are exact, not %" PRId64,
                    I8_MAX_DEPTH, source->cols);
    return true;
}

static bool read_format(const Wire__CreateWeight *message, struct weight_source *source,
                        struct error *error) {
    bsk_dtype given = source->values.dtype;
    bsk_dtype dtype = message->has_dtype ? (bsk_dtype)message->dtype : given;
    source->format = (struct format){dtype, message->two_of_four || message->prune,
                                     dtype == BSK_E4M3 && message->block_scales};
    if (dtype != given && dtype != BSK_NVFP4 && !(dtype_is_half(given) && dtype_is_8_bit(dtype)))
        return fail(error, BSK_UNSUPPORTED, "a weight in %s is not made from values in %s",
                    dtype_name(dtype), dtype_name(given));
    if (dtype == BSK_NVFP4 && (source->format.two_of_four || source->structure == BSK_BSR))
        return fail(error, BSK_UNSUPPORTED, "%s is not offered in nvfp4",
                    source->structure == BSK_BSR ? "BSR" : "2:4");
    if (dtype_is_half(given) && (message->scales || message->block_scales))
        return fail(error, BSK_INVALID,
                    "scales go with values that are quantised already, not with %s",
                    dtype_name(given));
    if (message->block_scales && (dtype == BSK_I8 || source->format.two_of_four))
        return fail(error, BSK_UNSUPPORTED, "block scales are not offered with %s",
                    dtype == BSK_I8 ? "i8" : "2:4");
    return given != BSK_U8 || message->block_scales ||
           fail(error, BSK_INVALID, "nvfp4 codes need block_scales");
}

static bool read_scales(const Wire__Tensor *message, struct description *description,
                        struct error *error) {
    struct weight_source *source = &description->source;
    bsk_tensor *scales = &source->scales;
    if (!read_tensor(description, message, (struct expected){"scales", DTYPE(BSK_F32), 1, 3},
                     scales, &description->offsets.scales, error))
        return false;
    tensor_stand_up(scales);
    return (tensor_spans(scales, 3, source->batch) && tensor_spans(scales, 2, source->rows) &&
            tensor_length(scales, 1) == 1) ||
           fail(error, BSK_INVALID,
                "scales is %s; it must be [%" PRId64
                ", 1] or [1, 1], with the weight's batch or none",
                tensor_shape(scales).text, source->rows);
}

static bool read_block_scales(const Wire__Tensor *message, struct description *description,
                              struct error *error) {
    struct weight_source *source = &description->source;
    bsk_tensor *scales = &source->block_scales;
    bool nvfp4 = source->format.dtype == BSK_NVFP4;
    struct expected expected = {"block_scales",
                                nvfp4 ? DTYPE(BSK_E4M3) | DTYPE(BSK_U8) : DTYPE(BSK_F32), 2, 3};
    int64_t rows = ceil_div(source->rows, nvfp4 ? 1 : SCALE_BLOCK);
    int64_t cols = ceil_div(source->cols, nvfp4 ? NVFP4_BLOCK : SCALE_BLOCK);
    if (!read_tensor(description, message, expected, scales, &description->offsets.block_scales,
                     error))
        return false;
    return !message ||
           (tensor_length(scales, 3) == source->batch && tensor_length(scales, 2) == rows &&
            tensor_length(scales, 1) == cols) ||
           fail(error, BSK_INVALID,
                "block_scales is %s; it must be [%" PRId64 ", %" PRId64
                "], with the weight's batch",
                tensor_shape(scales).text, rows, cols);
}

bool description_read(const Wire__CreateWeight *message, struct description *description,
                      struct error *error) {
    *description = (struct description){.source.structure = (bsk_structure)message->structure,
                                        .source.prune = message->prune,
                                        .source.stays_sparse = message->stays_sparse,
                                        .file_bytes = 1};
    return read_values(message, description, error) &&
           read_format(message, &description->source, error) &&
           check_size(&description->source, error) &&
           read_scales(message->scales, description, error) &&
           read_block_scales(message->block_scales, description, error);
}

struct weight_source description_in_file(const struct description *description, char *file) {
    struct weight_source source = description->source;
    source.values.data = file + description->offsets.values;
    source.row_offsets.data = file + description->offsets.row_offsets;
    source.columns.data = file + description->offsets.columns;
    source.scales.data = file + description->offsets.scales;
    source.block_scales.data = file + description->offsets.block_scales;
    return source;
}

/*
 * All but a plain dense matrix is read before its size on the device is known. Elements that share
 * memory take as long to read as those that do not, and even empty rows have tables.
 */
uint64_t description_host_bytes(const struct description *description) {
    const struct weight_source *source = &description->source;
    if (source->structure == BSK_DENSE && format_is_plain(source->format))
        return description->file_bytes;
    int64_t rows = source->batch * source->rows;
    int64_t tables = source_is_quantised_here(source) ? 5 * rows : rows / 4;
    uint64_t bytes = (uint64_t)(2 * tensor_elements(&source->values) + tables);
    return bytes > description->file_bytes ? bytes : description->file_bytes;
}
