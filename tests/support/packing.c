#include "tests/support/packing.h"

#include "base/hash.h"
#include "kernels/packing/pack.h"
#include "tests/support/check.h"
#include "verify/random.h"

/* Only integers make the values, so that they are the same with any maths library. */
static element random_element(struct random *random, bsk_dtype dtype, bool small) {
    uint64_t bits = random_bits(random);
    unsigned sign = bits >> 32 & 1;
    unsigned fraction =
        (unsigned)(bits >> 40) & (bits % 4 ? 0x3FF : 0x300); /* some are equal, or ties */
    unsigned exponent = (unsigned)(bits >> 8) & (bits % 16 == 1 ? 15 : 3);
    bool zero = bits % 16 == 2;
    switch (dtype) {
    case BSK_F16: return (element)(sign << 15 | (zero ? 0 : (15 - exponent) << 10 | fraction));
    case BSK_BF16:
        return (element)(sign << 15 | (zero ? 0 : (127 - exponent) << 7 | fraction >> 3));
    case BSK_E4M3: return (element)(sign << 7 | (bits >> 40) % (small ? 0x60 : 0x7F));
    default: return (uint8_t)(small ? (bits >> 40) % 31 - 15 : bits >> 40);
    }
}

static void store(const bsk_tensor *tensor, int64_t matrix, int64_t row, int64_t col,
                  uint32_t bits) {
    struct matrix view = matrix_of(tensor);
    memcpy(matrix_at(&view, matrix, row, col), &bits, (size_t)dtype_size(tensor->dtype));
}

static bsk_tensor tensor_create(bsk_dtype dtype, int64_t batch, int64_t rows, int64_t cols,
                                enum value_order order) {
    int64_t pad = order == PADDED ? 3 : 0;
    bsk_tensor tensor = {
        NULL, dtype, 3, {batch, rows, cols}, {rows * (cols + pad) + pad, cols + pad, 1}};
    if (order == TRANSPOSED) {
        tensor.stride[1] = 1;
        tensor.stride[2] = rows;
    }
    uint64_t bytes = 0;
    assert_works(tensor_measure(&tensor, &bytes, &error));
    tensor.data = calloc(1, bytes ? bytes : 1);
    assert_non_null(tensor.data);
    return tensor;
}

static bsk_tensor vector_create(int64_t length) {
    return (bsk_tensor){calloc((size_t)length + 1, sizeof(int32_t)), BSK_I32, 1, {length}, {1}};
}

/* Returns the number of blocks. The second block row is empty. */
static int64_t draw_pattern(const struct packing_case *wanted, struct random *random,
                            struct weight_source *source) {
    int64_t rows = wanted->batch * ceil_div(wanted->rows, wanted->blocks.rows);
    int64_t cols = ceil_div(wanted->cols, wanted->blocks.cols);
    source->row_offsets = vector_create(rows + 1);
    source->columns = vector_create(rows * cols * (1 + wanted->repeats));
    int32_t *offsets = source->row_offsets.data;
    int32_t *columns = source->columns.data;
    int32_t count = 0;
    for (int64_t row = 0; row < rows; offsets[++row] = count) {
        for (int32_t col = 0; row != 1 && col < cols; col++)
            if (random_below(random, 100) < wanted->blocks.percent)
                for (int64_t more = random_below(random, wanted->repeats + 1); more >= 0; more--)
                    columns[count++] = col;
        if (wanted->repeats)
            random_shuffle(random, columns + offsets[row], count - offsets[row]);
    }
    return source->columns.shape[0] = count;
}

/* A 2:4 row keeps the same two of each four, so that repeated blocks add up to 2:4 too. */
static void draw_values(const struct packing_case *wanted, struct random *random,
                        const bsk_tensor *values) {
    static const unsigned pairs[] = {3, 5, 6, 9, 10, 12, 8};
    for (int64_t i = 0; i < tensor_elements(values); i++) {
        int64_t col = i % values->shape[2];
        int64_t row = i / values->shape[2] % values->shape[1];
        if (wanted->non_zeros_percent && random_below(random, 100) >= wanted->non_zeros_percent)
            continue;
        if (!wanted->two_of_four || pairs[(row + col / 4) % 7] >> col % 4 & 1)
            store(values, i / values->shape[2] / values->shape[1], row, col,
                  random_element(random, values->dtype, wanted->repeats));
    }
}

static bsk_tensor draw_scales(const struct packing_case *wanted, struct random *random,
                              bsk_dtype dtype, int64_t block_rows, int64_t block_cols) {
    int64_t rows = ceil_div(wanted->rows, block_rows);
    int64_t cols = block_cols ? ceil_div(wanted->cols, block_cols) : 1;
    bsk_tensor scales = tensor_create(dtype, wanted->batch, rows, cols, wanted->order);
    for (int64_t i = 0; i < tensor_elements(&scales); i++)
        store(&scales, i / cols / rows, i / cols % rows, i % cols,
              dtype == BSK_F32 ? float_bits((float)random_below(random, 999) / 64)
              : dtype == BSK_U8
                  ? (uint32_t)(wanted->format == BSK_INT4 ? random_below(random, 16)
                                                          : 110 + random_below(random, 24))
                  : random_element(random, dtype, false));
    return scales;
}

static void draw_groups(const struct packing_case *wanted, struct random *random,
                        struct weight_source *source) {
    int64_t width = max64(wanted->group_size, 0);
    source->block_scales =
        draw_scales(wanted, random, wanted->format == BSK_MXFP4 ? BSK_U8 : BSK_F16, 1, width);
    if (wanted->zero_points)
        source->zero_points = draw_scales(wanted, random, BSK_U8, 1, width);
}

/* Fills some stretches of rows with these bits. */
static void plant(struct random *random, const bsk_tensor *tensor, int stretches, uint32_t bits) {
    for (int i = 0; tensor_elements(tensor) && i < stretches; i++) {
        int64_t matrix = random_below(random, tensor->shape[0]);
        int64_t row = random_below(random, tensor->shape[1]);
        int64_t left = random_below(random, tensor->shape[2]);
        for (int64_t col = left; col < min64(left + 6, tensor->shape[2]); col++)
            store(tensor, matrix, row, col, bits);
    }
}

static void plant_flaw(enum flaw flaw, struct random *random, const struct weight_source *source) {
    const bsk_tensor *values = &source->values;
    bool f16 = values->dtype == BSK_F16;
    bool half = dtype_is_half(values->dtype);
    int many = (int)(tensor_elements(values) / 32);
    if (flaw == FLAW_NOT_2_4)
        plant(random, values, 5, 0x3838);
    if (flaw == FLAW_NOT_FINITE) { /* both infinities, and a NaN with a payload */
        plant(random, values, 3, f16 ? 0x7C00 : half ? 0x7F80 : 0x7F);
        plant(random, values, 3, f16 ? 0xFC00 : half ? 0xFF80 : 0xFF);
        plant(random, values, 3, 0xFFFF);
    }
    if (flaw == FLAW_HUGE)
        plant(random, values, many, f16 ? 0x7BFF : half ? 0x7F7F : 0x7E);
    if (flaw == FLAW_NAN_SCALE && source->block_scales.rank)
        plant(random, &source->block_scales, 5,
              source->block_scales.dtype == BSK_E4M3 ? 0x7F : ~0U);
    if (flaw == FLAW_ZERO_POINT && source->zero_points.rank)
        plant(random, &source->zero_points, 2, 16);
    if (flaw == FLAW_ROW_SCALE)
        plant(random, &source->scales, 2, float_bits(INFINITY));
}

struct weight_source source_create(const struct packing_case *wanted, uint64_t seed) {
    struct random random = {seed};
    bool narrow = wanted->given == BSK_U8 && wanted->format != BSK_I8_A16;
    struct weight_source source = {
        wanted->blocks.rows ? BSK_BSR : BSK_DENSE,
        wanted->batch,
        wanted->rows,
        wanted->cols,
        .type = {wanted->format, wanted->two_of_four, .zero_points = wanted->zero_points},
        .group_size = wanted->group_size,
        .prune = wanted->prune,
        .stays_sparse = wanted->stays_sparse,
        .drops_zeros = wanted->non_zeros_percent > 0};
    if (source.structure == BSK_BSR)
        source.values = tensor_create(wanted->given, draw_pattern(wanted, &random, &source),
                                      wanted->blocks.rows, wanted->blocks.cols, wanted->order);
    else
        source.values = tensor_create(wanted->given, wanted->batch, wanted->rows,
                                      wanted->cols / (narrow ? 2 : 1), wanted->order);
    draw_values(wanted, &random, &source.values);
    if (wanted->scales)
        source.scales = draw_scales(wanted, &random, BSK_F32, 1, 0);
    if (wanted->group_size && !dtype_is_half(wanted->given))
        draw_groups(wanted, &random, &source);
    else if (narrow)
        source.block_scales = draw_scales(wanted, &random, BSK_E4M3, 1, 16);
    else if (wanted->block_scales)
        source.block_scales = draw_scales(wanted, &random, BSK_F32, SCALE_BLOCK, SCALE_BLOCK);
    plant_flaw(wanted->flaw, &random, &source);
    if (wanted->blocks.rows * wanted->blocks.cols == 1) /* CSR */
        source.values.rank = 1;
    assert_works(weight_source_check(&source, &error));
    return source;
}

void source_free(struct weight_source *source) {
    free(source->values.data);
    free(source->row_offsets.data);
    free(source->columns.data);
    free(source->scales.data);
    free(source->block_scales.data);
    free(source->zero_points.data);
}

struct memory_sink {
    struct weight_sink sink;
    char *data;
    uint64_t size, used;
};

static bool reserve(struct weight_sink *sink, uint64_t bytes, struct error *error) {
    struct memory_sink *memory = CONTAINER_OF(sink, struct memory_sink, sink);
    memory->size = bytes;
    memory->data = malloc(bytes + 1);
    return memory->data || fail_no_memory(error);
}

static bool append(struct weight_sink *sink, const void *bytes, size_t count, struct error *error) {
    struct memory_sink *memory = CONTAINER_OF(sink, struct memory_sink, sink);
    if (count > memory->size - memory->used)
        return fail(error, BSK_SYSTEM, "more was written than was reserved");
    memcpy(memory->data + memory->used, bytes, count);
    memory->used += count;
    return true;
}

struct packing_result packed_by_host(const struct weight_source *source) {
    struct memory_sink memory = {{reserve, append}};
    struct packing_result result = {0};
    if (weight_pack(source, &memory.sink, &result.packed, &result.error))
        assert_int_equal(memory.used, result.packed.bytes);
    result.packed.data = memory.data;
    return result;
}

uint64_t packed_checksum(const struct packed_weight *packed) {
    const int64_t members[] = {(int64_t)hash_of(packed->data, packed->bytes),
                               packed->structure,
                               packed->type.dtype,
                               packed->type.two_of_four,
                               packed->type.block_scaled + 2 * packed->type.zero_points +
                                   4 * packed->type.group_size,
                               packed->batch,
                               packed->rows,
                               packed->cols,
                               packed->form.group_rows,
                               packed->form.strip_rows,
                               packed->form.dense,
                               packed->split_k.k_chunks,
                               packed->split_k.split_groups,
                               packed->split_k.split_k_chunks,
                               packed->split_k.splits,
                               packed->k_tiles,
                               packed->longest_group,
                               packed->paired_groups,
                               packed->given,
                               packed->stored,
                               (int64_t)packed->k_tiles_at,
                               (int64_t)packed->scales_at};
    uint8_t bytes[sizeof members];
    return hash_of(memcpy(bytes, members, sizeof bytes), sizeof bytes);
}
