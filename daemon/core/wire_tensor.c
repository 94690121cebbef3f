#include "daemon/core/wire_tensor.h"

#include <inttypes.h>

bool wire_tensor_read(const char *name, const Wire__Tensor *message, bsk_tensor *read,
                      uint64_t *end, struct error *error) {
    if (message->n_shape > BSK_MAX_RANK || message->n_stride != message->n_shape)
        return fail(error, BSK_INVALID, "%s has %zu lengths and %zu strides; the most axes is %d",
                    name, message->n_shape, message->n_stride, BSK_MAX_RANK);
    bsk_tensor tensor = {.dtype = (bsk_dtype)message->dtype, .rank = (int32_t)message->n_shape};
    for (int i = 0; i < tensor.rank; i++) {
        tensor.shape[i] = message->shape[i];
        tensor.stride[i] = message->stride[i];
    }
    uint64_t bytes;
    if (!tensor_measure(&tensor, &bytes, error))
        return fail_within(error, "%s", name);
    if (message->offset & (uint64_t)(dtype_size(tensor.dtype) - 1))
        return fail(error, BSK_INVALID, "%s starts at byte %" PRIu64 ", which is misaligned for %s",
                    name, message->offset, dtype_name(tensor.dtype));
    if (__builtin_add_overflow(message->offset, bytes, end))
        *end = UINT64_MAX;
    *read = tensor;
    return true;
}
