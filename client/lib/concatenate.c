/* Several weights as one: their tensors are stacked, and that weight is created. */
#include "base/tensor.h"
#include "client/lib/client.h"
#include "client/lib/cuda/allocation.h"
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
        (spec->block_scales.rank && !tensor_measure(&spec->block_scales, &bytes, error)) ||
        (spec->zero_points.rank && !tensor_measure(&spec->zero_points, &bytes, error)))
        return false;
    if (spec->flags != first->flags || spec->dtype != first->dtype ||
        spec->group_size != first->group_size ||
        !is_alike(&spec->zero_points, &first->zero_points) ||
        !is_alike(&spec->values, &first->values) ||
        !is_alike(&spec->block_scales, &first->block_scales) ||
        !scales->rank != !first->scales.rank)
        return fail(
            error, BSK_INVALID,
            "its columns, types, flags, groups or kinds of scale differ from the first part's");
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
    if (spec->zero_points.rank &&
        (spec->zero_points.shape[0] != rows || spec->zero_points.shape[1] > GEMM_MAX_LENGTH))
        return fail(error, BSK_INVALID,
                    "values is %s and zero_points %s; each row needs one for each of its groups",
                    tensor_shape(&spec->values).text, tensor_shape(&spec->zero_points).text);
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

/* From the host to the host, or from a device to anywhere. */
static bool copy_from_anywhere(char *to, const void *from, size_t bytes, struct error *error) {
    struct allocation allocation;
    if (!bytes)
        return true;
    if (allocation_find(from, &allocation))
        return allocation_copy(&allocation, to, from, bytes, error);
    memcpy(to, from, bytes);
    return true;
}

static bool is_contiguous(const bsk_tensor *matrix) {
    return matrix->stride[1] == 1 && matrix->stride[0] == matrix->shape[1];
}

static bool copy_rows(const bsk_tensor *from, char *to, struct error *error) {
    size_t size = (size_t)dtype_size(from->dtype);
    uint64_t bytes;
    if (!tensor_measure(from, &bytes, error) || (bytes && !REQUIRE(from->data, error)))
        return false;
    if (is_contiguous(from))
        return copy_from_anywhere(to, from->data, bytes, error);
    char *span = malloc(bytes + 1);
    bool ok = span ? copy_from_anywhere(span, from->data, bytes, error) : fail_no_memory(error);
    for (int64_t row = 0; ok && row < from->shape[0]; row++)
        for (int64_t col = 0; col < from->shape[1]; col++, to += size)
            memcpy(to, span + (size_t)(row * from->stride[0] + col * from->stride[1]) * size, size);
    free(span);
    return ok;
}

/* Memory for a stacked tensor: on the device if `on_device` has a base, and else from malloc(). */
struct stack {
    char *data;
    struct allocation on_device;
};

static void stack_free(const struct stack *stack) {
    if (stack->on_device.base)
        allocation_free(&stack->on_device);
    else
        free(stack->data);
}

/* `whole` gets the rows of the tensor at `offset` in each spec. Contiguous ones stay on the device.
 */
static bool stack_parts(const bsk_client *client, const struct parts *parts, size_t offset,
                        bsk_tensor *whole, struct stack *stack, struct error *error) {
    const bsk_tensor *tensors[MOST_PARTS];
    struct allocation allocation;
    bool on_device = client->info.memory == BSK_MEMORY_DEVICE;
    int64_t rows = 0;
    for (size_t i = 0; i < parts->count; i++) {
        tensors[i] = (const bsk_tensor *)((const char *)&parts->specs[i] + offset);
        if (!tensors[i]->rank)
            return true;
        rows += tensors[i]->shape[0];
        *whole = bsk_matrix(NULL, tensors[i]->dtype, rows, tensors[i]->shape[1]);
        on_device = on_device && is_contiguous(tensors[i]) &&
                    allocation_find(tensors[i]->data, &allocation);
    }
    size_t row_bytes = (size_t)(whole->shape[1] * dtype_size(whole->dtype));
    size_t bytes = (size_t)rows * row_bytes + 1;
    if (on_device && allocation_create(client->info.device, bytes, &allocation, error))
        *stack = (struct stack){allocation.base, allocation};
    else
        stack->data = malloc(bytes);
    char *to = whole->data = stack->data;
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
    bsk_weight_spec whole = {sizeof whole,
                             first->name,
                             first->flags,
                             BSK_DENSE,
                             .dtype = first->dtype,
                             .model = first->model,
                             .group_size = first->group_size,
                             .layer = first->layer};
    struct stack stacks[4] = {0};
#define STACK(member, index)                                                                       \
    stack_parts(client, &parts, offsetof(bsk_weight_spec, member), &whole.member, &stacks[index],  \
                error)
    bool ok = STACK(values, 0) && STACK(scales, 1) && STACK(block_scales, 2) &&
              STACK(zero_points, 3) && bsk_weight_create(client, &whole, weight) == BSK_OK;
    for (size_t i = 0; i < COUNT_OF(stacks); i++)
        stack_free(&stacks[i]);
    return api_status(ok);
}
