/* Several weights as one: their tensors are stacked in host memory, and that weight is created. */
#include "base/tensor.h"
#include "client/lib/weight.h"

#include <stdlib.h>

enum { MOST_PARTS = 64 };

struct parts {
    bsk_weight_spec specs[MOST_PARTS];
    size_t count;
};

static bool is_alike(const bsk_tensor *a, const bsk_tensor *b) {
    return a->rank == b->rank &&
           (!a->rank || (a->rank == 2 && a->dtype == b->dtype && a->shape[1] == b->shape[1]));
}

static bool check_part(const bsk_weight_spec *spec, const bsk_weight_spec *first, bool is_last,
                       struct error *error) {
    const bsk_tensor *scales = &spec->scales;
    uint64_t bytes;
    if (spec->structure != BSK_DENSE || spec->values.rank != 2)
        return fail(error, BSK_UNSUPPORTED, "only single dense matrices can be concatenated");
    if (!tensor_measure(&spec->values, &bytes, error) ||
        (scales->rank && !tensor_measure(scales, &bytes, error)) ||
        (spec->block_scales.rank && !tensor_measure(&spec->block_scales, &bytes, error)))
        return false;
    if (spec->flags != first->flags || spec->dtype != first->dtype ||
        !is_alike(&spec->values, &first->values) ||
        !is_alike(&spec->block_scales, &first->block_scales) ||
        !scales->rank != !first->scales.rank)
        return fail(error, BSK_INVALID,
                    "its columns, types, flags or kinds of scale differ from the first part's");
    int64_t rows = spec->values.shape[0];
    int64_t block_rows = spec->values.dtype == BSK_E4M3 ? SCALE_BLOCK : 1;
    if (max64(rows, spec->values.shape[1]) > GEMM_MAX_LENGTH)
        return fail(error, BSK_LIMIT, "values is %s; the limit is %d for each axis",
                    tensor_shape(&spec->values).text, GEMM_MAX_LENGTH);
    if (spec->block_scales.rank &&
        (spec->block_scales.shape[0] != ceil_div(rows, block_rows) ||
         spec->block_scales.shape[1] > GEMM_MAX_LENGTH || (!is_last && rows % block_rows)))
        return fail(error, BSK_INVALID,
                    "values is %s and block_scales %s; its rows must fill their blocks",
                    tensor_shape(&spec->values).text, tensor_shape(&spec->block_scales).text);
    return !scales->rank ||
           (scales->dtype == BSK_F32 && scales->rank <= 2 &&
            tensor_elements(scales) == scales->shape[0] &&
            (scales->shape[0] == 1 || scales->shape[0] == rows)) ||
           fail(error, BSK_INVALID, "scales is %s; it must be F32, with one value or one a row",
                tensor_shape(scales).text);
}

/* Makes it a column with a value for each row. */
static void spread_scales(bsk_weight_spec *spec) {
    bsk_tensor *scales = &spec->scales;
    if (scales->rank)
        *scales = (bsk_tensor){scales->data,
                               BSK_F32,
                               2,
                               {spec->values.shape[0], 1},
                               {scales->shape[0] == 1 ? 0 : scales->stride[0], 1}};
}

static bool copy_rows(const bsk_tensor *from, char *to, struct error *error) {
    size_t size = (size_t)dtype_size(from->dtype);
    uint64_t bytes;
    if (!tensor_measure(from, &bytes, error) || (bytes && !REQUIRE(from->data, error)))
        return false;
    if (from->stride[1] == 1 && from->stride[0] == from->shape[1])
        return copy_from_anywhere(to, from->data, bytes, error);
    char *span = malloc(bytes + 1);
    bool ok = span ? copy_from_anywhere(span, from->data, bytes, error) : fail_no_memory(error);
    for (int64_t row = 0; ok && row < from->shape[0]; row++)
        for (int64_t col = 0; col < from->shape[1]; col++, to += size)
            memcpy(to, span + (size_t)(row * from->stride[0] + col * from->stride[1]) * size, size);
    free(span);
    return ok;
}

/* `whole` gets the rows of the tensor at `offset` in each spec. The caller frees its data. */
static bool stack(const struct parts *parts, size_t offset, bsk_tensor *whole,
                  struct error *error) {
    const bsk_tensor *tensors[MOST_PARTS];
    int64_t rows = 0;
    for (size_t i = 0; i < parts->count; i++) {
        tensors[i] = (const bsk_tensor *)((const char *)&parts->specs[i] + offset);
        if (!tensors[i]->rank)
            return true;
        rows += tensors[i]->shape[0];
        *whole = bsk_matrix(NULL, tensors[i]->dtype, rows, tensors[i]->shape[1]);
    }
    size_t row_bytes = (size_t)(whole->shape[1] * dtype_size(whole->dtype));
    char *to = whole->data = malloc((size_t)rows * row_bytes + 1);
    bool ok = to || fail_no_memory(error);
    for (size_t i = 0; ok && i < parts->count; to += (size_t)tensors[i++]->shape[0] * row_bytes)
        ok = copy_rows(tensors[i], to, error);
    return ok;
}

static bool read_parts(const bsk_weight_spec *const *specs, size_t count, struct parts *parts,
                       struct error *error) {
    if (count == 0 || count > MOST_PARTS)
        return fail(error, count ? BSK_LIMIT : BSK_INVALID, "a weight has 1 to %d parts, not %zu",
                    MOST_PARTS, count);
    parts->count = count;
    for (size_t i = 0; i < count; i++) {
        if (!REQUIRE(specs[i], error) || !weight_read_spec(specs[i], &parts->specs[i], error) ||
            !check_part(&parts->specs[i], parts->specs, i + 1 == count, error))
            return fail_within(error, "part %zu", i);
        spread_scales(&parts->specs[i]);
    }
    return true;
}

bsk_status bsk_weight_concatenate(bsk_client *client, const bsk_weight_spec *const *specs,
                                  size_t count, bsk_weight *weight) {
    struct error *error = api_error();
    struct parts parts;
    if (!client_check(client, error) || !REQUIRE(specs, error) ||
        !read_parts(specs, count, &parts, error))
        return error->code;
    const bsk_weight_spec *first = parts.specs;
    bsk_weight_spec whole = {sizeof whole, first->name, first->flags, BSK_DENSE,
                             .dtype = first->dtype};
    bool ok = stack(&parts, offsetof(bsk_weight_spec, values), &whole.values, error) &&
              stack(&parts, offsetof(bsk_weight_spec, scales), &whole.scales, error) &&
              stack(&parts, offsetof(bsk_weight_spec, block_scales), &whole.block_scales, error) &&
              bsk_weight_create(client, &whole, weight) == BSK_OK;
    free(whole.values.data);
    free(whole.scales.data);
    free(whole.block_scales.data);
    return api_status(ok);
}
