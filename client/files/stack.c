#include "client/files/stack.h"

#include <inttypes.h>

/* A column with a scale for each row, from one that may have a single value. */
static bsk_tensor row_scales(const bsk_weight_spec *part) {
    const bsk_tensor *scales = &part->scales;
    if (!scales->rank)
        return *scales;
    int64_t count = tensor_elements(scales);
    return (bsk_tensor){scales->data,
                        scales->dtype,
                        2,
                        {count == 1 ? part->values.shape[0] : count, 1},
                        {count != 1, 1}};
}

static bool fail_as_unlike(struct error *error) {
    return fail(error, BSK_UNSUPPORTED, "it has another shape or format than the first expert");
}

static void copy_rows(char *to, const bsk_tensor *from) {
    int64_t size = file_dtype_size(from->dtype);
    int64_t run = from->stride[1] == 1 ? from->shape[1] : 1;
    for (int64_t row = 0; row < from->shape[0]; row++)
        for (int64_t col = 0; col < from->shape[1]; col += run, to += run * size)
            memcpy(to, (char *)from->data + (row * from->stride[0] + col * from->stride[1]) * size,
                   (size_t)(run * size));
}

/* Either may be absent. */
static bool add_tensor(const struct stack *stack, bsk_tensor *whole, bsk_tensor part,
                       struct error *error) {
    const int64_t shape[] = {stack->matrices, stack->parts * part.shape[0], part.shape[1]};
    if (!part.rank && !whole->rank)
        return true;
    if (part.rank != 2)
        return fail_as_unlike(error);
    if (!stack->added && !array_create_huge(part.dtype, 3, shape, whole, error))
        return false;
    if (whole->dtype != part.dtype || memcmp(whole->shape, shape, sizeof shape) != 0)
        return fail_as_unlike(error);
    copy_rows((char *)whole->data +
                  stack->added * tensor_elements(&part) * file_dtype_size(part.dtype),
              &part);
    return true;
}

bool stack_add(struct stack *stack, const bsk_weight_spec *part, struct error *error) {
    bsk_weight_spec *whole = &stack->whole;
    int64_t rows = part->values.shape[0];
    if (!stack->added) {
        *whole = bsk_dense_spec((bsk_tensor){0});
        whole->flags = part->flags;
        whole->dtype = part->dtype;
        whole->group_size = part->group_size;
    }
    if (whole->flags != part->flags || whole->dtype != part->dtype ||
        whole->group_size != part->group_size)
        return fail_as_unlike(error);
    if (stack->parts > 1 && part->block_scales.rank && part->block_scales.shape[0] != rows &&
        rows % SCALE_BLOCK)
        return fail(error, BSK_UNSUPPORTED, "its %" PRId64 " rows do not fill their blocks of %d",
                    rows, SCALE_BLOCK);
    bool ok = add_tensor(stack, &whole->values, part->values, error) &&
              add_tensor(stack, &whole->scales, row_scales(part), error) &&
              add_tensor(stack, &whole->block_scales, part->block_scales, error) &&
              add_tensor(stack, &whole->zero_points, part->zero_points, error);
    stack->added++;
    return ok;
}
