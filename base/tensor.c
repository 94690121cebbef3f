#include "base/tensor.h"

#include <inttypes.h>
#include <stdio.h>

/* Far above any memory, and far enough below 2^63 that sums and small multiples stay in range. */
#define MAX_ELEMENTS (INT64_C(1) << 48)

const char *dtype_name(bsk_dtype dtype) {
#define NAME(name, value, text)                                                                    \
    case name: return text;
    switch (dtype) { BSK_DTYPE_LIST(NAME) }
#undef NAME
    return "untyped";
}

static bool product_fits(int64_t a, int64_t b) {
    int64_t product;
    return !__builtin_mul_overflow(a, b, &product) && product <= MAX_ELEMENTS;
}

uint64_t tensor_extent(const bsk_tensor *tensor) {
    if (!tensor_elements(tensor))
        return 0;
    int64_t last = 0;
    for (int i = 0; i < tensor->rank; i++)
        last += (tensor->shape[i] - 1) * tensor->stride[i];
    return (uint64_t)(last + 1) * (uint64_t)dtype_size(tensor->dtype);
}

bool tensor_measure(const bsk_tensor *tensor, uint64_t *bytes, struct error *error) {
    if (!dtype_size(tensor->dtype))
        return fail(error, BSK_INVALID, "%d is not an element type", (int)tensor->dtype);
    if (tensor->rank < 1 || tensor->rank > BSK_MAX_RANK)
        return fail(error, BSK_INVALID, "a tensor has 1 to %d axes, not %d", BSK_MAX_RANK,
                    tensor->rank);
    int64_t elements = 1;
    for (int i = 0; i < tensor->rank; i++) {
        int64_t length = tensor->shape[i];
        int64_t stride = tensor->stride[i];
        if (length < 0 || stride < 0)
            return fail(error, BSK_INVALID,
                        "axis %d has length %" PRId64 " and stride %" PRId64
                        "; neither may be negative",
                        i, length, stride);
        if (!product_fits(elements, length) || !product_fits(max64(length, 1), stride))
            return fail(error, BSK_INVALID,
                        "axis %d, of length %" PRId64 " and stride %" PRId64
                        ", takes the tensor past 2^48 elements",
                        i, length, stride);
        elements *= max64(length, 1);
    }
    *bytes = tensor_extent(tensor);
    return true;
}

bool tensor_measure_given(const char *name, const bsk_tensor *tensor, uint64_t *bytes,
                          struct error *error) {
    if (!tensor->rank)
        return fail(error, BSK_INVALID, "%s is missing", name);
    if (!tensor_measure(tensor, bytes, error))
        return fail_within(error, "%s", name);
    return !*bytes || tensor->data ||
           fail(error, BSK_INVALID, "%s has elements, but its data is NULL", name);
}

int64_t tensor_elements(const bsk_tensor *tensor) {
    int64_t elements = tensor->rank > 0;
    for (int i = 0; i < tensor->rank; i++)
        elements *= tensor->shape[i];
    return elements;
}

bool tensor_is_injective(const bsk_tensor *tensor) {
    if (!tensor_elements(tensor))
        return true;
    /* Each axis must step past all that the axes with smaller strides can reach. */
    for (int i = 0; i < tensor->rank; i++) {
        int64_t reach = 0;
        for (int j = 0; j < tensor->rank; j++)
            if (j != i && tensor->stride[j] <= tensor->stride[i])
                reach += (tensor->shape[j] - 1) * tensor->stride[j];
        if (tensor->shape[i] > 1 && tensor->stride[i] <= reach)
            return false;
    }
    return true;
}

bool tensors_overlap(const bsk_tensor *a, const bsk_tensor *b) {
    uintptr_t a_start = (uintptr_t)a->data;
    uintptr_t b_start = (uintptr_t)b->data;
    return tensor_extent(a) && tensor_extent(b) && a_start < b_start + tensor_extent(b) &&
           b_start < a_start + tensor_extent(a);
}

struct shape_text tensor_shape(const bsk_tensor *tensor) {
    struct shape_text out = {"[]"};
    size_t used = 1;
    for (int i = 0; i < tensor->rank; i++)
        used += (size_t)snprintf(out.text + used, sizeof out.text - used, "%" PRId64 "%s",
                                 tensor->shape[i], i + 1 < tensor->rank ? ", " : "]");
    return out;
}
