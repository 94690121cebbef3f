#include "kernels/packing/source.h"

#include <inttypes.h>
#include <stdio.h>

static bool check_blocks(struct weight_source *source, struct error *error) {
    for (; source->values.rank < 3; source->values.rank++) /* CSR */
        source->values.shape[source->values.rank] = 1;
    const int64_t *block = source->values.shape + 1;
    if (min64(block[0], block[1]) < 1 || max64(block[0], block[1]) > GEMM_MAX_LENGTH)
        return fail(error, BSK_INVALID, "values is %s; a block has 1 to %d rows and columns",
                    tensor_shape(&source->values).text, GEMM_MAX_LENGTH);
    return operand_expect(&OPERAND(source, row_offsets), DTYPES_INDEX, 1, 1, error) &&
           operand_expect(&OPERAND(source, columns), DTYPES_INDEX, 1, 1, error);
}

static bool check_values(struct weight_source *source, struct error *error) {
    const struct format *wanted = format_of(source->type.dtype);
    bool narrow = wanted && format_is_narrow(wanted);
    bool sparse = source->structure == BSK_BSR;
    bool csr = sparse && source->values.rank == 1;
    if (!operand_expect(&OPERAND(source, values),
                        DTYPES_HALF | (narrow ? wanted->narrow.dtypes : DTYPES_8_BIT),
                        csr ? 1 : 2 + sparse, 3, error))
        return false;
    if (sparse)
        return check_blocks(source, error);
    source->batch = tensor_length(&source->values, 3);
    source->rows = tensor_length(&source->values, 2);
    source->cols = tensor_length(&source->values, 1);
    if (narrow && source->values.dtype == BSK_U8)
        source->cols *= wanted->narrow.codes_a_byte;
    return true;
}

static bool choose_format(struct weight_source *source, struct error *error) {
    bsk_dtype given = source->values.dtype;
    bsk_dtype dtype = source->type.dtype ? source->type.dtype : given;
    const struct format *format = format_of(dtype);
    if (!format || (dtype != given && !format_is_narrow(format) &&
                    !(dtype_is_half(given) && format->codec().encode)))
        return fail(error, BSK_UNSUPPORTED, "a weight in %s is not made from values in %s",
                    dtype_name(dtype), dtype_name(given));
    source->type = (struct weight_type){dtype, source->type.two_of_four || source->prune,
                                        source->block_scales.rank && !format_is_narrow(format),
                                        source->type.zero_points || source->zero_points.rank};
    return true;
}

static bool refuse_group_size(const struct weight_source *source, const int32_t *sizes,
                              struct error *error) {
    char list[64] = "";
    for (const int32_t *size = sizes; *size; size++) {
        char *end = list + strlen(list);
        size_t room = sizeof list - (size_t)(end - list);
        snprintf(end, room, "%s%d%s", size[1] ? ", " : " or ", *size,
                 *size == BSK_WHOLE_ROW ? " (a whole row)" : "");
    }
    return fail(error, BSK_UNSUPPORTED,
                "group_size is %" PRId64 "; for this %s weight it must be 0 (the default)%s",
                source->group_size, dtype_name(source->type.dtype), list);
}

static bool choose_group_size(struct weight_source *source, struct error *error) {
    const struct format *format = format_of(source->type.dtype);
    const int32_t of_blocks[] = {format->block_scales.cols, 0};
    const int32_t *sizes = format->group_sizes;
    if (*sizes && *of_blocks && source->block_scales.rank)
        sizes = of_blocks;
    const int32_t *size = sizes;
    while (source->group_size && *size && *size != source->group_size)
        size++;
    source->type.group_size = *size;
    return *size || !source->group_size || refuse_group_size(source, sizes, error);
}

static bool check_format(const struct weight_source *source, struct error *error) {
    const struct format *format = format_of(source->type.dtype);
    const char *name = dtype_name(format->dtype);
    bsk_dtype given = source->values.dtype;
    bool has_block_scales = source->block_scales.rank > 0;
    if (source->structure == BSK_BSR && !format->takes_bsr)
        return fail(error, BSK_UNSUPPORTED, "BSR is not offered in %s", name);
    if (source->type.two_of_four && !format->takes_2_4)
        return fail(error, BSK_UNSUPPORTED, "2:4 is not offered in %s", name);
    if (dtype_is_half(given) && (source->scales.rank || has_block_scales))
        return fail(error, BSK_INVALID,
                    "scales go with values that are quantised already, not with %s",
                    dtype_name(given));
    if (source->structure == BSK_BSR && given == BSK_U8)
        return fail(error, BSK_UNSUPPORTED,
                    "BSR is not offered with %s codes in u8; give the blocks in f16 or bf16, to be "
                    "quantised",
                    name);
    if (has_block_scales &&
        (!format->block_scales.dtypes || (source->type.block_scaled && source->type.two_of_four)))
        return fail(error, BSK_UNSUPPORTED, "block scales are not offered with %s",
                    format->block_scales.dtypes ? "2:4" : name);
    return dtype_is_half(given) || !format_is_narrow(format) || has_block_scales ||
           source->type.group_size == BSK_WHOLE_ROW ||
           fail(error, BSK_INVALID, "%s codes need block_scales", name);
}

static bool check_storage(const struct weight_source *source, struct error *error) {
    const char *type = source->type.two_of_four ? "2:4" : dtype_name(source->type.dtype);
    if (source->becomes_dense && (source->stays_sparse || source->drops_zeros))
        return fail(error, BSK_INVALID, "the weight is to be stored both sparse and dense");
    if (source->drops_zeros && !type_is_plain(source->type))
        return fail(error, BSK_UNSUPPORTED,
                    "scattered non-zeros are stored in f16 or bf16, and not in %s", type);
    return !source->becomes_dense || source->structure == BSK_DENSE ||
           !type_needs_tiles(source->type) ||
           fail(error, BSK_UNSUPPORTED, "BSR in %s has no dense form", type);
}

static bool check_zero_points(const struct weight_source *source, struct error *error) {
    bsk_dtype given = source->values.dtype;
    if (!source->type.zero_points)
        return true;
    if (!format_of(source->type.dtype)->takes_zero_points)
        return fail(error, BSK_UNSUPPORTED, "zero points are not offered in %s",
                    dtype_name(source->type.dtype));
    if (source->zero_points.rank)
        return given == BSK_U8 ||
               fail(error, BSK_INVALID, "zero_points go with codes in u8, not with values in %s",
                    dtype_name(given));
    return dtype_is_half(given) || fail(error, BSK_INVALID,
                                        "zero points are asked for, but the values are quantised "
                                        "already; give zero_points with them");
}

static bool check_size(const struct weight_source *source, struct error *error) {
    bool too_small = source->batch < 1 || min64(source->rows, source->cols) < 0;
    if (too_small || source->batch > GEMM_MAX_BATCH ||
        max64(source->rows, source->cols) > GEMM_MAX_LENGTH)
        return fail(error, too_small ? BSK_INVALID : BSK_LIMIT,
                    "a weight is 1 to %d matrices of 0 to %d rows and columns, not %" PRId64
                    " of %" PRId64 "x%" PRId64,
                    GEMM_MAX_BATCH, GEMM_MAX_LENGTH, source->batch, source->rows, source->cols);
    int64_t max_depth = format_of(source->type.dtype)->max_depth;
    return !max_depth || source->cols <= max_depth ||
           fail(error, BSK_LIMIT,
                "an %s weight has at most %" PRId64
                " columns, so that its sums are exact, not %" PRId64,
                dtype_name(source->type.dtype), max_depth, source->cols);
}

static bool check_scales(struct weight_source *source, struct error *error) {
    bsk_tensor *scales = &source->scales;
    if (!operand_expect(&OPERAND(source, scales), DTYPE(BSK_F32), 0, 3, error))
        return false;
    tensor_stand_up(scales);
    return (tensor_spans(scales, 3, source->batch) && tensor_spans(scales, 2, source->rows) &&
            tensor_length(scales, 1) == 1) ||
           fail(error, BSK_INVALID,
                "scales is %s; it must be [%" PRId64
                ", 1] or [1, 1], with the weight's batch or none",
                tensor_shape(scales).text, source->rows);
}

/* An absent tensor passes. */
static bool check_one_for_each_block(const struct weight_source *source,
                                     const struct operand *operand, unsigned dtypes,
                                     struct error *error) {
    const struct format *format = format_of(source->type.dtype);
    const bsk_tensor *tensor = &operand->tensor;
    if (!tensor->rank)
        return true;
    int32_t width = source->type.group_size ? source->type.group_size : format->block_scales.cols;
    int64_t rows = ceil_div(source->rows, format->block_scales.rows);
    int64_t cols = width == BSK_WHOLE_ROW ? 1 : ceil_div(source->cols, width);
    if (!operand_expect(operand, dtypes, 2, 3, error))
        return false;
    return (tensor_length(tensor, 3) == source->batch && tensor_length(tensor, 2) == rows &&
            tensor_length(tensor, 1) == cols) ||
           fail(error, BSK_INVALID,
                "%s is %s; it must be [%" PRId64 ", %" PRId64 "], with the weight's batch%s",
                operand->name, tensor_shape(tensor).text, rows, cols,
                format->group_sizes[1] ? ", or group_size must say how wide a group is" : "");
}

static bool check_block_scales(const struct weight_source *source, struct error *error) {
    unsigned dtypes = format_of(source->type.dtype)->block_scales.dtypes;
    return check_one_for_each_block(source, &OPERAND(source, block_scales), dtypes, error) &&
           check_one_for_each_block(source, &OPERAND(source, zero_points), DTYPE(BSK_U8), error);
}

bool weight_source_check(struct weight_source *source, struct error *error) {
    return check_values(source, error) && choose_format(source, error) &&
           choose_group_size(source, error) && check_format(source, error) &&
           check_storage(source, error) && check_zero_points(source, error) &&
           check_size(source, error) && check_scales(source, error) &&
           check_block_scales(source, error);
}
